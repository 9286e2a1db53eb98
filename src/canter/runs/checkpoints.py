"""A run's checkpoints: all that it needs to carry on, in one file for each."""

import re
from contextlib import suppress
from pathlib import Path

from canter.errors import CanterError
from canter.runs.folder import RunFolder
from canter.runs.migrations import upgraded_checkpoint
from canter.runs.record import SPARE
from canter.runs.tensor_files import DamagedError, Snapshot, read_tensors, write_tensors
from canter.system.console import Warn

KEPT = 2
FILE_PATTERN = "step-*.safetensors"


def save_checkpoint(folder: RunFolder, steps: int, snapshot: Snapshot) -> None:
    path = folder.checkpoint_folder / f"step-{steps:012}.safetensors"
    folder.check_links()
    write_tensors(path, snapshot | {SPARE: folder.record})
    # Any with a higher number was damaged, and has been fallen back from.
    kept = [other for other in _newest_first(folder) if other.name <= path.name][:KEPT]
    for other in set(_newest_first(folder)) - set(kept):
        with suppress(OSError):  # Another program may have it open. The next save tries again.
            other.unlink()


def read_checkpoint(folder: RunFolder, warn: Warn) -> Snapshot | None:
    """The newest that is whole, or None if the run has yet to write one."""
    problems: list[str] = []
    for path in _newest_first(folder):
        try:
            snapshot = read_tensors(path)
        except DamagedError as error:
            problems.append(str(error))
        else:
            if problems:
                warn(f"{' '.join(problems)} Falling back to {path.name}.")
            record = snapshot.pop(SPARE, {})
            return upgraded_checkpoint(snapshot, record)
    if problems:
        raise CanterError(
            f"{' '.join(problems)} No whole checkpoint is left. Restore one from a copy, or start "
            "a new run from this one's policy with --init-from."
        )
    if any(folder.path.glob("policies/*/*.safetensors")):
        raise CanterError(
            f"{folder.given_path} has policies but no checkpoints, and starting again from step 0 "
            "would write over them. Restore checkpoints/ from a copy, start a new run from this "
            "one's policy with --init-from, or move policies/ away to start again."
        )
    return None


def checkpointed_steps(folder: RunFolder) -> int:
    """Those of the newest, whole or not."""
    return max((int(path.stem.removeprefix("step-")) for path in _newest_first(folder)), default=0)


def _newest_first(folder: RunFolder) -> list[Path]:
    paths = folder.checkpoint_folder.glob(FILE_PATTERN)
    return sorted((path for path in paths if re.fullmatch(r"step-\d+", path.stem)), reverse=True)
