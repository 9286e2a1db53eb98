"""An experiment's folder, and its record of what was asked for.

The same command may carry on in it. A different one must not take the old results for its own.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from canter.envs.source import Source
from canter.errors import CanterError
from canter.runs import claiming
from canter.runs.files import write_atomically
from canter.runs.folder import FORMAT_VERSION

# These change no result.
_FREE = ("out", "force", "quiet", "ray", "checkpoint_every", "env_timeout")


def default_folder(source: Source, *words: str) -> Path:
    """Always the same, so that the same command finds it again."""
    return Path("runs", re.sub(r"[^\w-]+", "_", "-".join([source.name[:50], *words])))


def request(source: Source, settings: Mapping[str, Any]) -> dict[str, Any]:
    """As it reads back from JSON. The environment goes by its name, so that it may move."""
    asked = {name: value for name, value in settings.items() if name not in _FREE}
    asked |= {"env": source.name, "env_option": dict(source.options)}
    return json.loads(json.dumps(asked, default=lambda value: type(value).__name__))


class Ledger:
    def __init__(self, file: Path, kind: str) -> None:
        self._file, self._kind = file, kind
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

    def check(self, name: str, asked: Mapping[str, Any]) -> None:
        earlier = self.entries.get(name, asked)
        for key in sorted(earlier.keys() | asked.keys()):
            if earlier.get(key, "not given") != asked.get(key, "not given"):
                raise CanterError(
                    f"{self._file.parent} has {name} with other settings: {key} was "
                    f"{earlier.get(key, 'not given')}, and is now {asked.get(key, 'not given')}. "
                    "Choose another --out, or start again with --force."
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
