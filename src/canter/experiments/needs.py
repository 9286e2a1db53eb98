"""The files that a sweep or a search reads, which its --force must not delete."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from canter.config.config import OPTIONS, tagged
from canter.config.declaration import Tag
from canter.envs.source import Source
from canter.planning.resolve import files_needed


def needed_by(runs: Iterable[tuple[Source, Mapping[str, Any]]], *others: Any) -> list[Path]:
    """`others` are the command's own files, such as its config. Any option may name a file, and
    any module that has been imported may be one that the runs import."""
    named = [*others, *map(_file_of, list(sys.modules.values()))]
    for source, settings in runs:
        named += [*files_needed(source, settings), *map(settings.get, tagged(Tag.CODE))]
        named += _leaves([source.options, *map(settings.get, OPTIONS)])
    texts = {os.fspath(name) for name in named if isinstance(name, str | os.PathLike)}
    # Unlike those of Path, these two functions take any text without raising.
    places = map(os.path.expanduser, sorted(filter(None, texts)))
    return list(map(Path, filter(os.path.lexists, places)))


def _file_of(module: Any) -> str | None:
    """Installed packages are in no run's folder, and there are thousands of their files."""
    file = vars(module).get("__file__") if type(module) is type(sys) else None
    is_installed = str(file).startswith((sys.prefix + os.sep, sys.base_prefix + os.sep + "lib"))
    return None if is_installed else file


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value]
