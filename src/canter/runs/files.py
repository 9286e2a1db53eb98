"""Writes files so that a reader finds the old content or the new, and never a part."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from canter.errors import CanterError

PARTIAL = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write into a message."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        way_out = "Free some space" if is_full else "Choose another place, or fix that"
        raise CanterError(
            f"Cannot write {path}: {error.strerror or error}. {way_out}. "
            "What was saved before is intact."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write. It takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            _sync(partial, os.O_RDWR)
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()
    with suppress(OSError):  # Not every system can sync a folder.
        _sync(path.parent, os.O_RDONLY)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def file_name(name: str) -> str:
    """A user's name as one harmless part of a path. Different names stay different."""
    return quote(name, safe="").replace(".", "%2E") or "%"


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
