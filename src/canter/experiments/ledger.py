"""An experiment's folder, and its record of what was asked for.

The same command may carry on in it. A different one must not take the old results for its own.
"""

import functools
import hashlib
import inspect
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from canter.envs.source import Source
from canter.errors import CanterError
from canter.runs import claiming
from canter.runs.files import write_atomically
from canter.runs.folder import FORMAT_VERSION

# These change a result no more than another seed would.
_FREE = {"out", "force", "quiet", "ray", "checkpoint_every", "env_timeout"}
_FREE |= {"threads", "workers", "device"}
_FILE = "env_file_sha256"


def default_folder(source: Source, *words: str) -> Path:
    """Always the same, so that the same command finds it again."""
    name = (
        _identity(source).replace(".py:", "-").removesuffix("-make")
        if source.files
        else source.name
    )
    return Path("runs", re.sub(r"[^\w-]+", "_", "-".join([name[:50], *words])))


def request(source: Source, settings: Mapping[str, Any], encoder: Any) -> dict[str, Any]:
    """As it reads back from JSON."""
    asked = {name: value for name, value in settings.items() if name not in _FREE}
    asked |= {"env": _identity(source), "env_option": dict(source.options)}
    if source.files:
        asked[_FILE] = hashlib.sha256(source.files[0].read_bytes()).hexdigest()
    asked |= {} if encoder is None else {"encoder": _describe(encoder)}
    return json.loads(json.dumps(asked, default=lambda value: type(value).__name__))


def _identity(source: Source) -> str:
    """Without the folder of its file, so that it may move."""
    if source.files:
        return f"{source.files[0].name}:{str(source.reference).rpartition(':')[2]}"
    return source.reference or _describe(source.target)


def _describe(thing: Any, depth: int = 2) -> str:
    """Tells callables apart by the names and the plain values in them, alike in any process."""
    if isinstance(thing, int | float | str | None):
        return repr(thing)
    name, parts = getattr(thing, "__qualname__", type(thing).__qualname__), []
    if isinstance(thing, functools.partial):
        parts = [thing.func, *thing.args, *itertools.chain(*sorted(thing.keywords.items()))]
    elif isinstance(thing, tuple | list):
        parts = list(thing)
    elif inspect.isfunction(thing) and thing.__name__ == "<lambda>":
        seen, code = inspect.getclosurevars(thing), thing.__code__
        parts = [*code.co_names, *code.co_consts, *(thing.__defaults__ or ())]
        parts += [value for _, value in sorted({**seen.globals, **seen.nonlocals}.items())]
    inside = [_describe(part, depth - 1) for part in parts if depth]
    return f"{name}({', '.join(inside)})" if inside else name


class Ledger:
    def __init__(self, file: Path, kind: str) -> None:
        self._file, self._kind, self._has_warned = file, kind, False
        self.entries: dict[str, dict[str, Any]] = {}
        if file.exists():
            try:
                record = json.loads(file.read_bytes())
                is_newer, self.entries = (
                    record["format_version"] > FORMAT_VERSION,
                    dict(record["asked"]),
                )
            except (OSError, ValueError, KeyError, TypeError):
                raise CanterError(
                    f"{file} is damaged. Restore it, or choose another --out."
                ) from None
            if is_newer:
                raise CanterError(f"{file} is from a newer Canter. Upgrade.")

    def check(self, name: str, asked: Mapping[str, Any], warn: Callable[[str], None]) -> None:
        """An edited environment may just have been mended, so that is no error."""
        earlier = self.entries.get(name, asked)
        for key in sorted((earlier.keys() | asked.keys()) - {_FILE}):
            if earlier.get(key, "not given") != asked.get(key, "not given"):
                raise CanterError(
                    f"{self._file.parent} has {name} with other settings: {key} was "
                    f"{earlier.get(key, 'not given')}, and is now {asked.get(key, 'not given')}. "
                    "Choose another --out, or start again with --force."
                )
        if earlier.get(_FILE) != asked.get(_FILE) and not self._has_warned:
            self._has_warned = True
            warn(
                f"The environment's file has changed since {self._file.parent} was begun. What is "
                "finished there is kept; --force starts again."
            )

    def record(self, asked: Mapping[str, dict[str, Any]]) -> None:
        self.entries |= asked
        record = {"format": f"canter-{self._kind}", "format_version": FORMAT_VERSION}
        write_atomically(
            self._file, json.dumps(record | {"asked": self.entries}, indent=1).encode()
        )


@contextmanager
def claimed(path: Path, kind: str) -> Iterator[Ledger]:
    file = path / f"{kind}.json"
    if not file.exists() and not claiming.is_empty(path):
        raise CanterError(
            f"{path} already exists and is not from canter {kind}. Choose another --out."
        )
    with claiming.locked(path):
        yield Ledger(file, kind)
