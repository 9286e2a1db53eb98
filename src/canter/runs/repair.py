"""Brings a log back to where a checkpoint left it, whatever has been done to it since."""

import csv
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from canter.system.files import move

Row = list[str]


def encode(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def parse(lines: Iterable[str]) -> Iterator[Row]:
    """Yield CSV rows, except an unfinished last line. An invalid line gives the row ["?"]."""
    reader = csv.reader(line for line in lines if line.endswith(("\n", "\r")))
    while True:
        try:
            yield from filter(any, reader)
            return
        except csv.Error:
            yield ["?"]


def readable_rows(content: bytes, last_step: float) -> tuple[Row, list[Row]]:
    """Return the header, and the readable rows up to `last_step`."""
    rows = parse(io.StringIO(content.decode("utf-8-sig", errors="replace"), newline=""))
    header = next(rows, [])
    if not {"step", "policy"} <= set(header):
        return [], []
    step, policy = header.index("step"), header.index("policy")

    def is_readable(row: Row) -> bool:
        try:
            for cell in filter(None, row[:policy] + row[policy + 1 :]):
                float(cell)
            return len(row) == len(header) and float(row[step]) <= last_step
        except (ValueError, IndexError):
            return False

    return header, list(filter(is_readable, rows))


def in_columns(header: Row, rows: list[Row], columns: Sequence[str]) -> bytes:
    named = (dict(zip(header, row, strict=True)) for row in rows)
    return encode([columns, *([row.get(column, "") for column in columns] for row in named)])


def keep_aside(path: Path) -> Path:
    """Rename an edited log to NAME-old-N and return that path. It may hold someone's work."""
    names = (f"{path.stem}-old-{number}{path.suffix}" for number in itertools.count(1))
    kept = next(path.with_name(name) for name in names if not os.path.lexists(path.with_name(name)))
    move(path, kept)
    return kept
