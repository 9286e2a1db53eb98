"""The tasks of time_to_score.py, and one timed run on one of them."""

import csv
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from benchmarks.harness.kept import place_for, with_preset
from benchmarks.harness.processes import KERNEL_FLAGS, child_environment
from benchmarks.peers.libraries import command_for, packages_for
from benchmarks.peers.protocol import THREADS, XLA_OPTIONS
from benchmarks.peers.run_zoo import ZOO

# Runs this short gain nothing from a JAX twin, which has to be compiled, nor from EnvPool, which is
# slow to import.
BACKEND = "gymnasium"
EPISODES = 10  # In each evaluation, for every library.
_POLL_SECONDS = 0.02


class Task(NamedTuple):
    env: str
    algo: str
    threshold: float
    interval: int  # Steps between evaluations: whole rollouts, for every library.
    limit: float  # When a peer is stopped, as a multiple of Canter's time.
    seeds: int = 5
    peer_seeds: int = 5
    other_peers: tuple[tuple[str, str], ...] = ()  # A library, with another algorithm to try.


class Race(NamedTuple):
    """One run, from the start of its process."""

    curve: list[tuple[float, int, float]]  # The seconds, steps and return of each evaluation.
    seconds: float  # When it reached the threshold, or was stopped, or ended.
    outcome: Literal["reached", "stopped", "ended"]


TASKS = (
    Task("CartPole-v1", "ppo", threshold=475, interval=2048, limit=3),
    Task("Pendulum-v1", "td3", threshold=-200, interval=400, limit=5),
    Task("LunarLander-v3", "ppo", threshold=200, interval=16384, limit=8),
    Task("Hopper-v5", "ppo", threshold=2000, interval=16384, limit=8, seeds=3, peer_seeds=1),
    Task(
        "HalfCheetah-v5",
        "sac",
        threshold=5000,
        interval=5000,
        limit=3,
        seeds=3,
        peer_seeds=1,
        other_peers=(("sbx", "td3"),),  # It is the quicker of the two at TD3.
    ),
)


def canter_words(task: Task) -> list[str]:
    return [
        *("canter", "train", task.env, "--algo", task.algo, "--env-backend", BACKEND),
        *("--target-return", str(task.threshold), "--eval-every", str(task.interval)),
        *("--eval-episodes", str(EPISODES)),
        *KERNEL_FLAGS,
    ]


def canter_race(task: Task, seed: int, is_warm: bool) -> Race:
    """A warm run finds the compiled code that the cold run of the first seed left."""
    preset = with_preset(task.env, {"algo": task.algo})
    home = place_for(f"{task.env}-canter", preset, canter_words(task))
    command = [sys.executable, "-m", *canter_words(task), "--seed", str(seed), "--out", "run"]
    file = home / f"{'warm' if is_warm else 'cold'}-{seed}.json"
    if not file.exists():
        with tempfile.TemporaryDirectory() as scratch:
            cache = home / "compiled" if is_warm or seed == 0 else Path(scratch)
            if not is_warm:
                shutil.rmtree(cache, ignore_errors=True)  # An interrupted run may have filled it.
            _keep(file, run_race([*command, "--quiet"], task.threshold, math.inf, cache))
    return Race(*json.loads(file.read_text()))


def peer_race(task: Task, library: str, algo: str, seed: int, limit: float) -> Race:
    # As throughput.py finds: these help the large networks of TD3 and SAC, not PPO's small batches.
    switches = [] if algo == "ppo" else [THREADS, XLA_OPTIONS] if library == "sbx" else [THREADS]
    options = {"algo": algo, "switches": switches, "episodes": EPISODES}
    setup = ZOO[task.env, algo], packages_for(library), task.interval, task.threshold
    file = place_for(f"{task.env}-{library}", options, *setup) / f"{seed}.json"
    earlier = Race(*json.loads(file.read_text())) if file.exists() else None
    if earlier is None or (earlier.outcome == "stopped" and earlier.seconds < limit):
        words = [library, task.env, str(task.interval), json.dumps(options | {"seed": seed})]
        with tempfile.TemporaryDirectory() as cache:
            command = [*command_for(library, "run_zoo"), *words]
            _keep(file, run_race(command, task.threshold, limit, Path(cache)))
    return Race(*json.loads(file.read_text()))


def _keep(file: Path, race: Race) -> None:
    print(f"{file.parent.name}/{file.stem}: {race.outcome}, {race.seconds:.1f} s", file=sys.stderr)
    file.parent.mkdir(exist_ok=True)
    file.with_suffix(".part").write_text(json.dumps(race))
    file.with_suffix(".part").replace(file)


def run_race(
    command: list[Any], threshold: float, limit: float, cache: Path, source: Path | None = None
) -> Race:
    """Watches run/metrics.csv, as a user could."""
    environment = child_environment(source) | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    curve: list[tuple[float, int, float]] = []
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        log, length, started = Path(scratch, "run", "metrics.csv"), 0, time.perf_counter()
        process = subprocess.Popen(
            command, cwd=scratch, env=environment, stdout=output, stderr=output, process_group=0
        )
        try:
            while True:
                time.sleep(_POLL_SECONDS)
                status, seconds = process.poll(), time.perf_counter() - started
                if log.exists() and log.stat().st_size > length:
                    length = log.stat().st_size
                    curve += [(seconds, *row) for row in _evaluations(log)[len(curve) :]]
                if any(score >= threshold for *_, score in curve):
                    return Race(curve, seconds, "reached")
                if status:
                    output.seek(0)
                    raise SystemExit(f"{output.read()}This failed: {' '.join(map(str, command))}")
                if status == 0 or seconds >= limit:
                    return Race(curve, seconds, "ended" if status == 0 else "stopped")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With its workers.
            process.wait()


def _evaluations(log: Path) -> list[tuple[int, float]]:
    whole_lines = log.read_text().split("\n")[:-1]
    rows = (row for row in csv.DictReader(whole_lines) if row["eval_return"])
    return [(int(row["step"]), float(row["eval_return"])) for row in rows]
