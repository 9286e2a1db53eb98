"""The seconds from a cold command to a score, beside another checkout of Canter, seed by seed.

Usage: python -m benchmarks.speed.cold_start --baseline DIR [--seeds N]

The tasks are the first two of scores/time_to_score.py. Keep the machine idle.
"""

import argparse
import compileall
import math
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.harness.choosing import add_baseline_flag
from benchmarks.harness.places import ROOT
from benchmarks.scores.races import TASKS, Race, canter_words, run_race


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=9)
    add_baseline_flag(parser)
    arguments = parser.parse_args()
    sources = {"Canter": ROOT / "src"}
    sources |= {"Baseline": arguments.baseline / "src"} if arguments.baseline else {}
    for source in sources.values():
        compileall.compile_dir(source, quiet=1)  # As pip would have.
    print(
        "| Task | Version | To the first evaluation | To the score | Steps |",
        "|---" * 5 + "|",
        sep="\n",
    )
    for task in TASKS[:2]:
        races: dict[str, list[Race]] = {name: [] for name in sources}
        for seed in range(arguments.seeds):
            command = [sys.executable, "-m", *canter_words(task), f"--seed={seed}", "--out=run"]
            for name, source in sources.items():
                with tempfile.TemporaryDirectory() as cache:
                    race = run_race(
                        [*command, "--quiet"], task.threshold, math.inf, Path(cache), source
                    )
                races[name].append(race)
        for name, own in races.items():
            first = median(race.curve[0][0] for race in own)
            seconds = median(
                race.seconds if race.outcome == "reached" else math.inf for race in own
            )
            steps = median(race.curve[-1][1] for race in own)
            print(
                f"| {task.env} | {name} | {first:.2f} s | {seconds:.2f} s | {steps:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
