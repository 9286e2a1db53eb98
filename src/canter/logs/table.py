"""From a table's columns to steps, and to the spaces that they show."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from canter.demonstrations.memory import Budget
from canter.demonstrations.recording import Recording
from canter.envs.contract import Behavior
from canter.errors import CanterError, suggest
from canter.logs.cells import Values, as_flags, is_missing, read_values
from canter.logs.episodes import in_order
from canter.logs.files import read_columns
from canter.logs.inferred import amounts_leaf, with_offsets
from canter.logs.log import Log, TableOptions
from canter.logs.overlooked import ROLES, refuse_overlooked
from canter.logs.strays import refuse_strays
from canter.logs.wording import column_in_words
from canter.policy.arrays import take
from canter.policy.columns import Column, Columns, folded, has_choices, is_among
from canter.policy.spaces import Group, Leaf, Leaves, Space, leaves_of

_FEW_VALUES = 32  # An action with no more whole numbers than this is a choice.
_MOST_LABELS, _FEWEST_ROWS = 2_000, 20


def read_log(
    source: Any,
    options: TableOptions,
    real: Behavior | None,
    budget_for: Callable[[Behavior], Budget],
) -> Log:
    """`real` is the environment's, if there is one. `budget_for` takes the behaviour."""
    _check_options(options)
    unasked = [role for role in ROLES if getattr(options, role) is None]
    declined: dict[str, Any] = {role: None for role in ROLES if getattr(options, role) == "none"}
    options = options._replace(**declined)
    values, rows, is_last, notes, others = _read_in_order(source, options)
    columns, reward = _columns_of(options, values, real), values[str(options.reward)].numbers
    both = (*columns.observations, *columns.actions)
    for name in (*(own.name for own in both), str(options.reward)):
        if not (values[name].words or is_among(name, [*options.outliers, *options.choices])):
            refuse_strays(name, values[name].numbers, rows, name == options.reward)

    seen, observation = _space_of(columns.observations, values, None)
    done, action = _space_of(columns.actions, values, options.bounds)
    masks = _masks(columns, action, values, rows)
    behavior = Behavior(with_offsets(seen, observation), done, True, masks is not None)
    budget_for(behavior).spend(len(rows), 8 * len(options.observations))
    terminated = np.zeros(len(rows), bool)
    if options.terminated:
        terminated = _flags(options.terminated, values, rows)
    ended = is_last | terminated
    if options.truncated:
        ended |= _flags(options.truncated, values, rows)
    refuse_overlooked(others, unasked, rows, ended)
    after = np.arange(len(rows)) + ~ended
    steps = Recording(
        observation,
        action,
        take(observation, after),
        terminated,
        ended,
        terminated | ~ended,  # Nothing says what an episode's last row led to.
        reward,  # In float64, until any large constant has been taken out.
        *(() if masks is None else (masks, masks[after])),
    )
    readings = [column_in_words(own, values[own.name].numbers, options) for own in both]
    return Log(behavior, columns, steps, [*readings, *notes])


def _read_in_order(
    source: Any, options: TableOptions
) -> tuple[dict[str, Values], pd.Index, np.ndarray, list[str], dict[str, pd.Series]]:
    """The columns' values, the rows' numbers in the file, each episode's last row, notes, and the
    columns that were not named."""
    own, reward = [*options.observations, *options.actions], str(options.reward)
    flags = filter(None, [options.terminated, options.truncated, *options.masks.values()])
    valued = [*own, reward, *flags]
    keys = options.episode, options.time
    table = read_columns(source, list(dict.fromkeys([*valued, *filter(None, keys)])), options.sheet)
    cells = {name: column.rename(name) for name, column in table.columns.items()}
    if (count := len(cells[reward])) < _FEWEST_ROWS:
        raise CanterError(
            f"It has {count} rows, and learning needs at least {_FEWEST_ROWS}. Log more."
        )
    if is_missing(cells[reward].head(2)).tolist() == [True, False]:
        raise CanterError(
            f"{reward} has no value in row {cells[reward].index[0]:,}, the first. If each reward "
            "is logged in the row after its action, move the column up by one row within each "
            "episode. Otherwise fill it in."
        )
    chosen = [name for name in own if is_among(name, options.choices)]
    values = read_values({name: cells[name] for name in valued}, table.delimiter, chosen)
    if words := values[reward].words:
        raise CanterError(
            f"The reward, {reward}, has words such as {words[0][:40]!r}. Give numbers."
        )
    ids, times = (None if key is None else cells[key] for key in keys)
    order, is_last, notes = in_order(count, ids, times, table.delimiter)
    values = {name: found._replace(numbers=found.numbers[order]) for name, found in values.items()}
    return values, cells[reward].index[order], is_last, [*table.notes, *notes], table.others


def _columns_of(
    options: TableOptions, values: Mapping[str, Values], real: Behavior | None
) -> Columns:
    are_choices = zip(options.actions, _choices_among(options, values, real), strict=True)
    seen = tuple(_column(name, values[name], options, False) for name in options.observations)
    done = tuple(_column(name, values[name], options, own) for name, own in are_choices)
    return Columns(seen, done, _allowing(done, options.masks))


def _check_options(options: TableOptions) -> None:
    if lacking := [
        name for name in ("observations", "actions", "reward") if not getattr(options, name)
    ]:
        raise CanterError(
            f"Name the columns of {' and '.join(lacking)}, as in --{lacking[0]} NAME."
        )
    own = [*options.observations, *options.actions]
    if twice := [name for at, name in enumerate(own) if is_among(name, own[:at])]:
        raise CanterError(
            f"{twice[0]} is named twice among the observations and the actions. Keep one."
        )
    if is_among(str(options.reward), options.observations):
        raise CanterError(
            f"{options.reward} is the reward, which is known only after a row's action. Leave it "
            "out of the observations, or give the previous row's as a column of its own."
        )
    numbers = [*own, str(options.reward)]
    named = {"choices": own, "amounts": numbers, "outliers": numbers, "bounds": options.actions}
    for setting, allowed in named.items():
        for name in (name for name in getattr(options, setting) if not is_among(name, allowed)):
            raise CanterError(
                f"{setting} names {name}, which is none of "
                f"{', '.join(allowed)}.{suggest(name, allowed)}"
            )
    for name in options.choices:
        if is_among(name, [*options.amounts, *options.bounds]):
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
        found.append(is_whole and is_few and not is_among(name, options.bounds))
    return found


def _column(name: str, values: Values, options: TableOptions, is_choice: bool) -> Column:
    is_amount = is_among(name, [*options.amounts, *options.bounds])
    if values.words and is_amount:
        raise CanterError(f"{name} has words such as {values.words[0][:40]!r}, so it is no amount.")
    labels: Sequence[Any] = values.words
    if not labels and not is_amount and (is_choice or is_among(name, options.choices)):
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
    flags = as_flags(values[name])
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
