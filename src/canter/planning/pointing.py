"""Tells from random play whether a Discrete action points at the rows of a set.

Sizes alone mislead: five vehicles may meet five ways to steer, and a Sequence has no size. If an
action points, what follows it depends on the chosen row's features. If not, it depends on the
action's number. A second, unused draw shows how much of either is chance.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from canter.config.seeds import Purpose
from canter.envs.contract import DEFAULT_BEHAVIOR, Behavior, Environment, Step
from canter.envs.opponents.players import Mover, RandomMover
from canter.envs.reading import Reading
from canter.errors import CanterError
from canter.policy.arrays import concatenate, take
from canter.policy.observations import ObservationReader
from canter.policy.set_settings import NO_PADDING, ZEROS
from canter.policy.sets import NO_POINTER, EntitySet
from canter.policy.spaces import Leaves, leaves_of

_STEPS, _FEWEST_STEPS, _MOST_EXTRAS, _MOST_OUTCOMES = 192, 64, 8, 32
_CLEAR = 0.15  # A share of an outcome's variance.


class _Seen(NamedTuple):
    """Arrays are [N, ...]. A pair has what was chosen, and then what the unused draw gave."""

    entities: np.ndarray  # How many there were.
    had_a_choice: np.ndarray
    before: np.ndarray
    numbers: tuple[np.ndarray, ...]  # One-hot.
    rows: tuple[np.ndarray, ...]
    outcome: np.ndarray  # The reward, and the changes that do not depend on the order of rows.


def _candidate(behavior: Behavior) -> EntitySet | None:
    """The set that the action may point at, where there is only one and no setting has said."""
    sets = behavior.sets.layout(behavior.observation_space).sets
    targets = [own for own in sets if own.nodes is None]
    choices = [leaf for leaf in leaves_of(behavior.action_space) if leaf.kind == "choice"]
    if (
        behavior.sets.pointer != "auto"
        or len(targets) != 1
        or len(choices) != 1
        or choices[0].shape
    ):
        return None
    extras = choices[0].counts[0] - targets[0].rows
    fits = extras <= 0 if targets[0].is_packed else 0 <= extras <= _MOST_EXTRAS
    return targets[0] if fits else None


def cautious_mover(behavior: Behavior, rng: np.random.Generator) -> Mover:
    """Random play that is valid whether or not the action turns out to point."""
    target = _candidate(behavior)
    return _RowChooser(behavior, target, rng) if target else RandomMover(behavior, rng)


class _RowChooser(Mover):
    """It chooses among the rows that hold an entity."""

    def __init__(self, behavior: Behavior, target: EntitySet, rng: np.random.Generator) -> None:
        behavior = behavior._replace(sets=behavior.sets._replace(pointer=NO_POINTER))
        self.reader, self.target = behavior.reader(), target
        self._is_padding_a_guess = not (behavior.sets.presence or target.is_packed)
        self._has_allowed_padding = False
        self._others, self._rng = RandomMover(behavior, rng), rng
        leaves = leaves_of(behavior.action_space)
        self._place = next(at for at, leaf in enumerate(leaves) if leaf.kind == "choice")
        self._first, (self.values,) = int(leaves[self._place].low[0]), leaves[self._place].counts

    def act(self, agents: np.ndarray, observation: Leaves) -> Leaves:
        reach, mask = min(self.values, self.target.rows), self.reader.mask(observation)
        is_present = self.target.read(observation).is_present[:, :reach]
        self.allowed = is_present if mask is None else is_present & mask[:, :reach]
        self._has_allowed_padding |= mask is not None and (mask[:, :reach] > is_present).any()
        self.draws = (self._rng.random((2, *is_present.shape)) * self.allowed).argmax(axis=2)
        action = self._others.act(agents, observation)
        # With no entity to choose, the last value is the likeliest to be valid, as "wait" is.
        otherwise = self._first + self.values - 1 if mask is None else action[self._place]
        chosen = self._first + self.draws[0]
        action[self._place][:] = np.where(self.allowed.any(axis=1), chosen, otherwise)
        return action

    def refuse_allowed_padding(self) -> None:
        if self._is_padding_a_guess and self._has_allowed_padding:
            raise CanterError(
                f"The action mask allows a row of zeros in {self.target.name}, so that row may be "
                f"an entity or padding. Say which, with --presence {NO_PADDING} or --presence "
                f"{ZEROS}."
            )


def with_pointer_settled(
    open_with: Callable[[Reading], Environment],
    reading: Reading,
    behavior: Behavior,
    may_move: bool,
    on_step: Callable[[], None],
) -> Reading:
    if not (candidate := _candidate(behavior)):
        return reading
    if not may_move:
        raise CanterError(
            f"Only random play could tell whether the action picks a row of {candidate.name}, and "
            f"this environment may be a real machine. Give --pointer {candidate.name} or --pointer "
            f"{NO_POINTER}, or allow that play with --random-play."
        )
    environment = open_with(reading)
    latest = environment.reset(Purpose.FIRST_LOOK.env_seeds(2, environment.copies))
    mover = cautious_mover(environment.behaviors[DEFAULT_BEHAVIOR], Purpose.FIRST_LOOK.rng(2))
    assert isinstance(mover, _RowChooser)
    seen, target = _played(environment, latest[DEFAULT_BEHAVIOR], mover, on_step), mover.target
    size = seen.entities.max() if target.is_packed else target.rows
    points = size == mover.values
    if size <= mover.values and seen.had_a_choice.sum() >= _FEWEST_STEPS:
        by_row, by_number = _gains(take(seen, seen.had_a_choice))
        points = by_row > by_number if max(by_row, by_number) > _CLEAR else points
    if points:
        mover.refuse_allowed_padding()
    return reading._replace(
        sets=reading.sets._replace(pointer=target.name if points else NO_POINTER)
    )


def check_padding(behavior: Behavior, first: Step) -> None:
    """For a pointer that the user has named. `with_pointer_settled` checks one that it finds."""
    if behavior.sets.pointer not in ("auto", NO_POINTER) and first.requests:
        unnamed = behavior._replace(sets=behavior.sets._replace(pointer="auto"))
        if target := _candidate(unnamed):
            mover = _RowChooser(behavior, target, Purpose.FIRST_LOOK.rng(2))
            mover.act(*first.requests)
            mover.refuse_allowed_padding()


def _played(
    environment: Environment, latest: Step, mover: _RowChooser, on_step: Callable[[], None]
) -> _Seen:
    seen = list[_Seen]()
    while sum(len(own.entities) for own in seen) < _STEPS:
        on_step()
        requests = latest.requests
        actions = {DEFAULT_BEHAVIOR: mover.act(*requests)} if requests else {}
        latest = environment.step(actions)[DEFAULT_BEHAVIOR]
        if not (requests and (outcomes := latest.outcomes)):
            continue
        table, is_present, _ = mover.target.read(requests.observation)
        before, after = (
            _summary(mover.reader, mover.target, own)
            for own in (requests.observation, outcomes.next_observation)
        )
        seen.append(
            _Seen(
                is_present.sum(axis=1),
                mover.allowed.sum(axis=1) > 1,
                before,
                tuple(mover.draws[..., None] == np.arange(mover.allowed.shape[1])),
                tuple(table[np.arange(len(table)), mover.draws]),
                np.column_stack([outcomes.reward, after - before]),
            )
        )
    return concatenate(seen)


def _summary(reader: ObservationReader, target: EntitySet, observation: Leaves) -> np.ndarray:
    table, is_present, _ = target.read(observation)
    plain = (index for index, _ in reader.number_parts if index not in dict(reader.mask_parts))
    numbers = (observation[index].reshape(len(table), -1) for index in plain)
    return np.column_stack([table.sum(axis=1), is_present.sum(axis=1), *numbers])[
        :, :_MOST_OUTCOMES
    ]


def _gains(seen: _Seen) -> tuple[float, float]:
    """The most of any outcome that the chosen row explains beyond chance, and the number."""
    outcome = _standardized(seen.outcome)

    def unexplained(row: int, number: int) -> np.ndarray:
        inputs = _standardized(np.column_stack([seen.before, seen.rows[row], seen.numbers[number]]))
        return ((outcome - inputs @ np.linalg.lstsq(inputs, outcome)[0]) ** 2).mean(axis=0)

    both = unexplained(0, 0)
    return (unexplained(1, 0) - both).max(), (unexplained(0, 1) - both).max()


def _standardized(columns: np.ndarray) -> np.ndarray:
    columns = np.nan_to_num(columns.astype(np.float64), posinf=0, neginf=0)  # Training names those.
    return (columns - columns.mean(axis=0)) / (
        columns.std(axis=0) + 1e-6 * np.abs(columns).max(axis=0) + 1e-30
    )
