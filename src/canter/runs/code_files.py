"""Finds the user's own files behind a setting that names code, without importing any of them."""

import ast
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CODE = (".py", ".so", ".pyd")


def place_of(reference: str) -> Path | None:
    """The file or package that "file.py:make" or "module:make" names, unless it is installed."""
    location = reference.rpartition(":")[0]
    if location.endswith(".py"):
        return Path(location).expanduser().resolve()
    top = location.partition(".")[0]
    places = (Path(f"{top}.py"), Path(top)) if top.isidentifier() and top != "canter" else ()
    return next((place.resolve() for place in places if place.exists()), None)


def version_of(place: Path) -> str | None:
    """A digest of that code, and of the modules beside it that it imports, directly or not."""
    files = _files_in(place)
    followed: set[str] = set()
    with suppress(OSError, SyntaxError, ValueError):  # Importing it will explain that.
        for file in files:  # The list grows.
            for name in _imported_by(file):
                if name in followed:
                    continue
                followed.add(name)
                beside = [*_files_in(place.parent / name), *sorted(place.parent.glob(f"{name}.*"))]
                files += [own for own in beside if own.suffix in _CODE and own not in files]
        digests = (hashlib.sha256(file.read_bytes()).digest() for file in files)
        return hashlib.sha256(b"".join(digests)).hexdigest()
    return None


def _files_in(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    files: list[Path] = []
    for folder, inner, names in os.walk(place):
        inner[:] = [name for name in inner if _holds_own_code(Path(folder, name))]
        files += [Path(folder, name) for name in names if name.endswith(".py")]
    return sorted(files)


def _holds_own_code(folder: Path) -> bool:
    """Nothing imports a hidden folder, and a virtual environment has thousands of others' files."""
    return not folder.name.startswith(".") and folder.name.lower() != "site-packages"


def _imported_by(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())) if file.suffix == ".py" else ():
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from (name.partition(".")[0] for name in names)
