"""The copy of its logs that an offline run keeps, to resume from and to go on with."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from canter.demonstrations.recording import Recording
from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.logs.log import Log
from canter.policy.columns import Columns
from canter.policy.spaces import space_from_data
from canter.runs.tensor_files import DamagedError, read_tensors, write_tensors

_FILE = "logs.safetensors"
_OF_LEAVES = ("observation", "action", "next_observation")


def holds_logs(location: str | os.PathLike[str]) -> bool:
    return os.path.isfile(Path(location).expanduser() / _FILE)  # noqa: PTH113 (It never raises.)


def save_log(folder: Path, log: Log) -> None:
    steps: dict[str, Any] = log.steps._asdict()
    for name in _OF_LEAVES:
        steps[name] = {
            str(index): np.ascontiguousarray(own) for index, own in enumerate(steps[name])
        }
    spaces = [asdict(log.behavior.observation_space), asdict(log.behavior.action_space)]
    write_tensors(
        folder / _FILE,
        {"steps": steps, "spaces": spaces, "columns": log.columns and asdict(log.columns)},
    )


def read_saved_log(folder: str | os.PathLike[str]) -> Log:
    path = Path(folder).expanduser() / _FILE
    try:
        saved = read_tensors(path)
    except DamagedError as error:
        raise CanterError(
            f"{error} Restore it from a copy, or run `canter offline` again."
        ) from None
    steps = saved["steps"]
    steps |= {
        name: tuple(steps[name][key] for key in sorted(steps[name], key=int)) for name in _OF_LEAVES
    }
    seen, done = map(space_from_data, saved["spaces"])
    columns = Columns.from_data(saved["columns"]) if saved["columns"] else None
    return Log(Behavior(seen, done, True, steps["mask"] is not None), columns, Recording(**steps))
