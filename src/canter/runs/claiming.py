"""Who may write to a run folder: one process at a time, and never over someone's files."""

import itertools
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from canter.errors import CanterError
from canter.runs.files import PARTIAL, writing
from canter.runs.folder import read_record

_LOCK, _REPLACED = ".lock", ".replaced"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The system drops the lock when a process dies, so a killed or copied run is never stuck."""
    import filelock

    lock = filelock.FileLock(path.resolve() / _LOCK)
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise CanterError(
                f"Another process is writing to {path}. Wait for it or stop it, or use another "
                "folder."
            ) from None
    try:
        for leftover in path.rglob(f".*{PARTIAL}") if is_run(path) else ():
            leftover.unlink(missing_ok=True)
        yield
    finally:
        if is_run(path):
            shutil.rmtree(path / _REPLACED, ignore_errors=True)
        lock.release()


def is_run(path: Path) -> bool:
    try:
        read_record(path)
    except CanterError:
        return False
    return True


def is_empty(path: Path) -> bool:
    with writing(path):
        return not path.exists() or (path.is_dir() and not _contents(path))


def check_free(path: Path, force: bool, needed: Iterable[Path | str | None] = ()) -> None:
    """Raise unless a new run may go here. `needed` are paths that `force` must not delete."""
    if is_empty(path):
        return
    if not is_run(path):
        raise CanterError(
            f"{path} already exists and is not a Canter run, so not even --force writes over it. "
            "Choose another folder."
        )
    if not force:
        raise CanterError(
            f"{path} already holds a run. Carry on with `canter resume`, replace it with --force, "
            "or choose another --out."
        )
    inner_runs = [file.parent for file in path.glob("[!.]*/**/run.json")]
    check_not_needed(path, [*needed, *inner_runs])


def check_not_needed(path: Path, needed: Iterable[Path | str | None]) -> None:
    for other in filter(None, (*needed, Path.cwd())):
        if Path(other).resolve().is_relative_to(path.resolve()):
            raise CanterError(
                f"--force would delete {other}, which is still needed. Move it out of {path}, or "
                "write the run elsewhere."
            )


def set_aside(path: Path) -> None:
    """Make room for a new run. What was there is deleted when the lock is released."""
    with writing(path):
        shutil.rmtree(path / _REPLACED, ignore_errors=True)
        # run.json goes last, so that a folder that is half emptied is still known for a run.
        for item in sorted(_contents(path), key=lambda item: item.name == "run.json"):
            (path / _REPLACED).mkdir(exist_ok=True)
            item.rename(path / _REPLACED / item.name)


def delete(path: Path) -> None:
    """Empty a run's folder, unless a process is writing to it."""
    with locked(path):
        set_aside(path)
        shutil.rmtree(path / _REPLACED, ignore_errors=True)


def discard(path: Path) -> None:
    """Undo a new run in which nothing was learned, and bring back any that it replaced."""
    with suppress(OSError):
        for item in _contents(path):
            if item.is_dir():
                shutil.rmtree(item)
            else:
                item.unlink()
        if (path / _REPLACED).exists():
            for item in (path / _REPLACED).iterdir():
                item.rename(path / item.name)
        else:
            (path / _LOCK).unlink(missing_ok=True)
            path.rmdir()


def new_folder(*words: str) -> Path:
    """Make runs/WORDS-1, or the next number that is free."""
    stem = re.sub(r"[^\w-]+", "_", "-".join(words))[:60]
    paths = (Path("runs", f"{stem}-{number}") for number in itertools.count(1))
    with writing(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        for path in paths:
            with suppress(FileExistsError):
                path.mkdir()
                break
    return path


def _contents(path: Path) -> list[Path]:
    return [
        item
        for item in path.iterdir()
        if item.name not in (_LOCK, _REPLACED) and item.suffix != PARTIAL
    ]
