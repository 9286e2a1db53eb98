"""`canter.sweep`: the same training for several algorithms, seeds and settings."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from canter.config.algorithms import algorithm_in
from canter.config.keywords import SweepSettings
from canter.config.signatures import listing_keywords
from canter.envs.source import Source
from canter.errors import CanterError
from canter.evaluation.baselines import Contender
from canter.experiments import fingerprints, folder, grids, totals, transfer
from canter.experiments.jobs import JobResult
from canter.experiments.needs import needed_by
from canter.experiments.run_requests import as_trained, request
from canter.experiments.scheduler import WITHOUT_FORCE, Scheduler, open_scheduler
from canter.planning.resolve import find_source, gather_settings, resolve, with_algorithm
from canter.runs import locking
from canter.runs.folder import RunFolder
from canter.runs.results import baselines_in, damaged, result_in
from canter.system.console import Console, Warn
from canter.system.shell import command_line
from canter.training.api import Run, run_in
from canter.training.hooks.trackers import connect

_DEFAULT_SEEDS = "0-4"
# Each one's environment and settings, by the name of its folder.
_Runs = Mapping[str, tuple[Source, dict[str, Any]]]


class SweepError(CanterError):
    """Some runs failed. The others were finished first, and are in `runs`."""

    def __init__(self, runs: list[Run], failures: Mapping[Path, str]) -> None:
        by_cause: dict[str, list[Path]] = {}
        for path, cause in failures.items():
            by_cause.setdefault(cause, []).append(path)
        lines = [f"{len(failures)} of {len(runs) + len(failures)} runs failed."]
        for cause, (first, *others) in by_cause.items():
            more = f" and {len(others)} more" if others else ""
            lines.append(f"{first}{more}: {cause}")
        super().__init__("\n".join(lines))
        self.runs, self.failures = runs, dict(failures)


@listing_keywords(SweepSettings)
def sweep(
    env: Any = None,
    *,
    algo: str | Sequence[str] | None = None,
    seeds: str | Iterable[int] | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    config: str | os.PathLike[str] | None = None,
    encoder: Any = None,
    **settings: Unpack[SweepSettings],
) -> list[Run]:
    """Train every combination, side by side. Each run is the one that `train` would give.

    The same call again skips the runs that have finished, and resumes the others. With a higher
    `steps` it carries them all on. If any fail, the rest are finished before a SweepError is
    raised.

    Args:
        env: As for `train`, and so are `config` and `encoder`.
        algo: One algorithm, or several.
        seeds: Numbers, or text such as "0-9". By default 0 to 4.
        grid: A list of values for each setting that varies. A key may be "env_option.NAME".
        **settings: As for `train`. `out` is the folder of all the runs, and `ray` spreads the runs
            over a cluster.
    """
    if seeds is not None and "seed" in settings:
        raise CanterError("Give seeds or seed, not both.")
    if not isinstance(grid, Mapping | None):
        raise CanterError("grid must map settings to lists, such as {'gamma': [0.9, 0.99]}.")
    began_in = Path.cwd()
    common = gather_settings(env, config, settings)
    out, ray = common.pop("out", None), common.pop("ray", None)
    console = Console(common.pop("quiet", False))
    if algo is None and common.get("self_play"):  # One algorithm must suit all the runs.
        points = grids.expand(common, [algorithm_in(common)], [0], grid or {})[0].values()
        given = (common | {key: own[key] for key in own.keys() - {"algo"}} for own in points)
        found = {algorithm_in(with_algorithm(find_source(env, own), own)) for own in given}
        algo = found.pop() if len(found) == 1 else None
    algorithms = grids.read_algorithms(algorithm_in(common) if algo is None else algo)
    if both := sorted({key.replace("-", "_") for key in map(str, grid or ())} & settings.keys()):
        raise CanterError(f"{both[0]} is in the grid, and is also given by itself. Keep one.")
    if seeds is None and "seed" in common.keys() - settings.keys():
        console.say(f"The seeds are {_DEFAULT_SEEDS}, not the config's own. --seeds sets others.")
    numbers = grids.read_seeds(settings.get("seed", _DEFAULT_SEEDS) if seeds is None else seeds)
    asked, notes = grids.expand(common, algorithms, numbers, grid or {})
    runs = {name: (find_source(env, own), own) for name, own in asked.items()}
    for source, own in runs.values():
        resolve(source, own, encoder is not None)  # A mistake shows now, and not once for each run.
    for note in notes:
        console.say(note)

    for tracker in {own.get("tracker") for own in asked.values()} - {None}:
        connect(str(tracker))
    source = next(iter(runs.values()))[0]
    path = folder.choose_folder(out, began_in, source, "sweep")
    with open_scheduler(ray, console, encoder, source) as scheduler:
        if common.get("force"):
            scheduler.way_on = WITHOUT_FORCE
        return run_all(scheduler, path, runs, encoder, [config and began_in / config, config])


def _warn_of_other_baselines(path: Path, finished: _Runs, warn: Warn) -> None:
    """A baseline changes nothing in training, so a finished run is not made again for another."""
    for name, (_, settings) in finished.items():
        had = baselines_in(RunFolder.open(path / name)).values()
        given = settings.get("baseline")
        if given is not None and Contender.find(given).name not in (own.name for own in had):
            command = command_line("report", path, "--baseline", "PLAYER")
            warn(f"The runs that are done have not met this baseline. To compare them: {command}")
            return


def run_all(
    scheduler: Scheduler,
    path: Path,
    runs: _Runs,
    encoder: Any,
    also_needed: Sequence[Any] = (),
    renews: bool = False,
) -> list[Run]:
    """`also_needed` are files of the command. With `renews`, a run is trained again if its code
    has been edited since."""
    with folder.claimed(path, "sweep") as file:
        record, warn = folder.ExperimentRecord(file, "sweep"), scheduler.console.warn
        transfer.remove_arrivals(path)
        waiting = _enter(record, path, runs, encoder, warn, also_needed, renews)
        seconds = dict.fromkeys(runs, 0.0)
        finished = len(runs) - len(waiting)
        noun = "runs" if len(runs) > 1 else "run"
        already = f"; {finished} are done" if finished else ""
        _warn_of_other_baselines(path, {name: runs[name] for name in runs.keys() - waiting}, warn)
        scheduler.console.say(f"Writing {len(runs)} {noun} to {path}{already}")

        if failures := _submit_planned(scheduler, path, waiting):
            record.record_failures(failures)
        scheduler.count("runs", len(runs), finished + len(failures))
        for name, event in scheduler.events():
            if isinstance(event, JobResult):
                seconds[name] = event.seconds
                if event.status == "stopped":
                    failures[name] = "Its process was asked to stop. It is saved."
                elif event.status == "failed":
                    failures[name] = event.value
                    record.record_failures({name: event.value})
                    scheduler.console.warn(f"{name} failed: {record.failures[name]}")
    done = [
        _finished(RunFolder.open(path / name), seconds[name], encoder)
        for name in runs
        if name not in failures
    ]
    if failures:
        raise SweepError(done, {path / name: failures[name] for name in runs if name in failures})
    return done


def _finished(run: RunFolder, seconds: float, encoder: Any) -> Run:
    try:
        return run_in(run, seconds, encoder)
    except TypeError:  # The result lacks a field, or has one that Canter never writes.
        raise damaged(run, "result") from None


def _enter(
    record: folder.ExperimentRecord,
    path: Path,
    runs: _Runs,
    encoder: Any,
    warn: Warn,
    also_needed: Sequence[Any],
    renews: bool,
) -> _Runs:
    """Check the runs against what is there, and record them. Returns those with work to do."""
    asked = {name: request(*run, encoder) for name, run in runs.items()}
    needed = needed_by(runs.values(), *also_needed)  # One run may need the folder of another.
    replacing, waiting = [], {}
    for name, (source, settings) in runs.items():
        must_replace = settings.get("force") or record.is_replacing(name, asked[name])
        if renews and fingerprints.changed(record.earlier(name, asked[name]), asked[name]):
            must_replace = True
        if must_replace:
            locking.check_free(path / name, True, needed)
        if not locking.is_run(path / name):
            waiting[name] = source, settings | {"force": False}
        elif must_replace:
            replacing.append(name)
            waiting[name] = source, settings | {"force": True}
        else:
            run, earlier = RunFolder.open(path / name), record.earlier(name, asked[name])
            is_finished = result_in(run) is not None
            earlier = totals.allow_more(run, earlier, asked[name], warn)
            record.check(name, earlier, asked[name], warn)
            if not is_finished or totals.falls_short(run, settings.get("steps")):
                waiting[name] = source, settings | {"force": False}
            asked[name] = as_trained(earlier, asked[name], goes_on=name in waiting)
    record.record(asked, replacing)
    return waiting


def _submit_planned(scheduler: Scheduler, path: Path, runs: _Runs) -> dict[str, str]:
    """Submit each run with the workers and threads that `train` would choose, as far as the result
    depends on them. Returns those that cannot start, with the cause."""
    alike: dict[str, list[str]] = {}
    for name, (_, settings) in runs.items():
        alike.setdefault(repr(settings | {"seed": 0, "force": False}), []).append(name)
    groups = {f"the plan of {names[0]}": names for names in alike.values()}
    scheduler.count("plans", 0)
    for job, (first, *_) in groups.items():
        scheduler.submit(job, "plan", *runs[first])
    results: dict[str, Any] = dict(scheduler.events())

    failures = {}
    for job, names in groups.items():
        status, plan = results[job].status, results[job].value
        for name in names:
            source, settings = runs[name]
            if status != "finished":
                failures[name] = plan or "Its process was asked to stop."
            else:
                threads = settings.get("threads") or plan.threads_among(len(runs), scheduler.cores)
                own = settings | {"threads": threads, "workers": plan.workers}
                scheduler.submit(name, "run", source, own, (path / name).absolute(), plan)
    return failures
