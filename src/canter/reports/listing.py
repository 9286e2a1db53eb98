"""The runs that a table or a report covers, with those of a sweep that have no folder."""

import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from canter.config.algorithms import DEFAULT_ALGORITHM
from canter.config.config import OPTIONS, read_settings, tagged
from canter.config.declaration import Tag
from canter.errors import CanterError
from canter.experiments import totals
from canter.experiments.fingerprints import SUFFIX
from canter.experiments.folder import ExperimentRecord
from canter.runs.folder import RunFolder
from canter.runs.results import result_in, unsaved_in
from canter.runs.settings import read_saved

_SWEEP_FILE = "sweep.json"
# Ignored between the seeds of one grid point. eval_every follows from the total when a seed began.
_VARY_WITH_START = ("eval_every",)


class Listed(NamedTuple):
    path: Path  # As it was given.
    config: dict[str, Any]  # The settings to group it by.
    folder: RunFolder | None  # None for a run of a sweep that has saved nothing.
    failure: str | None = None  # Why it has no folder. None if it has not started.
    asked: Mapping[str, Any] | None = None  # What its sweep asked of it, if it is from one.


def find_runs(locations: Iterable[str]) -> list[Listed]:
    found: dict[Path, Listed] = {}
    records: dict[Path, Mapping[str, Any]] = {}
    for location in locations:
        if not os.path.isdir(top := Path(os.path.expanduser(location))):  # noqa: PTH111, PTH112
            raise CanterError(f"There is no folder {top}. Give the --out of a sweep or of a run.")
        runs: dict[Path, Listed] = {}
        for folder, inner, files in os.walk(top):
            is_run = "run.json" in files
            inner[:] = [] if is_run else sorted(name for name in inner if name[0] != ".")
            if is_run and Path(folder) not in runs:
                runs |= {
                    run.given_path: _listed(run, records) for run in RunFolder.open_all(folder)
                }
            elif _SWEEP_FILE in files:
                runs |= {run.path: run for run in runs_of_sweep(Path(folder))}
        if not runs:
            raise CanterError(f"{top} holds no runs. Give the --out of a sweep or of a run.")
        found |= {path.resolve(): run for path, run in runs.items()}
    return list(found.values())


def runs_of_sweep(path: Path) -> list[Listed]:
    try:
        record = ExperimentRecord(path / _SWEEP_FILE, "sweep")
    except CanterError:
        warnings.warn(
            f"{path / _SWEEP_FILE} cannot be read, so runs that have not started are not shown.",
            stacklevel=1,
        )
        return []
    saved: dict[str, Listed] = {}
    firsts: dict[Any, Any] = {}
    failures: dict[str, str] = {}
    for name, asked in record.entries.items():
        if os.path.lexists(path / name / "run.json") and not record.is_superseded(name):
            try:
                folder = RunFolder.open(path / name)
                config = _as_swept(folder, asked, firsts)
                saved[name] = Listed(path / name, config, folder, asked=asked)
            except CanterError as error:  # One damaged run must not hide the others.
                warnings.warn(failures.setdefault(name, str(error)), stacklevel=1)
    runs = []
    for name, asked in record.entries.items():
        if name in saved:
            runs.append(saved[name])
        else:
            others = [(record.entries[other], run.config) for other, run in saved.items()]
            config = _likely_config(asked, others)
            failure = failures.get(name) or record.failures.get(name)
            runs.append(Listed(path / name, config, None, failure, asked))
    return runs


def _listed(folder: RunFolder, records: dict[Path, Mapping[str, Any]]) -> Listed:
    """A run that was named by itself may still be from a sweep. `records` holds those read."""
    if (parent := folder.path.parent) not in records:
        records[parent] = {}
        with suppress(CanterError):
            record = ExperimentRecord(parent / _SWEEP_FILE, "sweep")
            records[parent] = {name: record.earlier(name, {}) for name in record.entries}
    asked = records[parent].get(folder.path.name)
    return Listed(folder.given_path, _as_trained(folder), folder, asked=asked)


def _as_trained(folder: RunFolder) -> dict[str, Any]:
    """The settings that gave the run its scores. `read_config` gives those that it would go on
    with: any edits since, and for a file that is missing, one of the same name."""
    result_in(folder), unsaved_in(folder)  # Any damage shows here, where a sweep can pass it over.
    copy, by_agent = folder.record.get("config"), "agent" in folder.record
    config, former = read_saved(folder.config_file, copy, by_agent, warnings.warn)
    return config | {name: was for name, was in former.items() if was or name not in OPTIONS}


def _as_swept(
    folder: RunFolder, asked: Mapping[str, Any], firsts: dict[Any, Any]
) -> dict[str, Any]:
    """Return the config to group by, so that a point's seeds stay together in a resumed sweep."""
    config, steps = _as_trained(folder), asked.get("steps")
    if steps and steps > (config.get("steps") or 0) and not totals.falls_short(folder, steps):
        config["steps"] = steps  # It stopped early, as it would have with the new total.
    point = folder.given_path.name.rpartition(",seed=")[0], config.get("steps")
    for name in _VARY_WITH_START:
        if name in config and name not in asked:
            config[name] = firsts.setdefault((point, name), config[name])
    for name in ("env", *tagged(Tag.CODE)):  # A sweep knows its files again after a move.
        digest = asked.get(f"{name}{SUFFIX}", asked.get(f"{name}_file{SUFFIX}"))
        if digest and config.get(name):
            config[name] = firsts.setdefault(repr((name, asked.get(name), digest)), config[name])
    return config


def _likely_config(
    asked: Mapping[str, Any], others: list[tuple[dict[str, Any], dict[str, Any]]]
) -> dict[str, Any]:
    """Guess the config of a run that saved nothing from the most similar saved run, so that it is
    grouped alike. `others` has each saved run's request and config."""

    def differences(other: Mapping[str, Any]) -> list[str]:
        names = dict.fromkeys([*asked, *other])
        return [name for name in names if asked.get(name) != other.get(name)]

    others = [pair for pair in others if pair[0].get("env") == asked.get("env")]
    same_algo = [pair for pair in others if pair[0].get("algo") == asked.get("algo")]
    fallback: Any = {}, {"algo": DEFAULT_ALGORITHM}
    nearest, config = min(same_algo, key=lambda pair: len(differences(pair[0])), default=fallback)
    changed = differences(nearest)
    config = {name: value for name, value in config.items() if name not in changed}
    for name in changed:
        with suppress(CanterError, KeyError):  # A request has more in it than settings.
            config |= read_settings({name: asked[name]})
    return config | {"env": others[0][1].get("env") if others else asked.get("env")}
