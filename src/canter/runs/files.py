"""Writes files so that a reader finds the old content or the new, and never a part."""

import os
from pathlib import Path
from urllib.parse import quote


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def file_name(name: str) -> str:
    """A user's name as one harmless part of a path. Different names stay different."""
    return quote(name, safe="").replace(".", "%2E") or "%"
