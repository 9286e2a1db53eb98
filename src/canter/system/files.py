"""Writes files so that a reader finds the old content or the new, and never a part."""

import errno
import hashlib
import os
import re
import stat
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from canter.errors import CanterError
from canter.system.links import is_link

Result = TypeVar("Result")

PARTIAL = ".partial"
# .tmpXXXXXX is safetensors' temporary file, which runs of format 1 may have left behind.
_LEFTOVER = re.compile(rf"\..*{re.escape(PARTIAL)}|\.tmp[A-Za-z0-9]{{6}}")
# Anything but letters, digits, dashes and inner spaces, and the start of a Windows device's name.
_UNSAFE = re.compile(r"[^\w\- ]|^[ -]| $|^(?=(?:con|prn|aux|nul|com\d|lpt\d)$).", re.IGNORECASE)
_LONGEST_NAME = 150  # In bytes. File systems allow 255, and callers add to it.
_PAUSES = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)  # In seconds.


class RefusedError(CanterError):
    """The system denied a write. On Windows this is often temporary."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError into a CanterError that names `path` and the way out."""
    try:
        yield
    except OSError as error:
        kind, way_out = CanterError, "Choose another place, or fix that"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            way_out = "Free some space"
        elif isinstance(error, PermissionError):
            kind = RefusedError
            way_out = "Close any program that has it open, or check its permissions"
        raise kind(
            f"Cannot write {path}: {error.strerror or error}. {way_out}. "
            "What was saved before is intact."
        ) from None


def patiently(action: Callable[[], Result]) -> Result:
    """Retry on PermissionError, which Windows raises while a virus scanner has the file open."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


def move(source: Path, target: Path) -> None:
    patiently(lambda: source.replace(target))


def remove(path: Path) -> None:
    """Delete a file, or a folder and its contents. A link's target is left alone."""
    if path.is_dir() and not is_link(path):
        with suppress(OSError):  # OneDrive makes folders read-only, which blocks their deletion.
            path.chmod(path.stat().st_mode | stat.S_IWUSR)
        for item in list(path.iterdir()):
            remove(item)
        patiently(path.rmdir)
    else:
        patiently(lambda: path.unlink(missing_ok=True))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write. It takes the place of `path` once it is whole and on the disk.

    The file is in a scratch folder, so any temporary files of its writer are deleted too.
    """
    scratch = path.with_name(f".{os.urandom(4).hex()}{PARTIAL}")
    partial = scratch / path.name
    with writing(path):
        try:
            scratch.mkdir(parents=True)
            yield partial
            patiently(lambda: _sync(partial, os.O_RDWR))
            move(partial, path)
        finally:
            with suppress(OSError):
                remove(scratch)
    with suppress(OSError):  # Not every system can sync a folder.
        _sync(path.parent, os.O_RDONLY)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def is_leftover(path: Path) -> bool:
    return _LEFTOVER.fullmatch(path.name) is not None


def remove_leftovers(folder: Path, deeply: bool) -> None:
    """Delete the temporary files of killed writes. The caller holds the folder's lock."""
    with suppress(OSError):
        for item in list(folder.iterdir()):
            if is_leftover(item):
                with suppress(OSError):
                    remove(item)
            elif deeply and item.is_dir() and not is_link(item):
                remove_leftovers(item, deeply)


def file_name(name: str) -> str:
    """Escape a name for use in a path: "a/b" gives "a%2Fb". Different names stay different."""
    safe = _UNSAFE.sub(lambda found: "%" + found[0].encode(errors="replace").hex("%").upper(), name)
    if len(encoded := safe.encode()) > _LONGEST_NAME:
        start = encoded[: _LONGEST_NAME - 17].decode(errors="ignore")
        return f"{start}~{hashlib.sha256(encoded).hexdigest()[:16]}"
    return safe or "%"


def case_safe_name(parent: Path, name: str) -> str:
    """Return `name`, with a hash added if `parent` has the same name in another letter case.

    Windows and macOS would treat the two as one folder. An existing folder keeps its name.
    """
    marked = f"{name}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    taken: set[str] = set()
    with suppress(OSError):  # macOS may list accents as separate characters.
        taken = {unicodedata.normalize("NFC", item.name) for item in parent.iterdir()}
    if unicodedata.normalize("NFC", marked) in taken:
        return marked
    plain = unicodedata.normalize("NFC", name)
    clashes = plain not in taken and plain.casefold() in {other.casefold() for other in taken}
    return marked if clashes else name


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
