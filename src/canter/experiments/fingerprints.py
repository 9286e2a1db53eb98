"""Digests of the code that makes a run's task, which tell when one name stands for two things."""

import dis
import functools
import hashlib
import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from canter.config.config import OPTIONS, tagged
from canter.config.declaration import Tag
from canter.config.yaml_files import can_write
from canter.envs.source import Source
from canter.policy.policy import Policy

SUFFIX = "_sha256"
_DEPTH = 5


def fingerprints(source: Source, settings: Mapping[str, Any]) -> dict[str, str]:
    """By the setting's name and SUFFIX. A setting whose value says all about it has none."""
    found = {"env_file": _of_files(source.files)}
    found["env"] = None if source.reference else _of_object(source.target)
    for name in tagged(Tag.CODE):
        if isinstance(given := settings.get(name), str | os.PathLike):
            found[name] = _of_files(_files_of(os.fspath(given)))
        elif given is not None:
            found[name] = _of_object(given)
    for name in OPTIONS:
        options = source.options if name == "env_option" else settings.get(name, {})
        if objects := {key: value for key, value in options.items() if not can_write(value)}:
            found[name] = _of_object(objects)
    return {name + SUFFIX: digest for name, digest in found.items() if digest}


def only_fingerprints(request: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(digest) for name, digest in request.items() if name.endswith(SUFFIX)}


def changed(earlier: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    """The names of the fingerprints that differ. One that `earlier` lacks counts as the same."""
    return [name for name, now in only_fingerprints(asked).items() if earlier.get(name, now) != now]


def _files_of(reference: str) -> list[Path]:
    """The file of "file.py:function", or the policies of a run folder."""
    if (file := reference.rpartition(":")[0]).endswith(".py"):
        return [Path(file).expanduser()]
    return sorted(Path(reference).expanduser().glob("policies/*/best.safetensors"))


def _of_files(files: list[Path]) -> str | None:
    with suppress(OSError):  # Whatever needs the file explains that.
        if files:
            return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    return None


def _of_object(thing: Any) -> str:
    """Not of its pickle, which differs from one process to the next."""
    digest = hashlib.sha256()
    for content in _contents(thing, _DEPTH, {}):
        digest.update(content + b"\0")
    return digest.hexdigest()


def _contents(thing: Any, depth: int, seen: dict[int, Any]) -> Iterator[bytes]:
    if isinstance(thing, int | float | str | bytes | np.generic | Path | None):
        yield ascii(thing).encode()
    elif isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
        yield thing.tobytes()
    else:
        yield ascii(getattr(thing, "__qualname__", type(thing).__qualname__)).encode()
        if depth and id(thing) not in seen:
            seen[id(thing)] = thing  # Holding it keeps its id from being used again.
            for part in _parts(thing):
                yield from _contents(part, depth - 1, seen)


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, Policy):
        return [thing._weights]
    if isinstance(thing, Mapping):
        return [part for pair in thing.items() for part in pair]
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if inspect.ismethod(thing):
        return [thing.__func__, thing.__self__]
    if inspect.isfunction(thing):
        held: list[Any] = []
        for cell in thing.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                held.append(cell.cell_contents)
        code = thing.__code__
        # From Python 3.14 on, small whole numbers are not among the constants.
        held += [own.argval for own in dis.get_instructions(code) if own.opname == "LOAD_SMALL_INT"]
        return [code.co_names, code.co_consts, thing.__defaults__, thing.__kwdefaults__, *held]
    if inspect.isclass(thing) or inspect.ismodule(thing):
        return []
    return list(getattr(thing, "__dict__", {}).values())
