"""metrics.csv, episodes.csv and the TensorBoard events."""

import csv
import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from canter.errors import CanterError
from canter.runs.events import opening_record, summary_record
from canter.runs.files import writing
from canter.runs.folder import RunFolder

EPISODE_COLUMNS = ("step", "policy", "seconds", "return", "length", "success")
_TAG_GROUPS = {"mean": "episodes", "success": "episodes", "episodes": "episodes", "eval": "eval"}


class RunLog:
    """Rows reach the disk as they are written, so a run can be plotted while it trains.

    A checkpoint notes how long each file is. Opening them with those `lengths` cuts off what came
    later, so a resumed run repeats no row.
    """

    def __init__(
        self, folder: RunFolder, columns: Iterable[str], lengths: Mapping[str, int] | None = None
    ) -> None:
        self._folder, self._columns = folder, list(columns)
        paths = {
            "metrics": folder.metrics_file,
            "episodes": folder.episodes_file,
            "events": folder.tensorboard_folder / "events.out.tfevents.canter",
        }
        with writing(folder.path):
            folder.tensorboard_folder.mkdir(exist_ok=True)
            self._files = {name: path.open("ab") for name, path in paths.items()}
            wanted = {name: (lengths or {}).get(name, 0) for name in paths}
            self.cut_short = [paths[n].name for n in paths if self._files[n].tell() < wanted[n]]
            for name, file in self._files.items():
                file.seek(file.truncate(min(file.tell(), wanted[name])))
        if not self._files["episodes"].tell():
            self._write_rows("episodes", [EPISODE_COLUMNS])
        if self._files["metrics"].tell():  # A later version may have more to report.
            with folder.metrics_file.open(encoding="utf-8-sig", errors="replace") as table:
                self._columns = table.readline().strip().split(",")[2:]
        else:
            self._write_rows("metrics", [["step", "policy", *self._columns]])
        if not self._files["events"].tell():
            self._write("events", opening_record())
        self.flush()

    def write_episodes(self, policy: str, *columns: Iterable[Any]) -> None:
        """Takes each column but the policy's."""
        rows = zip(*columns, strict=True)
        self._write_rows("episodes", ((step, as_text(policy), *rest) for step, *rest in rows))

    def write_metrics(self, step: int, policy: str, values: Mapping[str, float]) -> None:
        """NaN stands for a value that this row lacks."""
        cells = (values.get(name, math.nan) for name in self._columns)
        self._write_rows("metrics", [[step, as_text(policy), *cells]])
        self.write_summary(step, {self._tag(policy, name): each for name, each in values.items()})

    def write_summary(self, step: int, scalars: Mapping[str, float], more: bytes = b"") -> None:
        """For TensorBoard alone, by tag. `more` is one of its Summary messages, encoded."""
        known = {tag: value for tag, value in scalars.items() if not math.isnan(value)}
        self._write("events", summary_record(step, known, more))
        self.flush()

    def flush(self) -> None:
        with writing(self._folder.path):
            for file in self._files.values():
                file.flush()

    def sync(self) -> dict[str, int]:
        """Put all on the disk, and return the files' lengths."""
        self.flush()
        with writing(self._folder.path):
            for file in self._files.values():
                os.fsync(file.fileno())
        return {name: file.tell() for name, file in self._files.items()}

    def close(self) -> None:
        for file in self._files.values():
            with suppress(OSError):  # A full disk has been reported by now.
                file.close()

    def _tag(self, policy: str, name: str) -> str:
        group = "time" if "second" in name else _TAG_GROUPS.get(name.split("_")[0], "learning")
        is_one_of_several = len(self._folder.policy_names) > 1
        return f"{policy}/{group}/{name}" if is_one_of_several else f"{group}/{name}"

    def _write_rows(self, file: str, rows: Iterable[Iterable[Any]]) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(map(_cell, row) for row in rows)
        self._write(file, text.getvalue().encode())

    def _write(self, file: str, content: bytes) -> None:
        with writing(self._folder.path):
            self._files[file].write(content)


def as_text(name: str) -> str:
    """A leading apostrophe keeps a spreadsheet from taking a name for a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r", "'")) else name


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.9g}"
    return value


def read_rows(path: Path, policy: str, *columns: str) -> Iterator[tuple[float, ...]]:
    """One policy's rows that have all of these columns filled in."""
    name = as_text(policy)
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            for row in csv.DictReader(file):
                # The last line of a run in progress may be cut short, which leaves None in it.
                whole = None not in row.values()
                if whole and row["policy"] == name and all(map(row.get, columns)):
                    yield tuple(float(row[column]) for column in columns)
    except (OSError, ValueError, KeyError, csv.Error) as error:
        raise CanterError(f"Cannot read {path} ({error!r}). Restore it from a copy.") from None
