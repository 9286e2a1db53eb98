"""An experiment's folder, and its record of what was asked for.

The same command may carry on in it. A different one must not take the old results for its own.
"""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from canter.envs.source import Source
from canter.errors import CanterError
from canter.experiments.fingerprints import SUFFIX, changed
from canter.experiments.run_requests import difference, env_identity, has_other_opponent
from canter.runs import locking
from canter.runs.migrations import drop_removed_settings
from canter.runs.record import FORMAT_VERSION
from canter.runs.replacement import SUPERSEDED
from canter.system.console import Warn
from canter.system.files import write_atomically, writing


def choose_folder(out: str | None, began_in: Path, source: Source, *words: str) -> Path:
    """`began_in` was the working directory before the environment's file was imported."""
    path = Path(out).expanduser() if out else _default_folder(source, *words)
    return path if Path.cwd() == began_in else began_in / path


def _default_folder(source: Source, *words: str) -> Path:
    """Always the same, so that the same command finds it again."""
    name = source.name
    if source.files:
        name = env_identity(source).replace(".py:", "-").removesuffix("-make")
    return Path("runs", re.sub(r"[^\w-]+", "_", "-".join([name[:50], *words])))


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
                self._had_other_defaults = record["format_version"] < FORMAT_VERSION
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
        if key := difference(earlier, asked):
            raise CanterError(
                f"{self._file.parent} has {name} with other settings: {key} was "
                f"{earlier.get(key, 'not given')}, and is now {asked.get(key, 'not given')}. "
                "Choose another --out, or start again with --force."
            )
        if has_other_opponent(earlier, asked):
            raise CanterError(
                f"{self._file.parent} has {name} against another opponent: the policy in "
                f"{asked['opponent']} is not the one that it played. Choose another --out, or "
                "start again with --force."
            )
        if self._had_other_defaults:
            self._had_other_defaults = False  # One warning is enough.
            warn(
                f"{self._file.parent} was begun by an earlier Canter. Its runs keep their "
                "settings, but new runs get the present defaults. To compare like with like, "
                "choose another --out."
            )
        if (edited := changed(earlier, asked)) and not self._has_warned:
            self._has_warned = True
            what = edited[0].removesuffix(SUFFIX).replace("env_file", "environment's file")
            warn(
                f"The {what} has changed since {self._file.parent} was begun. What is finished "
                "there is kept, but scores from before and after the change are never averaged; "
                "--force starts again."
            )

    def is_superseded(self, name: str) -> bool:
        """Whether its folder still has the run from before --force. That stays until the new one
        has saved, and must not pass for it meanwhile."""
        path = self._file.parent / name
        # Reading the run first brings it back, if its replacement was killed before it saved.
        return name in self._replaced and locking.is_run(path) and (path / SUPERSEDED).exists()

    def is_replacing(self, name: str, asked: Mapping[str, Any]) -> bool:
        """Whether this is what an earlier --force asked for, and has yet to get."""
        return self.is_superseded(name) and not difference(self.entries.get(name, {}), asked)

    def record(self, asked: Mapping[str, dict[str, Any]], replacing: Collection[str] = ()) -> None:
        """`replacing` are those of `asked` whose folders have runs that are to be replaced."""
        others = {n: own for n, own in self._replaced.items() if n not in asked}
        replaced = {name: dict(self.earlier(name, {})) for name in replacing}
        for name in replacing:
            write_atomically(self._file.parent / name / SUPERSEDED, b"")
        spared = [name for name in asked if name not in replaced and self.is_superseded(name)]
        self._replaced = others | replaced
        self.entries |= asked
        self.failures = {name: text for name, text in self.failures.items() if name not in asked}
        self._save()
        for name in spared:
            with suppress(OSError):  # It means nothing now.
                (self._file.parent / name / SUPERSEDED).unlink()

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
    if any(Path(name).name != name or name in ("", "..") or "\0" in name for name in by_name):
        raise ValueError("A run's name is that of one folder.")
    for name, asked in by_name.items():
        os.fsencode(name)
        kinds = {"steps": int | None, "env": str | None, "algo": str, "space": dict}
        if not all(isinstance(asked[key], kinds[key]) for key in kinds.keys() & asked.keys()):
            raise ValueError("A request has settings of the types that Canter writes.")
        drop_removed_settings(asked)
    return {name: dict(asked) for name, asked in by_name.items()}


@contextmanager
def claimed(path: Path, kind: str) -> Iterator[Path]:
    """Lock the folder, and yield the file of its record."""
    file = path / f"{kind}.json"
    with writing(path):
        is_foreign = not file.exists() and not locking.is_empty(path)
    if is_foreign:
        raise CanterError(
            f"{path} already exists and is not from canter {kind}. Choose another --out."
        )
    with locking.locked(path):
        yield file
