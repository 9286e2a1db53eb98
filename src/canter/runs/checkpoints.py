"""A run's checkpoints: all that it needs to carry on, in one file for each."""

import re
from collections.abc import Callable
from pathlib import Path

from canter.errors import CanterError
from canter.runs.archive import DamagedError, Snapshot, read_archive, write_archive
from canter.runs.folder import RunFolder

KEPT = 2


def save_checkpoint(folder: RunFolder, steps: int, snapshot: Snapshot) -> None:
    path = folder.checkpoint_folder / f"step-{steps:012}.safetensors"
    write_archive(path, snapshot)
    # Any with a higher number was damaged, and has been fallen back from.
    kept = [other for other in _newest_first(folder) if other.name <= path.name][:KEPT]
    for other in set(_newest_first(folder)) - set(kept):
        other.unlink(missing_ok=True)


def read_checkpoint(folder: RunFolder, warn: Callable[[str], None]) -> Snapshot | None:
    """The newest that is whole, or None if the run has yet to write one."""
    problems: list[str] = []
    for path in _newest_first(folder):
        try:
            snapshot = read_archive(path)
        except DamagedError as error:
            problems.append(str(error))
        else:
            if problems:
                warn(f"{' '.join(problems)} Falling back to {path.name}.")
            return snapshot
    if problems:
        raise CanterError(
            f"{' '.join(problems)} No whole checkpoint is left. Restore one from a copy, or start "
            "a new run from this one's policy with --init-from."
        )
    return None


def checkpointed_steps(folder: RunFolder) -> int:
    """Those of the newest, whole or not."""
    return max((int(path.stem.removeprefix("step-")) for path in _newest_first(folder)), default=0)


def _newest_first(folder: RunFolder) -> list[Path]:
    paths = folder.checkpoint_folder.glob("step-*.safetensors")
    return sorted((path for path in paths if re.fullmatch(r"step-\d+", path.stem)), reverse=True)
