"""Scores the default settings of PPO and SAC on MuJoCo's four usual tasks.

Each run has one core. Runs are kept in benchmarks/.results, and the same command carries on.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from statistics import fmean
from typing import Any

from benchmarks.harness.choosing import chosen_rows, row_parser
from benchmarks.scores.defaults import Job, run_once
from benchmarks.scores.suite import Task

STEPS = {"ppo": 1_000_000, "sac": 100_000}
# About the best that has been published for one setting on all four tasks.
PUBLISHED = {
    "ppo": {"Hopper": 2609, "HalfCheetah": 5784, "Walker2d": 3589, "Ant": 3258},
    "sac": {"Hopper": 2121, "HalfCheetah": 9815, "Walker2d": 3299, "Ant": 3196},
}


def result_of(algo: str, name: str, seed: int) -> dict[str, Any]:
    # Stepping is most of PPO's time, and EnvPool is the quicker. Scores come from Gymnasium.
    settings = {"algo": algo} | ({"env_backend": "envpool"} if algo == "ppo" else {})
    task = Task(f"{name}-v5", STEPS[algo], PUBLISHED[algo][name])
    return run_once(Job("canter", name, seed), task, settings)


def main() -> None:
    parser = row_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="Runs side by side.")
    arguments = parser.parse_args()
    rows = {f"{algo} {name}": (algo, name) for algo in PUBLISHED for name in PUBLISHED[algo]}
    chosen, seeds = chosen_rows(arguments.words, rows), range(arguments.seeds)
    print("| Algorithm | Task | Steps | Each seed | Mean | Published | CPU minutes |")
    print("|---" * 7 + "|")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        coming = {
            (row, seed): pool.submit(result_of, *row, seed) for row, seed in product(chosen, seeds)
        }
        for algo, name in chosen:
            runs = [coming[(algo, name), seed].result() for seed in seeds]
            returns = [run["return"] for run in runs]
            minutes = fmean(run["cpu_seconds"] for run in runs) / 60
            each_seed = "; ".join(f"{each:,.0f}" for each in returns)
            figures = fmean(returns), PUBLISHED[algo][name], minutes
            cells = (
                algo,
                f"{name}-v5",
                f"{STEPS[algo]:,}",
                each_seed,
                *map("{:,.0f}".format, figures),
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
