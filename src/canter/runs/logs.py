"""metrics.csv, episodes.csv and the TensorBoard events."""

import math
import os
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from canter.errors import CanterError
from canter.runs import repair
from canter.runs.folder import RunFolder
from canter.runs.tensorboard import opening_record, summary_record, whole_records
from canter.system.files import RefusedError, patiently, write_atomically, writing
from canter.system.links import is_shared, leads_out

EPISODE_COLUMNS = ("step", "policy", "seconds", "return", "length", "success")
LARGEST = 1e150  # Beyond this a square overflows, and so does the arithmetic of a chart.
CUT_COLUMN = "eval_cut_episodes"  # It appears once an evaluation has had such an episode.
_TAG_GROUPS = {"mean": "episodes", "success": "episodes", "episodes": "episodes", "eval": "eval"}
_TAG_GROUPS |= dict.fromkeys(("rating", "win", "draw", "loss"), "games")


class RunLog:
    """Rows reach the disk as they are written, so a run can be plotted while it trains.

    A checkpoint stores each file's length and checksum. Opening the logs with those `lengths` cuts
    off later rows, so a resumed run repeats none. A file that was edited since keeps its readable
    rows, up to its step in `last_steps`. `problems` lists the repairs, as warnings for the user.
    """

    def __init__(
        self,
        folder: RunFolder,
        columns: Iterable[str],
        lengths: Mapping[str, int] | None = None,
        last_steps: Mapping[str, int] | None = None,
    ) -> None:
        self._folder, self._lengths, self._last_steps = folder, lengths or {}, last_steps or {}
        self._headers = {"metrics": ["step", "policy", *columns], "episodes": [*EPISODE_COLUMNS]}
        self._files: dict[str, IO[bytes]] = {}
        self._checksums: dict[str, int] = {}
        self.problems: list[str] = []
        events = folder.tensorboard_folder
        with writing(events):
            if leads_out(events, folder.path):
                self.problems.append(f"{events} was a link, and is now an ordinary folder.")
                events.unlink()
            elif os.path.lexists(events) and not events.is_dir():
                self.problems.append(
                    f"{events} was not a folder, and has been moved to {repair.keep_aside(events)}."
                )
            events.mkdir(exist_ok=True)
        paths = {
            "metrics": folder.metrics_file,
            "episodes": folder.episodes_file,
            "events": events / "events.out.tfevents.canter",
        }
        try:
            for name, path in paths.items():
                with writing(path):
                    self._open(name, path)
            self.flush()
        except BaseException:
            self.close()
            raise

    def write_episodes(self, policy: str, *columns: Iterable[Any]) -> None:
        """`columns` are EPISODE_COLUMNS in order, without "policy"."""
        rows = zip(*columns, strict=True)
        self._write_rows("episodes", ((step, as_text(policy), *rest) for step, *rest in rows))

    def write_metrics(self, step: int, policy: str, values: Mapping[str, float]) -> None:
        """A value that is missing or NaN gives an empty cell."""
        header = self._headers["metrics"]
        if new := [name for name in values if name not in header and _may_come_late(name)]:
            self._add_columns(new)
        cells = (values.get(name, math.nan) for name in self._headers["metrics"][2:])
        self._write_rows("metrics", [[step, as_text(policy), *cells]])
        self.write_summary(step, {self.tag(policy, key): value for key, value in values.items()})

    def write_summary(self, step: int, scalars: Mapping[str, float], more: bytes = b"") -> None:
        """Write to TensorBoard only. `scalars` are by tag, and `more` is an encoded Summary."""
        known = {tag: value for tag, value in scalars.items() if not math.isnan(value)}
        self._write("events", summary_record(step, known, more))
        self.flush()

    def flush(self) -> None:
        with writing(self._folder.path):
            for file in self._files.values():
                file.flush()

    def sync(self) -> dict[str, int]:
        """Force the logs onto the disk, and return their lengths and checksums."""
        self.flush()
        with writing(self._folder.path):
            for file in self._files.values():
                os.fsync(file.fileno())
        lengths = {name: file.tell() for name, file in self._files.items()}
        return lengths | {f"{name}_crc32": value for name, value in self._checksums.items()}

    def close(self) -> None:
        for file in self._files.values():
            with suppress(OSError):  # A full disk has been reported by now.
                file.close()

    def _add_columns(self, names: list[str]) -> None:
        """Write metrics.csv anew, with more columns at its end. See `_as_at_checkpoint`."""
        path, header = self._folder.metrics_file, self._headers["metrics"]
        self._files["metrics"].close()
        with writing(path):
            try:
                _, rows = repair.readable_rows(patiently(path.read_bytes), math.inf)
                content = repair.in_columns(header, rows, [*header, *names])
                write_atomically(path, content)
                self._headers["metrics"] = [*header, *names]
                self._checksums["metrics"] = zlib.crc32(content)
            except RefusedError:  # Another program has the file open. The next row tries again.
                pass
            self._files["metrics"] = patiently(lambda: path.open("ab"))

    def _as_at_checkpoint(self, content: bytes) -> bytes:
        """metrics.csv without any columns that were added after the checkpoint."""
        length, checksum = self._lengths.get("metrics", 0), self._lengths.get("metrics_crc32")
        if zlib.crc32(content[:length]) == checksum:
            return content
        header, rows = repair.readable_rows(content, math.inf)
        for width in (width for width, name in enumerate(header) if _may_come_late(name)):
            narrower = repair.in_columns(header, rows, header[:width])
            if checksum in (None, zlib.crc32(narrower[:length])):  # Format 1 has no checksums.
                return narrower
        return content

    def _open(self, name: str, path: Path) -> None:
        if path.exists() and not (path.is_file() or path.is_symlink()):
            self.problems.append(f"{path} was not a file, and is now {repair.keep_aside(path)}.")
        has_rows = self._lengths.get(name) and path.is_file()
        content = patiently(path.read_bytes) if has_rows else b""
        kept = self._kept(
            name, path, self._as_at_checkpoint(content) if name == "metrics" else content
        )
        if is_shared(path) or (kept and not (path.exists() and content.startswith(kept))):
            write_atomically(path, kept)  # This replaces a link, and leaves its target alone.
        self._files[name] = file = patiently(lambda: path.open("ab"))
        file.seek(file.truncate(len(kept)))
        self._checksums[name] = zlib.crc32(kept)
        if not kept:
            is_table = name in self._headers
            self._write(
                name, repair.encode([self._headers[name]]) if is_table else opening_record()
            )
        elif name == "metrics":  # Keep the file's columns, even if this Canter has more.
            self._headers[name] = next(repair.parse([kept.partition(b"\n")[0].decode() + "\n"]))

    def _kept(self, name: str, path: Path, content: bytes) -> bytes:
        length = self._lengths.get(name, 0)
        saved = content[:length]
        if not length or zlib.crc32(saved) == self._lengths.get(f"{name}_crc32"):
            return saved
        if name == "events":
            kept = whole_records(saved)
            if len(kept) < length:
                self.problems.append(f"{path} is cut short or damaged, so some events are missing.")
            return kept
        header, rows = repair.readable_rows(content, self._last_steps.get(name, 0))
        readable = repair.encode([header, *rows]) if header else b""
        has_our_header = header[:2] == ["step", "policy"] and (
            name == "metrics" or header == self._headers[name]
        )
        if has_our_header and readable == saved and len(saved) == length:  # Format 1: no checksums.
            return saved
        columns = dict.fromkeys([*self._headers[name], *filter(_may_come_late, header)])
        kept = repair.in_columns(header, rows, list(columns))
        if (
            content.startswith(readable)
            and b"\n" not in content[len(readable) :]
            and (has_our_header or not header)
        ):
            self.problems.append(f"{path} is shorter than at the checkpoint, so rows are missing.")
        elif path.is_symlink():
            self.problems.append(f"{path} was a link to another file, which is left as it is.")
        else:
            self.problems.append(
                f"{path} has been changed, and goes on from the {len(rows):,} rows that could be "
                f"read. The changed file is now {repair.keep_aside(path).name}."
            )
        return kept

    def tag(self, policy: str, name: str) -> str:
        """A column's name in TensorBoard and in trackers."""
        group = "time" if "second" in name else _TAG_GROUPS.get(name.split("_")[0], "learning")
        tag = name if is_info(name) else f"{group}/{name}"
        return f"{policy}/{tag}" if len(self._folder.policy_names) > 1 else tag

    def _write_rows(self, file: str, rows: Iterable[Iterable[Any]]) -> None:
        self._write(file, repair.encode(map(_cell, row) for row in rows))

    def _write(self, file: str, content: bytes) -> None:
        with writing(self._folder.path):
            self._files[file].write(content)
        self._checksums[file] = zlib.crc32(content, self._checksums[file])


def is_info(column: str) -> bool:
    """Whether a column of metrics.csv holds one of the environment's own numbers."""
    return column.startswith(("info/", "eval_info/"))


def _may_come_late(column: str) -> bool:
    """Whether metrics.csv gets this column only once there is a value for it."""
    return is_info(column) or column == CUT_COLUMN


def as_text(name: str) -> str:
    """Escape a name such as "=A1" with an apostrophe, or a spreadsheet would run it."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r", "'")) else name


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.9g}"
    return value


def _unreadable(path: Path, error: OSError) -> CanterError:
    return CanterError(f"Cannot read {path}: {error.strerror}. Restore it from a copy.")


def read_rows(path: Path, policy: str, *columns: str) -> Iterator[tuple[float, ...]]:
    """Yield these columns of one policy's rows, skipping rows where any of them is empty."""
    name, unreadable = as_text(policy), 0
    try:
        with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            rows = repair.parse(file)
            header = next(rows, ["policy"])
            if "policy" not in header:
                raise CanterError(
                    f"{path} does not begin with the names of its columns, with commas between "
                    "them. Restore it from a copy, or save it again in that form."
                )
            if not set(columns) <= set(header):
                return
            name_at, indices = header.index("policy"), [header.index(column) for column in columns]
            for row in rows:
                if len(row) != len(header):
                    unreadable += 1
                elif row[name_at] == name and all(cells := [row[index] for index in indices]):
                    try:
                        yield tuple(map(float, cells))
                    except ValueError:
                        unreadable += 1
    except OSError as error:
        raise _unreadable(path, error) from None
    if unreadable:
        warnings.warn(f"{path} has rows that cannot be read. They are left out.", stacklevel=1)


def read_points(path: Path, policy: str, x: str, y: str) -> np.ndarray:
    """Return the points [rows, 2] that can be drawn, by x: a spreadsheet may have sorted them."""
    pair: Any = np.dtype((float, 2))
    points = np.fromiter(read_rows(path, policy, x, y), pair)
    points = points[(np.abs(points) < LARGEST).all(axis=1)]
    return points[np.argsort(points[:, 0], kind="stable")]


def read_table(path: Path) -> dict[str, np.ndarray]:
    """A whole log, by column. "policy" holds text, "step" whole numbers, and an empty cell NaN."""
    try:
        header, rows = repair.readable_rows(path.read_bytes(), math.inf)
    except OSError as error:
        raise _unreadable(path, error) from None
    rows = [row for row in rows if abs(float(row[header.index("step")])) < 2**63]
    table = {}
    for at, name in enumerate(header):
        if name == "policy":
            table[name] = np.array([row[at].removeprefix("'") for row in rows], str)
        else:
            values = np.array([float(row[at] or math.nan) for row in rows])
            table[name] = values.astype(np.int64) if name == "step" else values
    return table
