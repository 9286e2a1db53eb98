"""Opens files that somebody else wrote, within a limit, and says clearly if one is damaged."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from canter.errors import CanterError

MOST_BYTES = 2**29  # Of a file, and of all that it unpacks to.
# What reading data of an unexpected form raises.
_MALFORMED = (
    *(ArithmeticError, AttributeError, EOFError, LookupError, RuntimeError, TypeError, ValueError),
    *(zipfile.BadZipFile, zlib.error),
)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """`kind` says what the file should be, as in "a VecNormalize file"."""
    try:
        yield
    except OSError as error:
        raise CanterError(f"Cannot read {path}: {error.strerror or error}.") from None
    except _MALFORMED as error:
        raise CanterError(
            f"{path} is not {kind}, or is damaged. Give the file as it was saved, or copy it again."
        ) from error


def check_size(size: int, path: Path) -> None:
    if size > MOST_BYTES:
        raise CanterError(
            f"{path} holds {size / 2**20:,.0f} MB, and Canter imports at most {MOST_BYTES >> 20} "
            "MB. See that it is the model, and that it was saved without a replay buffer."
        )


def read_bytes(path: Path) -> bytes:
    if path.exists() and not path.is_file():  # A device or a pipe may never end.
        raise CanterError(f"{path} is not a file.")
    check_size(path.stat().st_size, path)
    return path.read_bytes()


class Archive:
    """A zip file, which is or is inside the file at `path`."""

    def __init__(self, content: bytes, path: Path) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(content))
        self.names, members = self._zip.namelist(), self._zip.infolist()
        check_size(sum(member.file_size for member in members), path)
        if {member.compress_type for member in members} - {
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        }:
            raise ValueError  # Python unpacks the other methods without a limit.

    def read(self, name: str) -> bytes:
        with self._zip.open(name) as member:
            return member.read(self._zip.getinfo(name).file_size)
