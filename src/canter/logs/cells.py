"""Reads a column's cells as numbers or as words, however a spreadsheet has spelt them."""

import unicodedata
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from canter.errors import CanterError
from canter.policy.columns import FLAGS, TRUTHS, folded

_MISSING = ["", "nan", "na", "n/a", "null", "<na>", "nat"]
_SPREADSHEET_ERROR = r"#N/?[AV]|#[A-ZÜ/0]{3,}[!?]|#{3,}|Err:\d+"  # Such as #DIV/0!.
_SYMBOL = "[ \u00a0\u202f]?(%|‰|°[CF]?|[$€£¥])[ \u00a0\u202f]?"
_WITH_A_SYMBOL = rf"[+-]?({_SYMBOL}[+-]?[\d.,]+|[\d.,]+{_SYMBOL})"  # Such as 12% or $5.
_FIRST_CELLS = 1_000
# By the decimal mark. The other mark may group thousands.
_NUMBER = {
    mark: rf"[+-]?(([1-9]\d{{0,2}}([{other}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][+-]?\d+)?"
    for mark, other in (".,", ",.")
}


class Values(NamedTuple):
    numbers: np.ndarray  # For words, the place of each cell's among them.
    words: tuple[str, ...] = ()


def read_values(
    columns: Mapping[str, pd.Series], delimiter: str | None, may_mix: Collection[str]
) -> dict[str, Values]:
    """A column in `may_mix` is all words if any cell is. Any other is numbers or words."""
    cleaned = {name: without_gaps(name, cells) for name, cells in columns.items()}
    text = {name: _plainer(cells) for name, cells in cleaned.items() if cells.dtype == "string"}
    marks = {name: _marks_that_fit(cells, columns[name]) for name, cells in text.items()}
    found = {}
    for name, cells in cleaned.items():
        if name not in text:
            found[name] = Values(_finite(name, cells))
        elif marks[name]:
            mark = _mark_of(name, text[name], marks, delimiter)
            plain = text[name].str.replace("." if mark == "," else ",", "").str.replace(",", ".")
            found[name] = Values(_finite(name, plain))
        else:
            if name not in may_mix:
                _refuse_mixture(name, text[name])
            found[name] = as_words(cells)
    return found


def as_flags(values: Values) -> np.ndarray:
    """Words such as yes and false become 1 and 0, and any other word -1."""
    numbers, words = values
    return np.array([FLAGS.get(folded(word), -1) for word in words])[numbers] if words else numbers


def without_gaps(name: str, cells: pd.Series) -> pd.Series:
    """The cells as numbers, times or stripped text. Raises for one that is missing."""
    if cells.dtype.kind == "O" and cells.head(_FIRST_CELLS).map(pd.api.types.is_list_like).any():
        raise CanterError(f"The cells of {name} hold arrays. Give each number a column of its own.")
    cells = _typed(cells)
    if (gaps := is_missing(cells)).any():
        row, count = gaps.idxmax(), int(gaps.sum())
        shown = "" if pd.isna(cell := cells[row]) or not cell else f" (only {cell!r})"
        raise CanterError(
            f"{name} has no value in row "
            f"{row:,}{shown}{f', and in {count - 1:,} more' * (count > 1)}. Fill that in, or "
            "delete the row. With --time, the gap then cuts the episode."
        )
    return cells


def is_missing(cells: pd.Series) -> pd.Series:
    if (cells := _typed(cells)).dtype != "string":
        return cells.isna()
    return cells.isna() | cells.str.lower().isin(_MISSING) | cells.str.fullmatch(_SPREADSHEET_ERROR)


def _typed(cells: pd.Series) -> pd.Series:
    """Numbers never pass through text, where their full stop might be taken to group thousands."""
    if cells.dtype.kind == "O" and cells.dtype != "string":
        cells = cells.astype(object).infer_objects()
        kind = pd.api.types.infer_dtype(cells)
        if kind in ("decimal", "mixed-integer-float", "floating", "integer"):
            cells = pd.to_numeric(cells)
        elif kind == "bytes":
            cells = cells.map(repr, na_action="ignore")
    if cells.dtype.kind in "fiubMm":
        return cells
    return cells.astype(pd.StringDtype("pyarrow")).str.strip().str.strip('"')


def as_words(cells: pd.Series) -> Values:
    """Spellings that differ only in case or spacing are one word, spelt as it most often is."""
    places, spellings = pd.factorize(cells.astype("string"))
    keys, words = list(map(folded, spellings)), dict[str, str]()
    for place in np.argsort(-np.bincount(places), kind="stable"):
        words.setdefault(keys[place], str(spellings[place]))
    if words.keys() <= TRUTHS.keys():
        return Values(np.array([TRUTHS[key] for key in keys])[places])
    order = {key: place for place, key in enumerate(sorted(words, key=_alphabetical))}
    return Values(
        np.array([order[key] for key in keys])[places], tuple(words[key] for key in order)
    )


def _alphabetical(word: str) -> str:
    return unicodedata.normalize("NFKD", word)  # é then comes between e and f.


def _plainer(cells: pd.Series) -> pd.Series:
    """With a plain minus sign, and no spaces or apostrophes between thousands."""
    if not cells.str.contains("[−'’ \u00a0\u202f]").any():
        return cells
    return cells.str.replace("−", "-").str.replace("['’ \u00a0\u202f](\\d{3})", r"\1", regex=True)


def _marks_that_fit(cells: pd.Series, given: pd.Series) -> str:
    """Those with which every cell is a number. One that was `given` as a float has a full stop."""
    has_floats = given.dtype == object and given.map(type).eq(float).any()
    return "".join(
        mark
        for mark in ("." if has_floats else ".,")
        if all(own.str.fullmatch(_NUMBER[mark]).all() for own in (cells.head(_FIRST_CELLS), cells))
    )


def _mark_of(name: str, cells: pd.Series, marks: Mapping[str, str], delimiter: str | None) -> str:
    """1.250 may be over a thousand. The other columns may tell, or else the delimiter."""
    if len(marks[name]) == 1 or not (has_mark := cells.str.contains("[.,]")).any():
        return marks[name][0]
    known, example = {own for own in marks.values() if len(own) == 1}, cells[has_mark].iloc[0]
    if len(known) == 1:
        return known.pop()
    if not known and ("," in example) == (delimiter == ";"):
        return "," if delimiter == ";" else "."
    raise CanterError(
        f"{name} is {example} in row {has_mark.idxmax():,}, where the mark may be a decimal one or "
        "may group thousands. Save the numbers without groups, and with another count of decimals."
    )


def _finite(name: str, cells: pd.Series) -> np.ndarray:
    if cells.dtype.kind in "Mm":
        raise CanterError(
            f"{name} holds times. Give it as --time, or make a number of it, such as the hour."
        )
    text = (
        cells.str.removeprefix("+").astype("float64[pyarrow]") if cells.dtype == "string" else cells
    )
    numbers = text.to_numpy(np.float64)
    if (is_wild := ~(np.abs(numbers) < 1e30)).any():
        raise CanterError(
            f"{name} is {numbers[is_wild][0]} in row {cells.index[is_wild][0]:,}. Give a finite "
            "number."
        )
    return numbers


def _refuse_mixture(name: str, cells: pd.Series) -> None:
    fits = max((cells.str.fullmatch(pattern) for pattern in _NUMBER.values()), key=pd.Series.sum)
    if fits.all():  # Numbers, with some among them that are text with a decimal comma.
        fits = cells.str.fullmatch(_NUMBER["."]) & ~cells.str.contains(",")
    if fits.any():
        raise CanterError(
            f"{name} is {cells[fits].iloc[0]} in row {fits.idxmax():,}, but "
            f"{cells[~fits].iloc[0][:40]!r} in row {fits.idxmin():,}. Give all its cells as "
            "numbers of one form. If they are all labels, name it in --choices."
        )
    # A number with a unit, a date or a time would otherwise pass for a label. A few cells such as
    # "2nd" or "3A" may well be labels, but even one "12%" is a number, and may mean 12 or 0.12.
    first = cells.head(_FIRST_CELLS)
    are_many = first.str.match(r"[-+$€£]*\s?\d").all() and cells.nunique() > 20
    if are_many or first.str.fullmatch(_WITH_A_SYMBOL).all():
        raise CanterError(
            f"{name} has cells such as {cells.iloc[0][:40]!r}, in row {cells.index[0]:,}. Give "
            "plain numbers, without a unit. If they are labels, name it in --choices."
        )
