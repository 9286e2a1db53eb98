"""Steps a second, peak memory and start-up, for Canter and its peers in turn on the same work.

Usage: python -m benchmarks.speed.throughput [WORKLOAD ...] [--rounds N] [--only LIBRARY ...]
       [--baseline DIR] [--instruction-set NAME]

The peers are installed from PyPI into benchmarks/.peers on first use. Keep the machine idle.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.harness.choosing import add_baseline_flag
from benchmarks.harness.processes import KERNELS, Usage, run
from benchmarks.peers.libraries import LIBRARIES, command_for
from benchmarks.peers.protocol import SUBPROCESSES
from benchmarks.speed.bounds import bound
from benchmarks.speed.workloads import WORKLOADS, Workload

_LEADS = {"canter": "", "bfloat16": " in bfloat16", "overlap": " with overlap"}


def measure(library: str, workload: Workload, baseline: Path | None = None, **more: Any) -> Usage:
    settings = workload.settings | dict(LIBRARIES[library].settings) | more
    if workload.workers and library not in workload.peers:
        settings["workers"] = workload.workers
    script = command_for(library)
    steps = workload.peers.get(library, workload.steps)
    source = baseline / "src" if baseline and library == "baseline" else None
    with tempfile.TemporaryDirectory() as scratch:
        words = [library, workload.env, str(steps), json.dumps(settings)]
        return run([*script, *words], Path(scratch), source)


def rounds_of(
    library: str, workload: Workload, baseline: Path | None, instruction_set: str
) -> Iterator[tuple[Usage, str]]:
    """Canter makes its own choices. A peer tries each switch in turn and keeps those that help,
    and its best try counts as its first round."""
    while library not in workload.peers:
        yield measure(library, workload, baseline, instruction_set=instruction_set), ""
    kept: list[str] = []
    best = measure(library, workload, switches=kept)
    for switch in LIBRARIES[library].switches:
        # One process for each copy pays only where a step is as slow as Atari's.
        if switch != SUBPROCESSES or "NoFrameskip" in workload.env:
            tried = measure(library, workload, switches=[*kept, switch])
            if tried.steps_per_second > best.steps_per_second:
                kept, best = [*kept, switch], tried
    note = f" ({', '.join(kept)})" if kept else ""
    yield best, note
    while True:
        yield measure(library, workload, switches=kept), note


def report(
    name: str, workload: Workload, rounds: dict[str, list[tuple[Usage, str]]], bounds: list[float]
) -> None:
    rates = {
        library: [usage.steps_per_second for usage, _ in own] for library, own in rounds.items()
    }
    for library, own in rates.items():
        runs, notes = zip(*rounds[library], strict=True)
        leads = [
            f"{median(rates[each]) / median(own):.2f}x{remark}"
            for each, remark in _LEADS.items()
            if each in rates and library not in _LEADS
        ]
        cells = [
            f"{name} {workload.summary}" if library == next(iter(rounds)) else "",
            LIBRARIES[library].title + notes[0],
            f"{median(own):,.0f} ({min(own):,.0f} to {max(own):,.0f})",
            "; ".join(leads),
            f"{median(own) / median(bounds):.0%}",
            f"{max(each.peak_megabytes for each in runs):.0f}",
            f"{median(each.compile_seconds for each in runs):.1f}",
            f"{median(each.other_seconds for each in runs):.1f}",
        ]
        print(f"| {' | '.join(cells)} |")
    spread = f"{median(bounds):,.0f} ({min(bounds):,.0f} to {max(bounds):,.0f})"
    print(f"| | *Bound: {workload.bound}* | {spread} | | | | | |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument(
        "--instruction-set",
        default=KERNELS.get("instruction_set", "auto"),
        help="For Canter's kernels.",
    )
    add_baseline_flag(parser)
    arguments = parser.parse_args()
    baseline = arguments.baseline
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    print(
        "| Workload | Library | Steps a second | Canter's lead | Of the bound | Peak MB |", end=""
    )
    print(" Compile s | Start-up s |\n" + "|---" * 8 + "|")
    for name in arguments.workloads:
        workload, bounds = WORKLOADS[name], []
        entrants = "canter", *workload.variants, *["baseline"] * bool(baseline), *workload.peers
        libraries = [library for library in entrants if library in arguments.only]
        given = workload, baseline, arguments.instruction_set
        coming = {library: rounds_of(library, *given) for library in libraries}
        rounds: dict[str, list[tuple[Usage, str]]] = {library: [] for library in libraries}
        for _ in range(arguments.rounds):
            bounds.append(bound(workload))
            for library, runs in rounds.items():
                runs.append(next(coming[library]))
        report(name, workload, rounds, bounds)


if __name__ == "__main__":
    main()
