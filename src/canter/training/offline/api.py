"""`canter.offline`: from logs to a run folder, with no environment."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

from canter.config.algorithms import OFFLINE_ALGORITHM
from canter.config.config import Config, build_config, offline_settings, read_settings
from canter.config.values import read_as
from canter.envs.source import Source
from canter.errors import CanterError
from canter.logs.log import TableOptions
from canter.planning.resolve import find_source, with_source
from canter.runs import locking
from canter.system.console import Console
from canter.training.api import Run, run_in

Names = Sequence[str] | str
_OF_THE_ENVIRONMENT = (
    "env_option",
    "max_episode_steps",
    "final_episodes",
    "random_play",
    "baseline",
)


def offline(
    logs: Any,
    *,
    observations: Names = (),
    actions: Names = (),
    reward: str | None = None,
    episode: str | None = None,
    time: str | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    choices: Names = (),
    amounts: Names = (),
    outliers: Names = (),
    bounds: Mapping[str, Sequence[float]] | None = None,
    masks: Mapping[Any, str] | None = None,
    sheet: str | None = None,
    env: Any = None,
    **settings: Any,
) -> Run:
    """Learn a policy from logs with IQL, estimate its return, and write a run folder.

    Args:
        logs: A CSV, Parquet or Excel file, a pandas DataFrame, or anything that `demonstrations`
            takes. The arguments up to `sheet` are for a table, and name its columns.
        observations: What was measured before a row's action.
        actions: What was then done.
        reward: What that earned.
        episode: An id that the rows of one episode share.
        time: Orders the rows. A gap in it cuts an episode.
        terminated: 1 in a row after which nothing more could be earned. Other ends are cuts.
        truncated: 1 in a row after which the episode was cut short, as by a time limit.
            For this and the three above, "none" says that no column of the table means that.
        choices: Columns of numbers that are labels.
        amounts: Columns of whole numbers that may have any value in between.
        outliers: Columns whose far-out numbers, such as -999, are real and mark no missing value.
        bounds: The low and the high of some actions. By default, they are the logged range.
        masks: For some values of a choice, the column that is 1 where that value was allowed.
        sheet: Of an Excel file, if several have these columns.
        env: As for `canter.train`. It only scores the policy, which learns nothing there.
        **settings: The flags of `canter offline --help`. `steps` counts gradient steps.
    """
    started, chosen = perf_counter(), read_settings(settings)
    if foreign := [name for name in chosen if name not in offline_settings()]:
        raise CanterError(
            f"Learning from logs has no use for {', '.join(foreign)}. Leave that out."
        )
    if env is None and (unused := [name for name in _OF_THE_ENVIRONMENT if name in chosen]):
        raise CanterError(f"{unused[0]} is about the environment. Give one with --env.")
    single = {
        "reward": reward,
        "episode": episode,
        "time": time,
        "terminated": terminated,
        "truncated": truncated,
        "sheet": sheet,
    }
    options = TableOptions(
        _names("observations", observations),
        _names("actions", actions),
        choices=_names("choices", choices),
        amounts=_names("amounts", amounts),
        outliers=_names("outliers", outliers),
        bounds={str(name): _range(name, own) for name, own in _mapping("bounds", bounds).items()},
        masks={str(value): str(name) for value, name in _mapping("masks", masks).items()},
        **{
            setting: None if name is None else _name(setting, name)
            for setting, name in single.items()
        },
    )
    source = None if env is None else find_source(env, chosen)
    config = offline_config(source, chosen)
    file = os.fspath(logs) if isinstance(logs, str | os.PathLike) else None
    if config.run.out is not None:
        locking.check_free(Path(config.run.out).expanduser(), config.run.force, [file])
    # Imported here, so that a mistake in the settings is reported without waiting for JAX.
    from canter.training.offline.run import start

    folder = start(config, source, Console(config.run.quiet), logs, options)
    return run_in(folder, perf_counter() - started, None)


def offline_config(source: Source | None, chosen: Mapping[str, Any]) -> Config:
    plain = {"algo": OFFLINE_ALGORITHM, "preset": False, "eval_every": 0, "workers": 0}
    config = build_config(plain | {"env_backend": "gymnasium"}, chosen)
    return with_source(source, config) if source else config


def _name(setting: str, given: Any) -> str:
    """A DataFrame's columns may be numbered."""
    if not isinstance(given, str | int):
        raise CanterError(f"{setting} takes the name of a column, not {given!r:.80}.")
    return str(given)


def _names(setting: str, given: Any) -> list[str]:
    is_one = isinstance(given, str) or not hasattr(given, "__iter__")
    return [_name(setting, own) for own in ([given] if is_one else given)]


def _mapping(setting: str, given: Any) -> Mapping[Any, Any]:
    if not isinstance(given, Mapping | None):
        raise CanterError(f"{setting} takes a dict, not {given!r:.80}.")
    return given or {}


def _range(name: str, given: Any) -> tuple[float, float]:
    sides = [] if isinstance(given, str) or not hasattr(given, "__iter__") else list(given)
    if len(sides) == 2:
        low, high = (read_as(f"A bound of {name}", float, side) for side in sides)
        if low < high:
            return low, high
    raise CanterError(
        f"The bounds of {name} are {given!r:.80}. Give a low, and then a higher high."
    )
