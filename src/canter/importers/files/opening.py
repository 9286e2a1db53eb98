"""Opens files that somebody else wrote, within a limit, and says clearly if one is damaged."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from canter.errors import CanterError

MOST_BYTES = 2**29  # Of a file, and of all that it unpacks to.
MOST_NUMBERS = 2**23  # In an observation or an action.
# What reading data of an unexpected form raises.
_MALFORMED = (
    *(ArithmeticError, AttributeError, EOFError, LookupError, RuntimeError, TypeError, ValueError),
    *(zipfile.BadZipFile, zlib.error),
)


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """`kind` says what the file should be, as in "a VecNormalize file"."""
    try:
        yield
    except OSError as error:
        raise CanterError(f"Cannot read {path}: {error.strerror or error}.") from None
    except _MALFORMED as error:
        raise CanterError(
            f"{path} is not {kind}, or is damaged. Give the file as it was saved, or copy it "
            "again. If its own library loads it, please report this, with what --debug shows."
        ) from error


def check_size(size: int, path: Path) -> None:
    if size > MOST_BYTES:
        raise CanterError(
            f"{path} would take {size / 2**20:,.0f} MB, and Canter imports at most "
            f"{MOST_BYTES >> 20} MB. See that it is the model, and that it has no replay buffer."
        )


def check_count(numbers: float, path: Path) -> None:
    """A few bytes can declare a space of any size."""
    if numbers > MOST_NUMBERS:
        raise CanterError(
            f"{path} has a space of {numbers:,.0f} numbers, and Canter imports at most "
            f"{MOST_NUMBERS:,}. See that it is the model, and that it is not damaged."
        )


def read_text_tree(path: Path) -> Any:
    """A small YAML file, with every value as text, or None. Tags, which name code, are ignored."""
    try:
        return yaml.load(read_bytes(path), yaml.BaseLoader) if path.stat().st_size < 2**18 else None
    except (yaml.YAMLError, RecursionError):
        return None


def read_bytes(path: Path) -> bytes:
    if path.exists() and not path.is_file():  # A device or a pipe may never end.
        raise CanterError(f"{path} is not a file.")
    check_size(path.stat().st_size, path)
    return path.read_bytes()


class Archive:
    """A zip file, which is or is inside the file at `path`."""

    def __init__(self, content: bytes, path: Path) -> None:
        self._path, self._zip = path, zipfile.ZipFile(io.BytesIO(content))
        self.names, members = self._zip.namelist(), self._zip.infolist()
        check_size(sum(member.file_size for member in members), path)
        bounded = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED  # Python unpacks others without a limit.
        if any(member.compress_type not in bounded for member in members):
            raise ValueError("It has an unusual kind of compression.")

    def read(self, name: str, growth: int = 1) -> bytes:
        """`growth` is how many times larger its content may become as it is parsed."""
        check_size(growth * self._zip.getinfo(name).file_size, self._path)
        with self._zip.open(name) as member:
            return member.read(self._zip.getinfo(name).file_size)
