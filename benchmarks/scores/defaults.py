"""Scores the default settings on a suite of tasks, beside Stable-Baselines3's defaults.

A score is 0 for a random policy, and 1 for the best known return. Each run has one core and an
empty compilation cache. Runs are kept in benchmarks/.results, and the same command carries on.
"""

import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness.choosing import add_baseline_flag, chosen_rows, row_parser
from benchmarks.harness.kept import CODE, RESULTS, digest_of_code
from benchmarks.harness.processes import KERNELS, child_environment
from benchmarks.peers.libraries import LIBRARIES, command_for, python_for
from benchmarks.scores.suite import TUNED, Task
from canter.reports.statistics import interquartile_mean

GOOD_SCORE = 0.9  # A run that reaches this has solved its task, and must get no hint.


class Job(NamedTuple):
    library: str
    task: str
    seed: int


Results = dict[Job, dict[str, Any]]


def result_of(job: Job, algo: str, baseline: Path | None) -> dict[str, Any]:
    return run_once(job, TUNED[job.task], {"algo": algo}, baseline)


def run_once(
    job: Job, task: Task, settings: dict[str, Any], baseline: Path | None = None
) -> dict[str, Any]:
    """The run's return, CPU seconds and hints."""
    source = baseline / "src" if baseline and job.library == "baseline" else None
    code = {"canter": CODE[0], "baseline": source and source / "canter"}.get(job.library)
    settings = settings | (KERNELS if code else {})
    version = digest_of_code(code)[:8] if code else "peer"
    name = "-".join(map(str, (*settings.values(), *job, task.steps, version)))
    kept = RESULTS / "defaults" / f"{name}.json"
    if kept.exists():
        return json.loads(kept.read_text())
    script = command_for("sb3" if job.library == "sb3" else "canter", "run_defaults")
    words = job.library, task.env, str(task.steps), json.dumps(settings | {"seed": job.seed})
    with tempfile.TemporaryDirectory() as scratch:
        variables = child_environment(source) | {"JAX_COMPILATION_CACHE_DIR": scratch}
        output = subprocess.check_output([*script, *words], env=variables, cwd=scratch)
    kept.parent.mkdir(parents=True, exist_ok=True)
    kept.write_bytes(output.splitlines()[-1])
    return json.loads(kept.read_text())


def scores_of(task: str, runs: list[dict[str, Any]], random: float) -> list[float]:
    return [(run["return"] - random) / (TUNED[task].best - random) for run in runs]


def report(tasks: list[str], libraries: list[str], seeds: int, results: Results) -> None:
    runs = {
        (library, task): [results[Job(library, task, seed)] for seed in range(seeds)]
        for library in libraries
        for task in tasks
    }
    random = {task: results[Job("random", task, 0)]["return"] for task in tasks}
    scores = {key: scores_of(key[1], own, random[key[1]]) for key, own in runs.items()}
    titles = " | ".join(LIBRARIES[library].title for library in libraries)
    print(f"| Task | Steps | Random | Best | {titles} |\n{'|---' * (4 + len(libraries))}|")
    for task in tasks:
        bounds = f"{TUNED[task].steps:,} | {_rounded(random[task])} | {_rounded(TUNED[task].best)}"
        cells = ("; ".join(f"{each:.2f}" for each in scores[name, task]) for name in libraries)
        print(f"| {task} | {bounds} | {' | '.join(cells)} |")
    summaries: dict[str, list[str]] = {
        "Interquartile mean": [],
        "Worst task": [],
        "CPU seconds": [],
    }
    for library in libraries:
        table = np.array([scores[library, task] for task in tasks])  # [tasks, seeds]
        seconds = sum(run["cpu_seconds"] for task in tasks for run in runs[library, task]) / seeds
        figures = interquartile_mean(table.reshape(-1)), table.mean(axis=1).min()
        for row, cell in zip(
            summaries.values(), [*map("{:.2f}".format, figures), f"{seconds:,.0f}"], strict=True
        ):
            row.append(cell)
    for name, cells in summaries.items():
        print(f"| **{name}** | | | | {' | '.join(cells)} |")
    print()


def false_hints(results: Results) -> list[str]:
    """The hints that were given to runs which solved their task."""
    return [
        f"{job.task}, seed {job.seed}: {hint}"
        for job, run in results.items()
        if job.library == "canter"
        and scores_of(job.task, [run], results[Job("random", job.task, 0)]["return"])[0]
        >= GOOD_SCORE
        for hint in run["hints"]
    ]


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def main() -> int:
    parser = row_parser(__doc__)
    parser.add_argument("--algo", default="ppo", choices=("ppo", "a2c"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="Runs side by side.")
    parser.add_argument("--alone", action="store_true", help="Leave out Stable-Baselines3.")
    add_baseline_flag(parser)
    arguments = parser.parse_args()
    baseline = arguments.baseline
    tasks = chosen_rows(arguments.words, {task: task for task in TUNED})
    libraries = ["canter", *["baseline"] * bool(baseline), *["sb3"] * (not arguments.alone)]
    jobs = [Job("random", task, 0) for task in tasks]
    jobs += [Job(*each) for each in product(libraries, tasks, range(arguments.seeds))]
    if not arguments.alone:
        python_for("sb3")  # Installed once, before the runs start side by side.
    with ThreadPoolExecutor(arguments.jobs) as pool:
        found = pool.map(partial(result_of, algo=arguments.algo, baseline=baseline), jobs)
        results = dict(zip(jobs, found, strict=True))
    report(tasks, libraries, arguments.seeds, results)
    for hint in (hints := false_hints(results)):
        print(f"A good run got a hint. {hint}")
    return int(bool(hints))


if __name__ == "__main__":
    raise SystemExit(main())
