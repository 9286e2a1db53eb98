"""Steps a second and peak memory, for Canter and its peers in turn on the same work.

Usage: python benchmarks/speed.py [WORKLOAD ...] [--rounds N]

The peers are installed from PyPI into benchmarks/.peers on first use. Keep the machine idle.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from workloads import WORKLOADS, Workload

HERE = Path(__file__).resolve().parent
PEER_PACKAGES = ["stable-baselines3==2.9.*", "sbx-rl==0.28.*", "torch==2.13.0", "gymnasium[mujoco]"]
NAMES = {"canter": "Canter", "sb3": "Stable-Baselines3", "sbx": "SBX"}


class Measurement(NamedTuple):
    steps_per_second: float
    peak_megabytes: float
    other_seconds: float  # The whole process, less the timed steps.


def peer_python() -> Path:
    folder = HERE / ".peers" / "baselines"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [folder / "bin/python", "-m", "pip", "install", "--quiet", *PEER_PACKAGES]
        subprocess.run(install, check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def command_for(library: str, workload: Workload, scratch: Path) -> list[str | Path]:
    steps, settings = str(workload.steps[library]), json.dumps(workload.settings)
    if library != "canter":
        return [peer_python(), HERE / "run_baselines.py", library, workload.env, steps, settings]
    (scratch / "work.yaml").write_text(settings)
    return [
        *(sys.executable, "-m", "canter", "train", workload.env, "--no-preset", "--steps", steps),
        *("--config", scratch / "work.yaml", "--out", scratch / "run", "--json", "--quiet"),
        *("--eval-every", "0", "--final-episodes", "1"),
    ]


def measure(library: str, workload: Workload) -> Measurement:
    with tempfile.TemporaryDirectory() as scratch:
        command = command_for(library, workload, Path(scratch))
        # An empty cache: compiling is when memory peaks.
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache"}
        started = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, env=environment, cwd=scratch
        ) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        raise SystemExit(f"{NAMES[library]} failed on {workload.summary}.")
    result = json.loads(output.splitlines()[-1])
    rate = result["steps_per_second"]
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measurement(rate, peak_bytes / 1e6, seconds - result["steps"] / rate)


def report(name: str, workload: Workload, rounds: dict[str, list[Measurement]]) -> None:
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
        rounds: dict[str, list[Measurement]] = {library: [] for library in workload.steps}
        for _ in range(arguments.rounds):
            for library, runs in rounds.items():
                runs.append(measure(library, workload))
        report(name, workload, rounds)


if __name__ == "__main__":
    main()
