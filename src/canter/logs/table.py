"""From a table's columns to steps, and to the spaces that they show."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from canter.demonstrations.memory import Budget
from canter.demonstrations.recording import Recording
from canter.envs.contract import Behavior
from canter.errors import CanterError, suggest
from canter.logs.cells import Values, read_values
from canter.logs.episodes import in_order
from canter.logs.files import read_table
from canter.logs.inferred import amounts_leaf, with_offsets
from canter.logs.log import Log, TableOptions
from canter.policy.arrays import take
from canter.policy.columns import FLAGS, Column, Columns, folded, has_choices
from canter.policy.spaces import Group, Leaf, Leaves, Space, leaves_of

_FEW_VALUES = 32  # An action with no more whole numbers than this is a choice.
_MOST_LABELS, _FEWEST_ROWS = 2_000, 20
_WILD = 100  # Times the spread of the middle 98% of a column.


def read_log(
    source: Any,
    options: TableOptions,
    real: Behavior | None,
    budget_for: Callable[[Behavior], Budget],
) -> Log:
    """`real` is the environment's, if there is one. `budget_for` takes the behaviour."""
    _check_options(options)
    own, flags = [*options.observations, *options.actions], list(options.masks.values())
    valued = list(
        dict.fromkeys([*own, str(options.reward), *filter(None, [options.terminated]), *flags])
    )
    keys = options.episode, options.time
    table = read_table(source, list(dict.fromkeys([*valued, *filter(None, keys)])), options.sheet)
    cells = {name: column.rename(name) for name, column in table.columns.items()}
    if (count := len(cells[valued[0]])) < _FEWEST_ROWS:
        raise CanterError(
            f"It has {count} rows, and learning needs at least {_FEWEST_ROWS}. Log more."
        )
    chosen = [name for name in own if _is_among(name, options.choices)]
    values = read_values({name: cells[name] for name in valued}, table.delimiter, chosen)
    ids, times = (None if key is None else cells[key] for key in keys)
    rows, is_last, notes = in_order(count, ids, times, table.delimiter)
    numbers = cells[valued[0]].index[rows]
    values = {name: found._replace(numbers=found.numbers[rows]) for name, found in values.items()}
    if words := values[str(options.reward)].words:
        raise CanterError(
            f"The reward, {options.reward}, has words such as {words[0][:40]!r}. Give numbers."
        )

    columns = Columns(
        tuple(_column(name, values[name], options, False) for name in options.observations),
        tuple(
            _column(name, values[name], options, is_choice)
            for name, is_choice in zip(
                options.actions, _choices_among(options, values, real), strict=True
            )
        ),
    )
    seen, observation = _space_of(columns.observations, values, None)
    done, action = _space_of(columns.actions, values, options.bounds)
    columns = replace(columns, masks=_allowing(columns.actions, options.masks))
    masks = _masks(columns, action, values, numbers)
    behavior = Behavior(with_offsets(seen, observation), done, True, masks is not None)
    budget_for(behavior).spend(count, 8 * len(options.observations))
    terminated = (
        _flags(options.terminated, values, numbers) if options.terminated else is_last & False
    )
    ended = is_last | terminated
    after, reward = np.arange(count) + ~ended, values[str(options.reward)].numbers
    steps = Recording(
        observation,
        action,
        take(observation, after),
        terminated,
        ended,
        terminated | ~ended,  # Nothing says what an episode's last row led to.
        reward.astype(np.float32),
        *(() if masks is None else (masks, masks[after])),
    )
    readings = [
        _in_words(column, values[column.name], options)
        for column in (*columns.observations, *columns.actions)
    ]
    amounts = [
        column.name for column in (*columns.observations, *columns.actions) if not column.labels
    ]
    doubts = [
        text
        for name in dict.fromkeys([*amounts, str(options.reward)])
        for text in _wild(name, values[name].numbers, numbers)
    ]
    return Log(behavior, columns, steps, [*table.notes, *readings, *notes], doubts)


def _is_among(name: str, names: Sequence[str] | Mapping[str, Any]) -> bool:
    return folded(name) in map(folded, names)


def _check_options(options: TableOptions) -> None:
    if lacking := [
        name for name in ("observations", "actions", "reward") if not getattr(options, name)
    ]:
        raise CanterError(
            f"Name the columns of {' and '.join(lacking)}, as in --{lacking[0]} NAME."
        )
    own = [*options.observations, *options.actions]
    if twice := [name for at, name in enumerate(own) if name in own[:at]]:
        raise CanterError(
            f"{twice[0]} is named twice among the observations and the actions. Keep one."
        )
    if options.reward in options.observations:
        raise CanterError(
            f"{options.reward} is the reward, which is known only after a row's action. Leave it "
            "out of the observations, or give the previous row's as a column of its own."
        )
    for setting, allowed in (("choices", own), ("amounts", own), ("bounds", options.actions)):
        for name in (name for name in getattr(options, setting) if not _is_among(name, allowed)):
            raise CanterError(
                f"{setting} names {name}, which is none of "
                f"{', '.join(allowed)}.{suggest(name, allowed)}"
            )
    for name in options.choices:
        if _is_among(name, [*options.amounts, *options.bounds]):
            raise CanterError(f"{name} is in choices, and so has no amounts or bounds. Keep one.")


def _choices_among(
    options: TableOptions, values: Mapping[str, Values], real: Behavior | None
) -> list[bool]:
    """Whether each action is a choice, unless the user says. An environment's own spaces tell."""
    kinds = {leaf.kind for leaf in leaves_of(real.action_space)} if real else set()
    found = []
    for name in options.actions:
        numbers = values[name].numbers
        is_whole = bool((numbers == numbers.round()).all())
        is_few = kinds == {"choice"} or (
            kinds != {"box"} and len(np.unique(numbers)) <= _FEW_VALUES
        )
        found.append(is_whole and is_few and not _is_among(name, options.bounds))
    return found


def _column(name: str, values: Values, options: TableOptions, is_choice: bool) -> Column:
    is_amount = _is_among(name, [*options.amounts, *options.bounds])
    if values.words and is_amount:
        raise CanterError(f"{name} has words such as {values.words[0][:40]!r}, so it is no amount.")
    labels: Sequence[Any] = values.words
    if not labels and not is_amount and (is_choice or _is_among(name, options.choices)):
        labels = [
            int(own) if own.is_integer() else own for own in np.unique(values.numbers).tolist()
        ]
    if len(labels) > min(_MOST_LABELS, max(len(values.numbers) // 2, _FEW_VALUES)):
        raise CanterError(
            f"{name} has {len(labels):,} different values, which is too many for a choice. The "
            f"limit is {_MOST_LABELS:,}, and half of the rows. Leave it out, or give it as a "
            "number."
        )
    return Column(name, tuple(labels))


def _space_of(
    columns: Sequence[Column],
    values: Mapping[str, Values],
    bounds: Mapping[str, tuple[float, float]] | None,
) -> tuple[Space, Leaves]:
    """Observations have no `bounds`."""
    arrays, limits = [values[column.name].numbers for column in columns], []
    for column, numbers in zip(columns, arrays, strict=True):
        given = [own for name, own in (bounds or {}).items() if folded(name) == folded(column.name)]
        low, high = given[0] if given else (numbers.min(), numbers.max())
        if numbers.min() < low or numbers.max() > high:
            raise CanterError(
                f"{column.name} runs from {numbers.min():g} to {numbers.max():g}, which is beyond "
                f"its bounds of {low:g} to {high:g}. Widen those, or delete the rows beyond them."
            )
        limits.append((low, high) if bounds is not None else (-np.inf, np.inf))
    if not has_choices(columns):
        return amounts_leaf(*np.transpose(limits)), (np.column_stack(arrays),)
    parts = []
    for place, column in enumerate(columns):
        if not column.labels:
            parts.append(amounts_leaf(*np.array(limits[place])))
            continue
        first = column.first_code
        parts.append(Leaf("choice", (), "int64", (first,), (first + len(column.labels) - 1,)))
        arrays[place] = (
            arrays[place] if column.has_words else column.codes_of(arrays[place])
        ).astype(np.int32)
    return Group("tuple", tuple(range(len(parts))), tuple(parts)), tuple(arrays)


def _flags(name: str, values: Mapping[str, Values], rows: pd.Index) -> np.ndarray:
    numbers, words = values[name]
    flags = np.array([FLAGS.get(folded(word), -1) for word in words])[numbers] if words else numbers
    if (is_other := ~np.isin(flags, (0, 1))).any():
        value = words[numbers[is_other][0]] if words else f"{numbers[is_other][0]:g}"
        raise CanterError(
            f"{name} is {value} in row {rows[is_other][0]:,}. Give 1 or 0, true or false, or yes "
            "or no."
        )
    return flags == 1


def _allowing(actions: Sequence[Column], named: Mapping[str, str]) -> tuple[str | None, ...]:
    """`named` has the column that says whether a value was allowed. Other values always were."""
    labels = [(folded(own.name), folded(label)) for own in actions for label in own.labels]
    found: list[str | None] = [None] * len(labels) if named else []
    for value, name in named.items():
        places = [at for at, own in enumerate(labels) if folded(value) in (own[1], ":".join(own))]
        if len(places) != 1:
            known = ", ".join(map(":".join, labels[:20])) or "none"
            raise CanterError(
                f"masks names {value}, which is not one value of one choice. Those are {known}."
            )
        found[places[0]] = name
    return tuple(found)


def _masks(
    columns: Columns, action: Leaves, values: Mapping[str, Values], rows: pd.Index
) -> np.ndarray | None:
    if not columns.masks:
        return None
    masks = np.ones((len(rows), len(columns.masks)), bool)
    choices = [
        (codes, code, label)
        for own, codes in zip(columns.actions, action, strict=True)
        for code, label in enumerate(own.labels, own.first_code)
    ]
    for at, (name, (codes, code, label)) in enumerate(zip(columns.masks, choices, strict=True)):
        masks[:, at] = name is None or _flags(name, values, rows)
        if (is_wrong := (codes == code) & ~masks[:, at]).any():
            raise CanterError(
                f"Row {rows[is_wrong][0]:,} chose {label}, which its {name} forbids. Mend that row."
            )
    return masks


def _in_words(column: Column, values: Values, options: TableOptions) -> str:
    name, numbers = column.name, values.numbers
    role = "an action" if name in options.actions else "an observation"
    if column.labels:
        shown = ", ".join(
            map(str, column.labels[:8])
        ) + f", ... ({len(column.labels):,} in all)" * (len(column.labels) > 8)
        is_guess = not (column.has_words or _is_among(name, options.choices))
        return (
            f"{name} is {role}: a choice among {shown}."
            + " (--amounts reads it as an amount.)" * is_guess
        )
    is_guess = (numbers == numbers.round()).all() and not _is_among(
        name, [*options.amounts, *options.bounds]
    )
    text = f"{name} is {role}: an amount, from {numbers.min():,.6g} to {numbers.max():,.6g}."
    return text + " (--choices reads it as a choice.)" * bool(is_guess)


def _wild(name: str, numbers: np.ndarray, rows: pd.Index) -> Iterator[str]:
    low, high = np.quantile(numbers, (0.01, 0.99))
    if high > low and (is_wild := np.abs(numbers - (low + high) / 2) > _WILD * (high - low)).any():
        yield (
            f"{name} is {numbers[is_wild][0]:g} in row {rows[is_wild][0]:,}, where most of it lies "
            f"from {low:.6g} to {high:.6g}. It is used as it is. If it marks a missing value, mend "
            "it."
        )
