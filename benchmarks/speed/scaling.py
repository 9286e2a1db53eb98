"""How Canter scales with workers, on a crowded machine, and with the sizes of a run and its replay.

Usage: python -m benchmarks.speed.scaling [workers] [crowd] [length] [checkpoints] [replay]

Keep the machine idle.
"""

import csv
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.harness.choosing import run_chosen
from benchmarks.harness.processes import Usage, run_canter
from canter.system.machine import available_cores

ROUNDS = 3
QUIET = "--no-preset --eval-every 0 --final-episodes 1"
CROWDED = {
    "PPO on Gymnasium's CartPole": "CartPole-v1 --env-backend gymnasium --steps 61440",
    "TD3 on the JAX version of Pendulum": "Pendulum-v1 --algo td3 --steps 8000 --warmup-steps 100",
}


def train(words: str) -> tuple[Usage, dict[str, str]]:
    """Also returns the last row of metrics."""
    with tempfile.TemporaryDirectory() as scratch:
        usage = run_canter([*words.split(), *QUIET.split()], Path(scratch))
        with Path(scratch, "run/metrics.csv").open() as file:
            return usage, list(csv.DictReader(file))[-1]


def workers() -> None:
    rates: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(ROUNDS):
        for count, own in rates.items():
            own.append(train(f"Hopper-v5 --steps 30720 --workers {count}")[0].steps_per_second)
    one, two = map(median, rates.values())
    print(f"Hopper-v5 PPO: {one:,.0f} steps/s on one worker, {two:,.0f} on two: {two / one:.2f}x")


def crowd() -> None:
    """With every core busy, the default threads should cost little beside one thread."""
    cores = available_cores()

    def rate(words: str, runs: int) -> float:
        busy = [sys.executable, "-c", "while True: pass"]
        loops = [subprocess.Popen(busy) for _ in range(cores - runs)]
        try:
            with ThreadPoolExecutor(runs) as pool:
                return median(
                    usage.steps_per_second for usage, _ in pool.map(train, [words] * runs)
                )
        finally:
            for loop in loops:
                loop.kill()
                loop.wait()

    for name, task in CROWDED.items():
        for runs, others in ((cores, "other runs"), (1, "busy loops")):
            ratios = [rate(task, runs) / rate(f"{task} --threads 1", runs) for _ in range(ROUNDS)]
            each = "; ".join(f"{ratio:.2f}" for ratio in ratios)
            print(f"{name} beside {others}: {median(ratios):.2f}x its speed on one thread ({each})")


def length() -> None:
    for task, steps in (("CartPole-v1", 200_000), ("Pendulum-v1 --env-backend gymnasium", 40_960)):
        short, long = (train(f"{task} --steps {count}")[0] for count in (steps, 10 * steps))
        ratio = long.training_seconds / short.training_seconds
        print(
            f"{task}, {steps:,} steps and ten times that: {ratio:.1f}x the time, and a peak of "
            f"{short.peak_megabytes:.0f} MB and {long.peak_megabytes:.0f} MB"
        )


def checkpoints() -> None:
    """The buffer is filled quickly, with few updates. Its size is all that saving depends on."""
    _, row = train(
        "HalfCheetah-v5 --algo td3 --hidden 256 256 --steps 1000000 --num-envs 8 "
        "--rollout-steps 500 --updates-per-step 0.001 --checkpoint-every 248000"
    )
    each = float(row["checkpoint_seconds"]) / 4
    print(
        f"A checkpoint with a million-step HalfCheetah buffer: {each:.2f} s, which is "
        f"{each / 180:.2%} of the three minutes between two"
    )


def replay() -> None:
    """The difference in peak memory between a full buffer and a tiny one."""
    task = "ALE/Pong-v5 --algo sac --steps 100000 --num-envs 2 --rollout-steps 100"
    task += " --batch-size 8 --updates-per-step 0.0005 --max-episode-steps 500"
    task += " --checkpoint-every 50000"
    small, (full, row) = train(f"{task} --steps 2000")[0], train(task)
    print(
        f"Replay of {float(row['replay_size']):,.0f} steps of four 84x84 frames: "
        f"{full.peak_megabytes - small.peak_megabytes:.0f} MB more than one of 2,000"
    )


if __name__ == "__main__":
    run_chosen(__doc__, workers, crowd, length, checkpoints, replay)
