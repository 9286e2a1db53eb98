"""Kills runs of every kind at random moments, or fills the disk under them, and carries each on.

A run passes if all that it had saved still opens, if `canter resume` or the same command then
finishes it, and if its log keeps every row that a checkpoint covered. A run in JAX must also end
with the weights of one that was left alone. This needs POSIX signals.

--disk names an empty file system of a few tens of megabytes, such as a tmpfs, which this fills.
"""

import csv
import os
import random
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

import canter
from benchmarks.harness.choosing import chosen_rows, row_parser
from benchmarks.harness.places import ROOT, TASK_FILES, UNITY_EXAMPLES
from canter.runs.tensor_files import read_tensors

_SMALL = "--hidden 8 --final-episodes 2 --eval-episodes 2 --no-preset --out run"
_OFTEN = f"{_SMALL} --checkpoint-every 256 --num-envs 2 --rollout-steps 32"
_REPLAY = f"{_OFTEN} --warmup-steps 128 --batch-size 16 --updates-per-step 0.25"
_POLE = "CartPole-v1 --env-backend gymnasium --max-episode-steps 30"
_SWING = "Pendulum-v1 --env-backend compiled --max-episode-steps 20"
_UNITY_CONFIG = """
behaviors:
  Basic:
    max_steps: 1500
    summary_freq: 100
    checkpoint_interval: 200
    hyperparameters: {buffer_size: 64, batch_size: 32}
    network_settings: {hidden_units: 8}
"""


class Kind(NamedTuple):
    command: str  # TASKS and UNITY stand for those folders.
    carrying_on: str | None = "resume run"  # None for the same command again.
    is_exact: bool = False
    replaces: bool = False  # It starts in a folder that holds a finished run.


KINDS = {
    "ppo": Kind(f"train {_POLE} {_OFTEN} --steps 4k --keep-policies 3"),
    "ppo compiled": Kind(f"train {_SWING} {_OFTEN} --steps 6k", is_exact=True),
    "td3 compiled": Kind(f"train {_SWING} --algo td3 {_REPLAY} --steps 4k", is_exact=True),
    "a2c workers": Kind(f"train {_POLE} --algo a2c {_OFTEN} --workers 1 --overlap --steps 4k"),
    "dqn memory": Kind(
        f"train TASKS/memory_envs.py:Cue --algo dqn --memory gru {_REPLAY} "
        "--batch-size 32 --memory-size 4 --steps 2k"
    ),
    "sac hindsight": Kind(
        f"train TASKS/sparse_envs.py:Reach --algo sac --her {_REPLAY} --critic-width 8 "
        "--batch-size 32 --steps 2k"
    ),
    "poca": Kind(f"train TASKS/game_envs.py:Sacrifice --algo poca {_OFTEN} --steps 2k"),
    "self-play": Kind(f"train TASKS/game_envs.py:Nim --self-play {_OFTEN} --steps 2k"),
    "klent": Kind(
        f"train pgx:tic_tac_toe --self-play {_OFTEN} --batch-size 64 --steps 3k", is_exact=True
    ),
    "sets": Kind(f"train TASKS/set_envs.py:Queue --entities {_OFTEN} --epochs 1 --steps 2k"),
    "limits bonus": Kind(
        f"train TASKS/limit_envs.py:Shortcut --cost-limit 1 --bonus rnd {_OFTEN} --steps 3k"
    ),
    "force": Kind(f"train {_POLE} {_OFTEN} --steps 4k --force", replaces=True),
    "imitate": Kind(
        "imitate CartPole-v1 --demonstrations ../shown.npz --hidden 8 --out run", "eval run"
    ),
    "offline": Kind(
        "offline ../log.csv --observations temperature pipes --actions heat --reward "
        "profit --episode shift --hidden 8 --steps 300 --checkpoint-every 50 --out run"
    ),
    "sweep": Kind(f"sweep {_POLE} {_OFTEN} --seeds 0-2 --steps 2k", None),
    "tune": Kind(
        f"tune {_POLE} {_OFTEN} --batch-size 32 --epochs 2 --trials 3 --finalists 1 "
        "--check-seeds 1 --steps 1k",
        None,
    ),
    "unity": Kind(
        "unity ../basic.yaml --env UNITY/builds/Basic --results-dir . --run-id run",
        "unity ../basic.yaml --env UNITY/builds/Basic --results-dir . --run-id run --resume",
    ),
}


def write_inputs() -> None:
    seen = np.random.default_rng(0).normal(0, 0.1, (2_000, 4))
    np.savez("shown.npz", observations=seen, actions=(seen[:, 2] > 0).astype(int))
    Path("basic.yaml").write_text(_UNITY_CONFIG)
    runpy.run_path(str(ROOT / "examples" / "logs" / "greenhouse.py"))
    Path("log.csv").write_text("".join(Path("log.csv").read_text().splitlines(True)[:2_000]))


def start(command: str, folder: Path) -> subprocess.Popen:
    words = [
        word.replace("TASKS", str(TASK_FILES)).replace("UNITY", str(UNITY_EXAMPLES))
        for word in command.split()
    ]
    return subprocess.Popen(
        [sys.executable, "-m", "canter", *words, "--quiet"],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    )


def finish(command: str, folder: Path) -> str:
    """The error, or nothing if the command worked."""
    process = start(command, folder)
    said = process.communicate(timeout=600)[1]
    return said or "It failed in silence." if process.returncode else ""


def start_writing(kind: Kind, folder: Path) -> subprocess.Popen:
    """Returns once the command has touched its run folder, since imports can lose nothing."""
    process = start(kind.command, folder)
    first_sign = folder / ("run/.replaced" if kind.replaces else "run")
    while not first_sign.exists() and process.poll() is None:
        time.sleep(0.002)
    return process


def logged(run: Path) -> list[tuple[int, str]]:
    with (run / "metrics.csv").open(newline="", encoding="utf-8") as file:
        return [
            (int(row["step"]), row["seconds"]) for row in csv.DictReader(file) if row["seconds"]
        ]


def saved_rows(folder: Path) -> dict[Path, list[tuple[int, str]]]:
    """Opens every saved file. Returns the rows of each run that its newest checkpoint covers."""
    rows = {}
    for file in sorted(folder.rglob("[!.]*.safetensors")):
        if file.parent.suffix != ".partial":  # A write that never finished has saved nothing.
            read_tensors(file)
        if file.parent.name == "checkpoints" and ".replaced" not in file.parts:
            run, step = file.parents[1], int(file.stem.removeprefix("step-"))
            rows[run] = [row for row in logged(run) if row[0] < step]  # Its own may follow it.
    return rows


def interrupt(process: subprocess.Popen, disk: Path | None) -> bool:
    """Whether that stopped it before it had finished."""
    if disk:
        with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
            while process.poll() is None:  # Also takes the space that the run frees.
                with suppress(OSError):
                    ballast.write(bytes(1 << 20))
                time.sleep(0.001)
        (disk / "ballast").unlink()
    else:
        with suppress(ProcessLookupError):
            # The whole group dies in a power cut, and the main process alone when memory runs out.
            random.choice([os.killpg, os.kill])(process.pid, signal.SIGKILL)
    said = process.communicate(timeout=600)[1]
    assert "Traceback" not in said or not disk, said
    return process.returncode != 0


def carry_on(kind: Kind, folder: Path, whole: Path) -> str:
    """Returns how the run came to its end."""
    before = saved_rows(folder)
    outcome = "resumed" if before else "started again"
    if error := finish(kind.carrying_on or kind.command, folder):
        before = {} if kind.command.startswith("imitate") else before  # It never resumes.
        assert not before and "Traceback" not in error, error
        assert not (again := finish(kind.command, folder)), f"{error}\n{again}"
    for run, rows in before.items():
        assert not run.exists() or logged(run)[: len(rows)] == rows, f"{run} lost rows."
    for file in whole.rglob("last.safetensors"):
        if "tune" in kind.command:  # Which trial is a finalist may differ.
            assert (folder / "run" / "best.yaml").exists()
            continue
        reference = file.parents[2]
        run = folder / reference.relative_to(whole)
        steps = [step for step, _ in logged(run)]
        assert steps == sorted(set(steps)), f"{run} has a row twice."
        assert steps[-1] >= 0.95 * logged(reference)[-1][0], f"{run} did not finish."
        ours, theirs = (canter.load(each, "last")._weights for each in (run, reference))
        is_same = all((ours[key] == theirs[key]).all() for key in theirs)
        assert is_same or not kind.is_exact, "It ended with other weights."
    return outcome


def try_kind(kind: Kind, runs: int, place: Path, disk: Path | None) -> list[str]:
    whole = Path(tempfile.mkdtemp(dir=place))
    if kind.replaces:
        assert not finish(kind.command, whole)
    process, started = start_writing(kind, whole), time.monotonic()
    said = process.communicate()[1]
    assert process.returncode == 0, said
    seconds, outcomes = time.monotonic() - started, []
    while len(outcomes) < runs:
        folder = Path(tempfile.mkdtemp(dir=place))
        if kind.replaces:
            shutil.copytree(whole / "run", folder / "run")
        process = start_writing(kind, folder)
        with suppress(subprocess.TimeoutExpired):
            process.wait(moment := random.uniform(0, seconds))
        try:
            if interrupt(process, disk):
                outcomes.append(carry_on(kind, folder, whole))
            else:
                seconds = max(moment, seconds / 2)  # The first run also had to compile.
        except (AssertionError, canter.CanterError) as error:
            kept = shutil.copytree(folder, tempfile.mkdtemp(), dirs_exist_ok=True)
            print(f"{kind.command}\n  failed, and is kept in {kept}: {error}", file=sys.stderr)
            outcomes.append("failed")
        shutil.rmtree(folder)
    shutil.rmtree(whole)
    return outcomes


def main() -> None:
    parser = row_parser(__doc__)
    parser.add_argument("--runs", type=int, default=12, help="Of each kind.")
    parser.add_argument("--disk", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    names = chosen_rows(arguments.words, {name: name for name in KINDS})
    disk, failures = arguments.disk and arguments.disk.resolve(), 0
    if disk and shutil.disk_usage(disk).total > 1e9:
        parser.error(f"{disk} is on a file system of over 1 GB, which this would fill")
    print("| Kind | Resumed | Started again | Failed |\n" + "|---" * 4 + "|")
    with tempfile.TemporaryDirectory(dir=disk) as place:
        with chdir(place):
            write_inputs()
        for name in names:
            outcomes = try_kind(KINDS[name], arguments.runs, Path(place), disk)
            counts = [outcomes.count(own) for own in ("resumed", "started again", "failed")]
            print(f"| {name} | {' | '.join(map(str, counts))} |", flush=True)
            failures += counts[-1]
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
