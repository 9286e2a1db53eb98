"""Files as plain values, for machines that share no disk. Ray's object store carries them."""

import hashlib
import importlib
import os
import pickle
import shutil
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import cloudpickle

from canter.envs.source import Source, find
from canter.errors import CanterError
from canter.system.files import write_atomically

Files = dict[str, bytes]  # By relative path.
_MOST_CODE_BYTES = 100_000_000
_UNPACKED_AT = time.time()
_unpacked: dict[bytes, Path] = {}


def read_files(folder: Path, paths: Iterable[Path] | None = None) -> Files:
    """All in the folder, unless `paths` are given. Hidden ones and Python's caches stay behind."""
    inside = (path.relative_to(folder) for path in (folder.rglob("*") if paths is None else paths))
    return {
        path.as_posix(): (folder / path).read_bytes()
        for path in inside
        if (folder / path).is_file()
        and not any(part.startswith(".") or part == "__pycache__" for part in path.parts)
    }


def write_files(folder: Path, files: Files) -> None:
    """run.json comes last, so that a run which is only half there is not taken for finished."""
    for name in sorted(files, key=lambda name: name == "run.json"):
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise CanterError(f"The file {name!r} would land outside {folder}.")
        write_atomically(folder / name, files[name])


def pickled(value: Any, what: str | None = None) -> bytes:
    """`what` names the value in an error, unless it is an environment."""
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        if what:
            raise CanterError(f"{what} cannot be sent to another process: {error}.") from None
        raise CanterError(
            f"The environment cannot be sent to another process: {error}. Pass a function that "
            "makes all that it needs, or name one: my_env.py:make."
        ) from None


@dataclass(frozen=True)
class Code:
    """The user's own Python files, from the folder that their environment is defined in."""

    files: Files

    @classmethod
    def of(cls, source: Source) -> "Code":
        """Scripts in that folder go, and so do packages there, with whatever is inside them."""
        if (folder := _home_of(source)) is None:
            return cls({})
        packages = [file.parent for file in folder.glob("*/__init__.py")]
        paths = [*folder.glob("*.py"), *(path for each in packages for path in each.rglob("*"))]
        if sum(path.stat().st_size for path in paths if path.is_file()) > _MOST_CODE_BYTES:
            raise CanterError(
                f"The Python files and packages in {folder} are over 100 MB, too much to send to "
                "the nodes. Move the environment to a folder of its own, or install it on them."
            )
        return cls(read_files(folder, paths))

    def install(self) -> Path:
        """On a node: unpack it, and put it on the path. In one process it always gets the same
        place, since modules that were imported for an earlier job look there."""
        key = hashlib.sha256(pickle.dumps(self.files)).digest()
        if key not in _unpacked:
            _unpacked[key] = folder = Path(tempfile.mkdtemp(prefix="canter-code-"))
            sys.path.insert(0, str(folder))
        else:
            shutil.rmtree(folder := _unpacked[key], ignore_errors=True)
            folder.mkdir(mode=0o700)
        write_files(folder, self.files)
        for name in self.files:  # Or the environment's file would pass for edited, and run again.
            os.utime(folder / name, (_UNPACKED_AT, _UNPACKED_AT))
        importlib.invalidate_caches()
        return folder


def remove_installed_code() -> None:
    """Ray ends its workers without running their exit handlers."""
    for folder in _unpacked.values():
        shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class PackedSource:
    """It is unpickled only where it is used, once the code that it refers to is in place."""

    packed: bytes
    reference: str | None  # On the machine that packed it.
    file_reference: str | None = None  # "my_env.py:make", where the file travels.
    code: Code | None = None

    @classmethod
    def of(cls, source: Source, code: Code | None = None) -> "PackedSource":
        if code is None or not source.files:
            return cls(pickled(source), source.reference, None, code)
        name = f"{source.files[0].name}:{str(source.reference).rpartition(':')[2]}"
        packed = pickled((dict(source.options), source.max_episode_steps))
        return cls(packed, source.reference, name, code)

    def moved(self, reference: str) -> str:
        """The place here of a name such as "other.py:make", if its file came with the code."""
        location, _, name = reference.rpartition(":")
        file = PureWindowsPath(location).name  # It takes either kind of slash.
        if self.code is None or file not in self.code.files or Path(location).is_file():
            return reference
        return f"{self.code.install() / file}:{name}"

    def open(self) -> Source:
        folder = self.code.install() if self.code else None
        if self.file_reference is None:
            return pickle.loads(self.packed)
        return find(f"{folder}/{self.file_reference}", *pickle.loads(self.packed))


def _home_of(source: Source) -> Path | None:
    """None for an installed package, which the nodes must have too."""
    if source.files:
        folder = source.files[0].parent
    else:
        module = (source.reference or "").rpartition(":")[0] or getattr(
            source.target, "__module__", ""
        )
        if (file := getattr(sys.modules.get(module.split(".")[0]), "__file__", None)) is None:
            return None
        folder = Path(file).resolve().parent
        folder = folder.parent if Path(file).name == "__init__.py" else folder
        installed = [Path(path).resolve() for path in sysconfig.get_paths().values()]
        if (
            module.split(".")[0] == "canter"
            or folder in installed
            or folder.name.endswith("-packages")
        ):
            return None
    return folder
