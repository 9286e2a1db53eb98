"""How --force replaces a run, so that a kill at any moment leaves the old one or the new.

The old run waits in a hidden folder, whose name says what the files outside that folder are.
Each change of name is atomic.
"""

import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from canter.errors import CanterError
from canter.runs.lock_file import LOCK, BusyError, holding_lock
from canter.system.files import is_leftover, move, remove, remove_leftovers, writing
from canter.system.links import is_link

_MOVING = ".moving"  # Part of the old run, on its way out or back. The rest of it is outside.
REPLACED = ".replaced"  # All of the old run. The new one is outside.
_DELETED = ".deleted"  # What is being deleted.

# What a run writes before it has saved a policy.
_EARLY_FILES = {"run.json", "config.yaml", "metrics.csv", "episodes.csv", "curve.png"}
_EARLY_FILES |= {"tensorboard", "checkpoints", "policies", "configuration.yaml", "run_logs"}


def contents(path: Path) -> list[Path]:
    own = (LOCK, _MOVING, REPLACED, _DELETED)
    return [item for item in path.iterdir() if item.name not in own and not is_leftover(item)]


def set_aside(path: Path) -> None:
    """Make room for a new run. The caller has the lock, whose release settles which one stays."""
    settle(path)
    with writing(path):
        for name in (_MOVING, REPLACED):
            remove(path / name)  # It holds no run, or it would have been settled.
        if items := contents(path):
            (path / _MOVING).mkdir()
            for item in items:
                move(item, path / _MOVING / item.name)
            move(path / _MOVING, path / REPLACED)


def settle(path: Path) -> bool:
    """Delete the old run if the new one has saved, and otherwise put it back and return True.

    The caller has the lock.
    """
    waiting = _waiting(path)
    if waiting is None or _is_superseded(waiting):
        if waiting or _is_run(path):
            with suppress(OSError):  # It only takes up room, until the next attempt.
                remove(path / _DELETED)
                if waiting:
                    delete_at_once(waiting)
        return False
    try:
        _put_back(waiting)
    except OSError as error:
        raise CanterError(_where_it_is(path, error.strerror)) from None
    return True


def recover(path: Path) -> None:
    """For one who is about to read the folder: undo a replacement that was killed."""
    waiting = _waiting(path)
    if waiting is None or _is_superseded(waiting):
        return
    try:
        with holding_lock(path):
            is_back = settle(path)
    except BusyError:  # It is still going on.
        return
    except CanterError:
        raise CanterError(_where_it_is(path, "the folder cannot be changed")) from None
    if is_back:
        warnings.warn(is_back_in(path), stacklevel=1)


def is_back_in(path: Path) -> str:
    return f"The run that was to replace the one in {path} saved nothing, so the old one is back."


def delete_at_once(item: Path) -> None:
    """So that a kill leaves no half of a folder under its name."""
    deleted = item.with_name(_DELETED)
    remove(deleted)
    move(item, deleted)
    remove(deleted)


def _waiting(path: Path) -> Path | None:
    """The hidden folder with the old run. A link, or someone's own folder, is no such thing."""
    for folder in (path / _MOVING, path / REPLACED):
        with suppress(OSError):  # Whoever reads the folder next says why that cannot be done.
            if folder.is_dir() and not is_link(folder) and (_is_run(folder) or _is_run(path)):
                return folder
    return None


def _is_run(path: Path) -> bool:
    """Canter's or mlagents-learn's, whole or not."""
    return (path / "run.json").exists() or (path / "run_logs").is_dir()


def _is_whole(waiting: Path) -> bool:
    """Format 1 had no .moving. It moved run.json last, straight to .replaced."""
    return waiting.name == REPLACED and _is_run(waiting)


def _is_superseded(waiting: Path) -> bool:
    """The best policy is the last file of a save, and comes after a checkpoint."""
    patterns = ("policies/*/best.safetensors", "[!.]*/policies/*/best.safetensors")
    return _is_whole(waiting) and any(any(waiting.parent.glob(each)) for each in patterns)


def _put_back(waiting: Path) -> None:
    path, moving = waiting.parent, waiting.parent / _MOVING
    if _is_whole(waiting):
        for item in _of_the_new_run(path, (old.name for old in waiting.iterdir())):
            delete_at_once(item)
    if waiting != moving:
        remove(moving)
        move(waiting, moving)
    for item in list(moving.iterdir()):
        if not os.path.lexists(path / item.name):
            move(item, path / item.name)
    remove(path / _DELETED)
    remove_leftovers(path, deeply=False)
    remove(moving)


def _of_the_new_run(path: Path, in_the_way: Iterable[str]) -> list[Path]:
    """Not what someone has put there since."""
    names = {*_EARLY_FILES, *in_the_way}
    items, is_unity = contents(path), (path / "run_logs").is_dir()
    folders = [item for item in items if is_unity and item.is_dir() and item.name not in names]
    behaviors = [each for each in folders if (each / "run.json").exists() or not contents(each)]
    # Behaviours go first, since it is by run_logs that they are known.
    return [*behaviors, *(item for item in items if item.name in names)]


def _where_it_is(path: Path, reason: str | None) -> str:
    return (
        f"The run that was to replace the one in {path} saved nothing, and the old one cannot be "
        f"put back: {reason}. Its files are in {_waiting(path) or path}. Fix that and try again, "
        "or copy them elsewhere."
    )
