"""Steps a second and peak memory, for Canter and its peers in turn on the same work.

Usage: python benchmarks/speed.py [WORKLOAD ...] [--rounds N]

The peers are installed from PyPI into benchmarks/.peers on first use. Keep the machine idle.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from processes import Usage, run, run_canter
from workloads import WORKLOADS, Workload

HERE = Path(__file__).resolve().parent
PEER_PACKAGES = [
    "stable-baselines3==2.9.*",
    "sbx-rl==0.28.*",
    "torch==2.13.0",
    "gymnasium[mujoco,atari]",
    "opencv-python-headless",
]
NAMES = {"canter": "Canter", "sb3": "Stable-Baselines3", "sbx": "SBX"}


def peer_python() -> Path:
    folder = HERE / ".peers" / "baselines"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [folder / "bin/python", "-m", "pip", "install", "--quiet", *PEER_PACKAGES]
        subprocess.run(install, check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def measure(library: str, workload: Workload) -> Usage:
    steps, settings = str(workload.steps[library]), json.dumps(workload.settings)
    with tempfile.TemporaryDirectory() as scratch:
        if library != "canter":
            script = [peer_python(), HERE / "run_baselines.py"]
            return run([*script, library, workload.env, steps, settings], Path(scratch))
        Path(scratch, "work.yaml").write_text(settings)
        flags = [
            "--no-preset",
            "--config",
            "work.yaml",
            "--eval-every",
            "0",
            "--final-episodes",
            "1",
        ]
        return run_canter([workload.env, "--steps", steps, *flags], Path(scratch))


def report(name: str, workload: Workload, rounds: dict[str, list[Usage]]) -> None:
    rates = {library: [each.steps_per_second for each in runs] for library, runs in rounds.items()}
    ratio = median(rates["canter"]) / max(median(rates[peer]) for peer in workload.against)
    for library, runs in rounds.items():
        own = rates[library]
        cells = [
            f"{name} {workload.summary}" if library == "canter" else "",
            NAMES[library],
            f"{median(own):,.0f} ({min(own):,.0f} to {max(own):,.0f})",
            f"{max(each.peak_megabytes for each in runs):.0f}",
            f"{median(each.other_seconds for each in runs):.1f}",
            f"{ratio:.1f}x (target {workload.target}x)" if library == "canter" else "",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    print("| Workload | Library | Steps a second | Peak MB | Other seconds | Ratio |")
    print("|---|---|---|---|---|---|")
    for name in arguments.workloads:
        workload = WORKLOADS[name]
        rounds: dict[str, list[Usage]] = {library: [] for library in workload.steps}
        for _ in range(arguments.rounds):
            for library, runs in rounds.items():
                runs.append(measure(library, workload))
        report(name, workload, rounds)


if __name__ == "__main__":
    main()
