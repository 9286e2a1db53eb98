"""What the player writes down: a log for people and a report for tests.

The report has one JSON object a line, each with `event` and `pid`, so players can share a file.

| `event`     | Other keys                                                                      |
|-------------|---------------------------------------------------------------------------------|
| `start`     | `argv`                                                                          |
| `handshake` | `seed`, `num_areas`, `communication_version`, `package_version`                 |
| `engine`    | `setting`, `value`                                                              |
| `parameter` | `name`, `kind`, and `value` or a sampler's `seed` and `arguments`               |
| `reset`     | `exchanges` so far                                                              |
| `episode`   | `behavior`, `team`, `id`, `return`, `group_return`, `decisions`, `interrupted`, |
|             | and the environment `parameters` that the game read for it                      |
| `stat`      | `name`, `value`, `aggregation`                                                  |
| `fault`     | `name`                                                                          |
| `quit`      | `reason`, `status`, `exchanges`                                                 |
"""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TextIO


class Journal:
    """Both files are optional, and each line is flushed, since a player may be killed."""

    def __init__(self, log_path: Path | None, report_path: Path | None) -> None:
        self._log = _open(log_path, "w")
        self._report = _open(report_path, "a")
        self._turn: Any = nullcontext()
        if report_path and sys.platform == "win32":  # There, two appends may land on one place.
            from filelock import FileLock

            self._turn = FileLock(f"{report_path}.lock")

    def log(self, line: str) -> None:
        if self._log:
            self._log.write(line + "\n")

    def report(self, event: str, **details: Any) -> None:
        if self._report:
            line = json.dumps({"event": event, "pid": os.getpid(), **details})
            with self._turn:
                self._report.write(line + "\n")


def _open(path: Path | None, mode: str) -> TextIO | None:
    if path is None:
        return None
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open(mode, buffering=1, encoding="utf-8")
