"""The lock that gives a folder one writer.

The system drops it when a process dies, so a killed or copied run is never stuck.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from canter.errors import CanterError
from canter.system.files import writing
from canter.system.links import is_shared

LOCK = ".lock"


class BusyError(CanterError):
    """Another writer has the lock."""


@contextmanager
def holding_lock(path: Path) -> Iterator[None]:
    import filelock

    file = path.resolve() / LOCK
    lock = filelock.FileLock(file)
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        # Locking may empty a linked file. An empty hard link is kept, as it may be a held lock.
        if file.is_symlink() or (is_shared(file) and file.stat().st_size):
            file.unlink()
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise BusyError(
                f"Another process is writing to {path}. Wait for it or stop it, or use another "
                "folder."
            ) from None
    try:
        yield
    except BaseException:
        if sys.platform == "win32":  # There, a discarded run cannot delete the lock that it holds.
            lock.release()
            with suppress(OSError):
                file.unlink(missing_ok=True)
                file.parent.rmdir()  # Only if nothing else is in it.
        raise
    finally:
        lock.release()
