"""An experiment's folder, and its record of what was asked for.

The same command may carry on in it. A different one must not take the old results for its own.
"""

import functools
import hashlib
import inspect
import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from canter.config.config import tagged
from canter.config.declaration import Tag
from canter.envs.source import Source
from canter.errors import CanterError
from canter.runs import locking
from canter.runs.record import FORMAT_VERSION
from canter.system.console import Warn
from canter.system.files import write_atomically

_FILE = "env_file_sha256"
_SUPERSEDED = "superseded"  # A file in a run that --force is to replace. It goes with that run.


def choose_folder(out: str | None, began_in: Path, source: Source, *words: str) -> Path:
    """`began_in` was the working directory before the environment's file was imported."""
    path = Path(out).expanduser() if out else _default_folder(source, *words)
    return path if Path.cwd() == began_in else began_in / path


def _default_folder(source: Source, *words: str) -> Path:
    """Always the same, so that the same command finds it again."""
    name = (
        _identity(source).replace(".py:", "-").removesuffix("-make")
        if source.files
        else source.name
    )
    return Path("runs", re.sub(r"[^\w-]+", "_", "-".join([name[:50], *words])))


def request(source: Source, settings: Mapping[str, Any], encoder: Any) -> dict[str, Any]:
    """As it reads back from JSON."""
    asked = {name: value for name, value in settings.items() if name not in tagged(Tag.INCIDENTAL)}
    asked |= {"env": _identity(source), "env_option": dict(source.options)}
    for name in asked.keys() & tagged(Tag.CODE):  # A file may move, as the environment's may.
        is_text = isinstance(asked[name], str)
        asked[name] = Path(asked[name]).name if is_text else _describe(asked[name])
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


class ExperimentRecord:
    def __init__(self, file: Path, kind: str) -> None:
        self._file, self._kind, self._has_warned = file, kind, False
        self.entries: dict[str, dict[str, Any]] = {}
        self.failures: dict[str, str] = {}  # The last line of each one's error.
        self._replaced: dict[str, dict[str, Any]] = {}  # The requests from before --force.
        self._had_other_defaults = False
        if file.exists():
            try:
                record = json.loads(file.read_bytes())
                is_newer = record["format_version"] > FORMAT_VERSION
                self._had_other_defaults = record["format_version"] == 1
                if not is_newer:
                    self.entries = _requests(record["asked"])
                    self._replaced = _requests(record.get("replaced", {}))
                    self.failures = {n: str(text) for n, text in record.get("failed", {}).items()}
            except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
                raise CanterError(
                    f"{file} is damaged. Restore it, or choose another --out."
                ) from None
            if is_newer:
                raise CanterError(f"{file} is from a newer Canter. Upgrade.")

    def earlier(self, name: str, asked: Mapping[str, Any]) -> Mapping[str, Any]:
        """What was asked of the run that is in the folder. `asked`, where that is not known."""
        return self._replaced[name] if self.is_superseded(name) else self.entries.get(name, asked)

    def check(
        self,
        name: str,
        earlier: Mapping[str, Any],
        asked: Mapping[str, Any],
        warn: Warn,
    ) -> None:
        """An edited environment may just have been mended, so that is no error."""
        for key in sorted((earlier.keys() | asked.keys()) - {_FILE}):
            if earlier.get(key, "not given") != asked.get(key, "not given"):
                raise CanterError(
                    f"{self._file.parent} has {name} with other settings: {key} was "
                    f"{earlier.get(key, 'not given')}, and is now {asked.get(key, 'not given')}. "
                    "Choose another --out, or start again with --force."
                )
        if self._had_other_defaults:
            self._had_other_defaults = False  # One warning is enough.
            warn(
                f"{self._file.parent} was begun by an earlier Canter. Its runs keep their "
                "settings, but new runs get the present defaults. To compare like with like, "
                "choose another --out."
            )
        if earlier.get(_FILE) != asked.get(_FILE) and not self._has_warned:
            self._has_warned = True
            warn(
                f"The environment's file has changed since {self._file.parent} was begun. What is "
                "finished there is kept; --force starts again."
            )

    def is_superseded(self, name: str) -> bool:
        """Whether its folder still has the run from before --force. That stays until the new one
        has saved, and must not pass for it meanwhile."""
        path = self._file.parent / name
        # Reading the run first brings it back, if its replacement was killed before it saved.
        return name in self._replaced and locking.is_run(path) and (path / _SUPERSEDED).exists()

    def is_replacing(self, name: str, asked: Mapping[str, Any]) -> bool:
        """Whether this is what an earlier --force asked for, and has yet to get."""
        anywhere = {_FILE: None}
        return self.is_superseded(name) and self.entries[name] | anywhere == {**asked, **anywhere}

    def record(self, asked: Mapping[str, dict[str, Any]], replacing: Collection[str] = ()) -> None:
        """`replacing` are those of `asked` whose folders have runs that are to be replaced."""
        others = {n: own for n, own in self._replaced.items() if n not in asked}
        replaced = {name: dict(self.earlier(name, {})) for name in replacing}
        for name in replacing:
            write_atomically(self._file.parent / name / _SUPERSEDED, b"")
        spared = [name for name in asked if name not in replaced and self.is_superseded(name)]
        self._replaced = others | replaced
        self.entries |= asked
        self.failures = {name: text for name, text in self.failures.items() if name not in asked}
        self._save()
        for name in spared:
            with suppress(OSError):  # It means nothing now.
                (self._file.parent / name / _SUPERSEDED).unlink()

    def record_failures(self, causes: Mapping[str, str]) -> None:
        for name, cause in causes.items():
            self.failures[name] = cause.strip().rpartition("\n")[2]
        with suppress(CanterError):  # On a full disk, the runs' own errors say so.
            self._save()

    def _save(self) -> None:
        record = {
            "format": f"canter-{self._kind}",
            "format_version": FORMAT_VERSION,
            "asked": self.entries,
            "replaced": self._replaced,
            "failed": self.failures,
        }
        write_atomically(self._file, json.dumps(record, indent=1).encode())


def _requests(by_name: Any) -> dict[str, dict[str, Any]]:
    if any(Path(name).name != name or name == ".." for name in by_name):
        raise ValueError("A run's name is that of one folder.")
    return {name: dict(asked) for name, asked in by_name.items()}


@contextmanager
def claimed(path: Path, kind: str) -> Iterator[ExperimentRecord]:
    file = path / f"{kind}.json"
    if not file.exists() and not locking.is_empty(path):
        raise CanterError(
            f"{path} already exists and is not from canter {kind}. Choose another --out."
        )
    with locking.locked(path):
        yield ExperimentRecord(file, kind)
