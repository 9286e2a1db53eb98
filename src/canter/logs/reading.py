"""From what a user gave `canter.offline` to a log."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from canter.demonstrations.locating import data_folder, files_in, located
from canter.demonstrations.memory import Budget
from canter.demonstrations.reading import read_all
from canter.envs.contract import Behavior
from canter.errors import CanterError, missing_extra
from canter.logs.inferred import (
    narrowed,
    needless_ignoring,
    widest_behavior,
    with_offsets,
    without_open_choices,
)
from canter.logs.log import Log, TableOptions
from canter.logs.saved import holds_logs, read_saved_log
from canter.policy.columns import Columns
from canter.policy.spaces import leaves_of


def read_any(
    source: Any,
    options: TableOptions,
    real: Behavior | None,
    spec: EnvSpec | None,
    budget_for: Callable[[Behavior], Budget],
    ignored: Sequence[str] = (),
) -> Log:
    """`real` and `spec` are the environment's, if there is one. `ignored` are keys of a Dict."""
    if ignored and not real and options.observations:
        raise needless_ignoring()
    if not isinstance(source, str | os.PathLike):
        return _read_table(source, "the logs", options, real, budget_for)
    path = Path(source).expanduser()
    if not path.exists() and path.suffix:
        raise CanterError(f"There is no file {path}. Check its path.")
    path = located(os.fspath(source))
    is_folder = path.is_dir() and (data_folder(path) or not any(path.rglob("*.parquet")))
    if not (is_folder or path.suffix.lower() in (".npz", ".demo") or data_folder(path)):
        return _read_table(path, str(path), options, real, budget_for)
    if given := [name for name, value in options._asdict().items() if value]:
        raise CanterError(f"{given[0]} is for a table, and {path} is none. Leave it out.")
    if holds_logs(path):
        return read_saved_log(path)
    warnings: list[str] = []
    behavior = real or widest_behavior(files_in(str(path))[0], ignored)
    budget = budget_for(without_open_choices(behavior))
    steps = read_all(str(path), behavior, budget, warnings.append, spec, not real)
    if not steps.is_whole.any() and not steps.reward.any():
        raise CanterError(f"{path} has no rewards. Add them, or clone it with `canter imitate`.")
    behavior = behavior if real else behavior._replace(separate_mask=steps.mask is not None)
    if any(leaf.sensor for leaf in leaves_of(behavior.observation_space)):  # A game's are known.
        return Log(behavior, None, steps, (), warnings)
    behavior = narrowed(behavior, steps)
    if not real:
        seen = with_offsets(behavior.observation_space, steps.observation)
        behavior = behavior._replace(observation_space=seen)
    return Log(behavior, Columns(), steps, [f"The actions are {behavior.action_space}."], warnings)


def _read_table(source: Any, name: str, *others: Any) -> Log:
    if not all(map(find_spec, ("pandas", "pyarrow", "python_calamine", "charset_normalizer"))):
        raise missing_extra("Reading a table", "tables")
    from canter.logs.table import read_log

    try:
        return read_log(source, *others)
    except CanterError as error:
        raise CanterError(f"Cannot use {name}. {error}") from None
