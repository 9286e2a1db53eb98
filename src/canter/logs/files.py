"""Finds the wanted columns in a CSV, Excel or Parquet file, or in a DataFrame."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset

from canter.demonstrations.memory import MOST_BYTES
from canter.errors import CanterError, suggest
from canter.policy.columns import folded

_ROWS_ABOVE, _CHARACTERS_ABOVE = 100, 2**20  # In which the header is looked for.
# Those that spreadsheets save in, in the West. A table has too few words to tell one code page from
# another: given cp1250 too, the library reads a Spanish "mañana" as "mańana".
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_READ_AS_WESTERN = (
    "The file is not in UTF-8, so its accents are read as Western European. If they come out "
    "wrong, save it as CSV in UTF-8."
)
_EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class Table(NamedTuple):
    # By the names as the user gave them. The index has the rows' numbers, as a spreadsheet shows
    # them, or else from 0.
    columns: dict[str, pd.Series]
    others: dict[str, pd.Series]  # The rest, by the names in the header.
    delimiter: str | None = None
    notes: Sequence[str] = ()


class _Header(NamedTuple):
    """A row that may be the header."""

    cells: list[Any]
    place: int
    matches: int  # How many of the wanted names it has.

    @property
    def score(self) -> tuple[int, int]:
        """Of rows with as many matches, the fullest is the likeliest, since a title is short."""
        return self.matches, sum(cell != "" for cell in self.cells)


def read_columns(source: Any, names: Sequence[str], sheet: str | None) -> Table:
    is_excel = isinstance(source, Path) and source.suffix.lower() in _EXCEL
    if sheet is not None and not is_excel:
        raise CanterError("sheet is for an Excel file. Leave it out.")
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, names)
    if not isinstance(source, Path):
        raise CanterError(
            f"Give the path of the logs or a pandas DataFrame, not {type(source).__name__}."
        )
    try:
        if source.is_file() and (size := source.stat().st_size) > MOST_BYTES / 2:
            raise CanterError(
                f"It has {size / 1e9:.1f} GB, and the limit is {MOST_BYTES / 2e9:g} GB. Use fewer "
                "rows."
            )
        if is_excel:
            return _from_excel(source, names, sheet)
        if source.is_dir():
            return _from_frame(_partitions_in_order(source), names)
        if source.suffix.lower() in (".parquet", ".pq"):
            return _from_frame(pd.read_parquet(source), names)
        return _from_csv(source.read_bytes(), names)
    except (CanterError, MemoryError):
        raise
    except OSError as error:
        raise CanterError(f"It cannot be read: {error.strerror or error}.") from None
    except Exception as error:  # Each reader has errors of its own.
        raise CanterError(
            f"It is damaged, or is not what its ending says ({error}). Save it again."
        ) from None


def _partitions_in_order(folder: Path) -> pd.DataFrame:
    """With day=2 before day=10."""
    dataset = pyarrow.dataset.dataset(folder, format="parquet", partitioning="hive")
    parts = sorted(
        dataset.get_fragments(),
        key=lambda own: re.sub(r"\d+", lambda it: it[0].zfill(20), own.path),
    )
    # The dataset's own types are those of its first file, to which the others would be cast.
    schemas = [dataset.schema, *(own.physical_schema for own in parts)]
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowTypeError as error:
        raise CanterError(f"Its files disagree ({error}). Save them with the same types.") from None
    return pa.concat_tables(own.to_table(schema=schema) for own in parts).to_pandas()


def _from_frame(frame: pd.DataFrame, names: Sequence[str]) -> Table:
    if frame.index.name is None and frame.index.dtype.kind == "M":
        frame = frame.rename_axis("index")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    return Table(*_picked(frame, list(frame.columns), names))


def _from_excel(path: Path, names: Sequence[str], sheet: str | None) -> Table:
    sheets = pd.read_excel(
        os.fspath(path), None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    chosen = [name for name in sheets if sheet is None or folded(name) == folded(sheet)]
    if not chosen:
        raise CanterError(f"It has no sheet {sheet}, but only {', '.join(sheets)}.")
    found = {
        name: _header_among(sheets[name].head(_ROWS_ABOVE).to_numpy().tolist(), names)
        for name in chosen
    }
    if len(whole := [name for name in chosen if found[name].matches == len(names)]) > 1:
        raise CanterError(
            f"The sheets {', '.join(whole)} all have these columns. Name one with --sheet."
        )
    best = max(found, key=lambda name: found[name].score)
    header, frame = found[best].cells, sheets[best].iloc[found[best].place + 1 :]
    return Table(*_picked(frame.set_axis(frame.index + 1), header, names))


def _from_csv(content: bytes, names: Sequence[str]) -> Table:
    # The library judges samples by how much they look like prose, which a column of "Ü" does not.
    # With one empty sample, it takes the first encoding in which the whole file is valid.
    decoded = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS
    ).best()
    if decoded is None or "\0" in (text := str(decoded))[:_CHARACTERS_ABOVE]:
        raise CanterError(
            "It is no text that Canter can read. Save it as CSV in UTF-8, or as Excel."
        )
    notes = [_READ_AS_WESTERN] if decoded.encoding == "cp1252" else []
    top = {own: list(islice(_records(text, own), _ROWS_ABOVE + 1)) for own in ",;\t|"}
    found = {own: _header_among([cells for cells, _ in rows], names) for own, rows in top.items()}
    delimiter = max(found, key=lambda own: found[own].score)
    place, header, rows = found[delimiter].place, found[delimiter].cells, top[delimiter]
    try:
        _places_of(header, names)
    except CanterError as error:  # A misread accent may be why a name is not found.
        raise CanterError(" ".join([str(error), *notes])) from None
    # Some programs end each row of values with a delimiter, or only the header.
    first = next((cells for cells, _ in rows[place + 1 :] if "".join(cells).strip()), header)
    shorter = min(len(first), len(header))
    width = len(header) if "".join([*first[shorter:], *header[shorter:]]).strip() else len(first)
    blank, ragged = list[int](), list[Any]()

    def on_ragged(row: Any) -> str:
        is_blank = not row.text.replace(delimiter, "").strip()
        (blank if is_blank else ragged).append(row.number if is_blank else row)
        return "skip"

    labels, body = list(map(str, range(width))), text[rows[place][1] :].encode()
    del text, decoded
    if not body.strip():
        raise CanterError("It has a header, and no rows below it.")
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(use_threads=False, column_names=labels),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string())),
    )
    if ragged:
        row = ragged[0]
        raise CanterError(
            f"Row {place + 1 + row.number:,} has {row.actual_columns} cells, and the header has "
            f"{width}. Complete or delete that row."
            + " If its numbers have decimal commas, save the file with semicolons between cells."
            * (delimiter == "," and row.actual_columns > width)
        )
    numbers = np.delete(np.arange(len(table) + len(blank)), np.array(blank, int) - 1) + place + 2
    frame = table.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow")).set_axis(numbers)
    if body.count(b"\n") > len(numbers) + len(blank):
        _refuse_open_quotes(frame, delimiter)
    return Table(*_picked(frame, header[:width], names), delimiter, notes)


def _refuse_open_quotes(frame: pd.DataFrame, delimiter: str) -> None:
    """A comment may have several lines. But a quote that nobody closed swallows whole rows."""
    cell = f"[^\n{delimiter}]*"
    row = f"\n(?:{cell}[{delimiter}]){{{min(frame.shape[1] - 1, 500)}}}"
    for _, cells in frame.items():
        if (has_rows := cells.str.contains(row)).any():
            raise CanterError(
                f"A cell in row {has_rows.idxmax():,} opens a quotation mark, and so takes in the "
                "rows below it. Delete that mark."
            )


def _records(text: str, delimiter: str) -> Iterator[tuple[list[str], int]]:
    """The cells of the first rows, each with the place where that row ends."""
    stream = io.StringIO(text[:_CHARACTERS_ABOVE], newline="")
    try:
        for cells in csv.reader(
            iter(stream.readline, ""), delimiter=delimiter, skipinitialspace=True
        ):
            yield cells, stream.tell()
    except csv.Error:  # With the wrong delimiter, a quote may never end.
        return


def _header_among(rows: Iterable[list[Any]], names: Sequence[str]) -> _Header:
    wanted = list(map(folded, names))
    candidates = (
        _Header(row, place, sum(map(set(map(folded, row)).__contains__, wanted)))
        for place, row in enumerate(rows)
    )
    return max(candidates, key=lambda own: own.score, default=_Header([], 0, 0))


def _names_in(header: Sequence[Any]) -> list[str]:
    """pandas saves an index under a blank name."""
    return [str(cell).strip() or f"column {at}" for at, cell in enumerate(header, 1)]


def _places_of(header: Sequence[Any], names: Sequence[str]) -> list[int]:
    places, known = [], _names_in(header)
    for name in names:
        found = [at for at, own in enumerate(known) if own == name]
        found = found or [at for at, own in enumerate(known) if folded(own) == folded(name)]
        if len(found) > 1:
            raise CanterError(f"It has {len(found)} columns called {name}. Rename all but one.")
        if not found:
            listed = ", ".join(own[:40] for own in known[:50]) or "none"
            raise CanterError(
                f"It has no column {name}.{suggest(name, known)} Its columns are {listed}."
            )
        places += found
    return places


def _is_blank(cells: pd.Series) -> np.ndarray:
    if cells.dtype.kind in "fiubMm":
        return cells.isna().to_numpy(bool)
    text = cells if cells.dtype == "string" else cells.astype(object).map(str)
    return (cells.isna() | (text.str.strip() == "")).to_numpy(bool)


def _picked(
    frame: pd.DataFrame, header: Sequence[Any], names: Sequence[str]
) -> tuple[dict[str, pd.Series], dict[str, pd.Series]]:
    """The named columns, without the rows that are wholly empty, and the other columns."""
    places, is_empty = _places_of(header, names), np.ones(len(frame), bool)
    for place in range(frame.shape[1]):
        cells = frame.iloc[np.flatnonzero(is_empty), place]
        is_empty[is_empty] = _is_blank(cells)
    named = {name: frame.iloc[~is_empty, place] for name, place in zip(names, places, strict=True)}
    known = enumerate(_names_in(header)[: frame.shape[1]])
    return named, {name: frame.iloc[:, place] for place, name in known if place not in places}
