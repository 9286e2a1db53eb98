"""How `tune --force` replaces a study, so that a kill at any moment leaves the old one or the new.

The new search runs in a hidden folder, and the old study stays where it is. Once the new one has
its result, that folder is renamed, which is atomic. From then on any command finishes the move.
The caller of each function holds the lock of the study's folder.
"""

from collections.abc import Iterable
from pathlib import Path

from canter.runs import locking
from canter.runs.replacement import delete_at_once
from canter.system.files import move, remove, writing
from canter.system.links import is_link

RECORD, DATABASE, BEST, CHECKS, SCORES = "tune.json", "study.db", "best.yaml", "checks", "scores"
_NEW = ".new-study"  # Holds a search that has no result yet.
_READY = ".ready-study"  # Holds what is left to move of one that has.
# best.yaml goes first, so that a user finds the new result even if no command runs here again.
_PARTS = (BEST, CHECKS, SCORES, DATABASE, RECORD)
_JOURNALS = tuple(f"{DATABASE}-{kind}" for kind in ("journal", "wal", "shm"))


def unfinished(path: Path) -> Path | None:
    """The folder of a new search that was stopped before it had a result, if there is one."""
    new = path / _NEW
    return new if (new / RECORD).is_file() and not is_link(new) else None


def has_lost_database(path: Path) -> bool:
    """If so, new trials would get the numbers of those whose checks are still here."""
    database = path / DATABASE
    return (path / CHECKS).exists() and not (database.exists() and database.stat().st_size)


def check_replaceable(path: Path, needed: Iterable[Path]) -> None:
    needed = list(needed)
    for name in _PARTS:
        locking.check_not_needed(path / name, needed)


def discard_unfinished(path: Path, needed: Iterable[Path]) -> None:
    if (new := path / _NEW).exists() or new.is_symlink():
        locking.check_not_needed(new, needed)
        with writing(path):
            delete_at_once(new)


def begin(path: Path, needed: Iterable[Path]) -> Path:
    """Return an empty folder for the new search."""
    discard_unfinished(path, needed)
    with writing(path):
        (path / _NEW).mkdir()
    return path / _NEW


def adopt(path: Path) -> None:
    """Put the new search, which has its result, in place of the old study."""
    with writing(path):
        move(path / _NEW, path / _READY)
    settle(path)


def settle(path: Path) -> None:
    """Finish a move that has begun. Each step may be repeated."""
    ready = path / _READY
    with writing(path):
        if ready.is_dir() and not is_link(ready):
            for name in (name for name in _PARTS if (ready / name).exists()):
                if name == DATABASE:  # SQLite would play an old journal into the new database.
                    for journal in _JOURNALS:
                        remove(path / journal)
                if (ready / name).is_dir() or (path / name).is_dir():
                    remove(path / name)
                move(ready / name, path / name)
        remove(ready)
