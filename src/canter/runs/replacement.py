"""How --force replaces a run, so that a kill at any moment leaves the old one or the new.

The old run is moved into a hidden folder. That folder's name records how far the move has come,
and renaming it is atomic. It is deleted only once the new run has finished. Files that the user
keeps in the run folder stay where they are.
"""

import itertools
import os
import warnings
from contextlib import suppress
from pathlib import Path

from canter.errors import CanterError
from canter.runs.lock_file import LOCK, BusyError, holding_lock
from canter.system.files import is_leftover, move, remove, remove_leftovers, writing
from canter.system.links import is_link

_MOVING = ".moving"  # Holds part of the old run, on its way in or out. The rest is outside.
REPLACED = ".replaced"  # Holds all of the old run. The files outside are the new run's.
KEPT = "replaced"  # Holds, numbered, each old run whose new run saved but did not finish.
_DELETED = ".deleted"  # Holds what is being deleted.

# What a run writes before it has saved a policy.
_EARLY_FILES = {"run.json", "config.yaml", "metrics.csv", "episodes.csv", "curve.png"}
_EARLY_FILES |= {"tensorboard", "checkpoints", "policies", "configuration.yaml", "run_logs"}
SUPERSEDED = "superseded"  # Marks a run that a sweep with --force is about to replace.
_LATER_FILES = [SUPERSEDED, "logs.safetensors", "actions.png", "policy.onnx", "report.html"]
_LATER_FILES += ["metrics-old-*.csv", "episodes-old-*.csv"]
# Those of a Unity behaviour's folder, as Canter or mlagents-learn writes it.
_SIGNS_OF_A_BEHAVIOR = ("run.json", "checkpoints", "policies", "*.pt", "events.out.tfevents.*")


def contents(path: Path) -> list[Path]:
    """List the folder's files, without the lock, a run that is set aside, or unfinished writes."""
    hidden = (LOCK, _MOVING, REPLACED, _DELETED)
    return [item for item in path.iterdir() if item.name not in hidden and not is_leftover(item)]


def run_files(path: Path) -> list[Path]:
    """List what belongs to the run in this folder, with its exported models. Unity's behaviours
    come first, since only `run_logs` says that they are behaviours."""
    items, is_unity = contents(path), _is_unity(path)
    behaviors = [
        item
        for item in items
        if is_unity and item.is_dir() and item.name not in _EARLY_FILES
        if not contents(item) or any(any(item.glob(sign)) for sign in _SIGNS_OF_A_BEHAVIOR)
    ]
    names = _EARLY_FILES | {f"{own.name}.onnx" for own in (*behaviors, *path.glob("policies/*"))}
    others = (item for item in items if item.name in names or any(map(item.match, _LATER_FILES)))
    return [*behaviors, *others]


def set_aside(path: Path) -> None:
    """Move the old run out of a new run's way. Call it inside `locking.locked`."""
    settle(path)
    with writing(path):
        for name in (_MOVING, REPLACED):
            remove(path / name)  # It holds no run, or it would have been settled.
        if items := run_files(path):
            (path / _MOVING).mkdir()
            for item in items:
                move(item, path / _MOVING / item.name)
            move(path / _MOVING, path / REPLACED)


def settle(path: Path, has_finished: bool = False) -> str | None:
    """Put the old run back if the new one has saved nothing. Otherwise delete it if the new one
    `has_finished`, and keep both if not. Returns what to tell the user. The caller has the lock."""
    old_run = _find_old_run(path)
    if old_run is None or _is_superseded(old_run):
        if old_run or _has_run(path):
            with suppress(OSError):  # It only wastes space, and the next call tries again.
                remove(path / _DELETED)
                if old_run and has_finished:
                    delete_at_once(old_run)
                elif old_run:
                    return (
                        f"The new run has not finished, so the old one is kept in {_keep(old_run)}."
                    )
        return None
    try:
        _put_back(old_run)
    except OSError as error:
        raise CanterError(_stuck_message(path, error.strerror)) from None
    return f"The run that was to replace the one in {path} saved nothing, so the old one is back."


def recover(path: Path) -> None:
    """Undo a replacement that was killed before it saved. Call it before reading the folder."""
    old_run = _find_old_run(path)
    if old_run is None or _is_superseded(old_run):
        return
    try:
        with holding_lock(path):
            note = settle(path)
    except BusyError:  # The replacing run is still alive.
        return
    except CanterError:
        raise CanterError(_stuck_message(path, "the folder cannot be changed")) from None
    if note:
        warnings.warn(note, stacklevel=1)


def delete_at_once(item: Path) -> None:
    """Rename and then delete, so that a kill leaves no half-deleted folder under its name."""
    deleted = item.with_name(_DELETED)
    remove(deleted)
    move(item, deleted)
    remove(deleted)


def _find_old_run(path: Path) -> Path | None:
    """Return the hidden folder that holds the old run. Links and users' folders do not count."""
    for folder in (path / _MOVING, path / REPLACED):
        with suppress(OSError):  # The next read of the folder reports the problem.
            if folder.is_dir() and not is_link(folder) and (_has_run(folder) or _has_run(path)):
                return folder
    return None


def _has_run(path: Path) -> bool:
    """Whether Canter or mlagents-learn has started a run here, even an incomplete one."""
    return (path / "run.json").exists() or _is_unity(path)


def _is_unity(path: Path) -> bool:
    return (path / "run_logs").is_dir()


def _is_whole(old_run: Path) -> bool:
    """Whether the whole old run was moved. Format 1 had no .moving, and moved run.json last."""
    return old_run.name == REPLACED and _has_run(old_run)


def _is_superseded(old_run: Path) -> bool:
    """Whether the new run has saved. A save writes the best policy last, after the checkpoint."""
    pattern = "[!.]*/" * _is_unity(old_run.parent) + "policies/*/best.safetensors"
    return _is_whole(old_run) and any(old_run.parent.glob(pattern))


def _keep(old_run: Path) -> Path:
    if is_link(shelf := old_run.with_name(KEPT)):
        raise NotADirectoryError(shelf)
    shelf.mkdir(exist_ok=True)
    places = (shelf / str(number) for number in itertools.count(1))
    move(old_run, place := next(own for own in places if not os.path.lexists(own)))
    return place


def _put_back(old_run: Path) -> None:
    path, moving = old_run.parent, old_run.parent / _MOVING
    if _is_whole(old_run):
        in_the_way = (path / old.name for old in old_run.iterdir())
        for item in filter(os.path.lexists, (*run_files(path), *in_the_way)):
            delete_at_once(item)
    if old_run != moving:
        remove(moving)
        move(old_run, moving)
    for item in list(moving.iterdir()):
        if not os.path.lexists(path / item.name):
            move(item, path / item.name)
    remove(path / _DELETED)
    remove_leftovers(path, deeply=False)
    remove(moving)


def _stuck_message(path: Path, reason: str | None) -> str:
    return (
        f"The run that was to replace the one in {path} saved nothing, and the old one cannot be "
        f"put back: {reason}. Its files are in {_find_old_run(path) or path}. Fix that and try "
        "again, or copy them elsewhere."
    )
