"""metrics.csv, episodes.csv and the TensorBoard events."""

import csv
import math
import socket
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from canter.errors import CanterError
from canter.runs.folder import RunFolder

EPISODE_COLUMNS = ("step", "policy", "seconds", "return", "length", "success")
_TAG_GROUPS = {"mean": "episodes", "success": "episodes", "episodes": "episodes", "eval": "eval"}


class RunLog:
    """Rows reach the disk as they are written, so a run can be plotted while it trains."""

    def __init__(self, folder: RunFolder) -> None:
        # The lowest level of tensorboardX: its SummaryWriter starts a thread and a process queue.
        from tensorboardX.record_writer import RecordWriter

        self._several = len(folder.policy_names) > 1
        self._metrics_file = folder.metrics_file.open("w", newline="", encoding="utf-8")
        self._episodes_file = folder.episodes_file.open("w", newline="", encoding="utf-8")
        self._metrics: csv.DictWriter[str] | None = None
        self._episodes = csv.writer(self._episodes_file)
        self._episodes.writerow(EPISODE_COLUMNS)
        folder.tensorboard_folder.mkdir(exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}"
        self._events = RecordWriter(str((folder.tensorboard_folder / name).resolve()))
        self._write_event(file_version="brain.Event:2")

    def write_episodes(self, rows: Iterable[Iterable[Any]]) -> None:
        self._episodes.writerows(map(_cell, row) for row in rows)

    def write_metrics(self, step: int, policy: str, values: Mapping[str, float]) -> None:
        """Every row has the same names. NaN stands for a value that this row lacks."""
        row = {"step": step, "policy": policy, **values}
        if self._metrics is None:
            self._metrics = csv.DictWriter(self._metrics_file, list(row))
            self._metrics.writeheader()
        self._metrics.writerow({name: _cell(value) for name, value in row.items()})
        scalars = [
            {"tag": self._tag(policy, name), "simple_value": value}
            for name, value in values.items()
            if not math.isnan(value)
        ]
        self._write_event(step=step, summary={"value": scalars})
        for file in (self._episodes_file, self._metrics_file, self._events):
            file.flush()

    def close(self) -> None:
        for file in (self._episodes_file, self._metrics_file, self._events):
            file.close()

    def _tag(self, policy: str, name: str) -> str:
        group = "time" if "second" in name else _TAG_GROUPS.get(name.split("_")[0], "learning")
        return f"{policy}/{group}/{name}" if self._several else f"{group}/{name}"

    def _write_event(self, **fields: Any) -> None:
        from tensorboardX.proto import event_pb2

        event = event_pb2.Event(wall_time=time.time(), **fields)
        self._events.write(event.SerializeToString())


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.9g}"
    return value


def read_rows(path: Path, policy: str, *columns: str) -> Iterator[tuple[float, ...]]:
    """One policy's rows that have all of these columns filled in."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            for row in csv.DictReader(file):
                # The last line of a run in progress may be cut short, which leaves None in it.
                whole = None not in row.values()
                if whole and row["policy"] == policy and all(row[name] for name in columns):
                    yield tuple(float(row[name]) for name in columns)
    except (OSError, ValueError, KeyError, csv.Error) as error:
        raise CanterError(f"Cannot read {path} ({error!r}). Restore it from a copy.") from None
