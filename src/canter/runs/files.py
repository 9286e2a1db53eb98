"""Writes files so that a reader finds the old content or the new, and never a part."""

import errno
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from canter.errors import CanterError

PARTIAL = ".partial"
# Anything but letters, digits, dashes and inner spaces, and the start of a Windows device's name.
_UNSAFE = re.compile(r"[^\w\- ]|^[ -]| $|^(?=(?:con|prn|aux|nul|com\d|lpt\d)$).", re.IGNORECASE)
_LONGEST_NAME = 150  # In bytes. File systems allow 255, and callers add to it.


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
    safe = _UNSAFE.sub(lambda found: "%" + found[0].encode(errors="replace").hex("%").upper(), name)
    if len(encoded := safe.encode()) > _LONGEST_NAME:
        start = encoded[: _LONGEST_NAME - 17].decode(errors="ignore")
        return f"{start}~{hashlib.sha256(encoded).hexdigest()[:16]}"
    return safe or "%"


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
