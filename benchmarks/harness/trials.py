"""Named trials on three seeds, for the benchmarks of memory, games and scarce rewards."""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import canter
from benchmarks.harness.processes import KERNELS

SEEDS = tuple(map(int, os.environ.get("SEEDS", "0 1 2").split()))
Trial = Callable[[int], str]  # From a seed to a line of results.
_scratch = tempfile.TemporaryDirectory(prefix="canter-trials-")


def new_path(name: str = "run") -> Path:
    """A place that is deleted when the benchmark ends."""
    return Path(tempfile.mkdtemp(dir=_scratch.name), name)


def train(env: Any, seed: int, **settings: Any) -> canter.Run:
    """On one core, so that two benchmarks can run side by side."""
    usual = {"seed": seed, "threads": 1, "workers": 0, **KERNELS}
    return canter.train(env, **usual | settings, quiet=True, out=new_path())


def summary(run: canter.Run) -> str:
    return f"{run.mean_return:.2f} after {run.steps:,} steps and {run.seconds:.0f} s"


def main(trials: Mapping[str, Trial], usage: str | None) -> None:
    """Run the trials that the command line names."""
    if not sys.argv[1:] or set(sys.argv[1:]) - trials.keys():
        raise SystemExit(f"{usage}\nThe trials: {' '.join(trials)}")
    for name in sys.argv[1:]:
        for seed in SEEDS:
            print(f"{name}, seed {seed}: {trials[name](seed)}", flush=True)
