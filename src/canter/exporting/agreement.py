"""Whether an exported policy did what the policy itself does, up to rounding."""

from typing import NamedTuple

import numpy as np

from canter.errors import CanterError
from canter.exporting.subject import Subject
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, join
from canter.policy.critics import state_value
from canter.policy.distributions import Distribution
from canter.policy.heads import without_epsilon
from canter.policy.inspection import probability_row
from canter.policy.spaces import Leaves

TOLERANCE = 1e-4  # Of an action's range.
_ROWS_OF_PROBABILITIES = 16


class Given(NamedTuple):
    """The inputs of one step, for a batch."""

    observation: Leaves  # With its frames stacked, and ending in any separate mask.
    state: Array = None
    noise: Array = None


class Found(NamedTuple):
    actions: list[np.ndarray]
    state: Array = None
    probabilities: Array = None
    value: Array = None


def check_step(subject: Subject, given: Given, found: Found, runtime: str) -> None:
    """All rows are at the same step of their episodes."""
    holds_rightly = not subject.held_size or _holds(subject, given.state, found)
    is_holding = subject.held_size and given.state[0, -1] > 0
    if subject.held_size:
        size = subject.memory_size
        given = given._replace(state=given.state[:, :size] if size else None)
        found = found._replace(state=found.state[:, :size])
    if not (
        holds_rightly
        and (is_holding or _decides(subject, given, found))
        and (not subject.has_probabilities or _has_the_odds(subject, given, found.probabilities))
        and (not subject.critic or _has_the_value(subject, given, found.value))
    ):
        raise CanterError(
            f"{runtime} the exported model does not act as the policy does, so it was not "
            "written. This is a fault in Canter: please report it, with the run's config.yaml."
        )


def _decides(subject: Subject, given: Given, found: Found) -> bool:
    observation, state, noise = given
    acts = agrees(subject.architecture, subject.weights, observation, found.actions, state, noise)
    return acts and (state is None or _remembers(subject, given, found.state))


def _holds(subject: Subject, before: Array, found: Found) -> bool:
    """Whether its action is the held one, and only its count has moved on while it holds."""
    architecture, after, left = subject.architecture, found.state, before[0, -1]
    held = architecture.actions.write(after[:, subject.memory_size : -1])
    return bool(
        (after[:, -1] == (left or architecture.action_repeat) - 1).all()
        and (not left or np.array_equal(before[:, :-1], after[:, :-1]))
        and all(_is_near(*np.array(pair, float)) for pair in zip(found.actions, held, strict=True))
    )


def _remembers(subject: Subject, given: Given, found: Array) -> bool:
    """Whether `found` is the policy's next state. Its last action may differ in a near-tie."""
    architecture, weights, memory = subject.architecture, subject.weights, subject.critic_memory
    inputs = architecture.read(weights, given.observation, given.state)
    cells = architecture.advance(weights, inputs)[1]
    sample, is_tied = _sample(architecture, weights, *given)
    critic = [memory.advance(subject.critic, inputs)[1]] if memory else []
    wanted = join([architecture.recurrent_state(cells, sample), *critic])
    is_close: Array = np.isclose(found, wanted, 1e-3, 1e-3)
    return bool(is_close[:, : cells.shape[1]].all() and is_close[~is_tied.any(axis=1)].all())


def _has_the_odds(subject: Subject, given: Given, found: Array) -> bool:
    architecture, weights = subject.architecture, subject.weights
    distribution = architecture.predict(weights, given.observation, given.state)
    is_tied = _sample(architecture, weights, given.observation, given.state, None)[1].any(axis=1)
    rows = np.flatnonzero(~is_tied)[:_ROWS_OF_PROBABILITIES]
    wanted = [probability_row(architecture, distribution, row) for row in rows]
    return _is_near(found[rows], np.reshape(wanted, found[rows].shape))


def _has_the_value(subject: Subject, given: Given, found: Array) -> bool:
    architecture, weights = subject.architecture, subject.weights
    inputs = architecture.read(weights, given.observation, given.state)
    return _is_near(found, state_value(architecture, weights, subject.critic, inputs))


def _is_near(found: np.ndarray, wanted: np.ndarray) -> bool:
    """Each column is judged by its own size."""
    size = np.abs(wanted).max(axis=0, initial=0)
    return bool((np.abs(found - wanted) <= 1e-3 * size + 1e-4).all())


def _sample(
    architecture: Architecture, weights: Parameters, observation: Leaves, state: Array, noise: Array
) -> tuple[np.ndarray, np.ndarray]:
    """The policy's sample, which without noise is its mode. Also returns its near-ties."""
    # Without epsilon, a greedy head gives its Q-values, which show where choices nearly tie.
    distribution = architecture.predict(without_epsilon(weights), observation, state)
    head = architecture.output
    is_tied = _near_ties(distribution, is_exact=head.pointer is None)
    if noise is None:
        return head.mode(distribution), is_tied
    distribution = architecture.predict(weights, observation, state)
    return head.sample(distribution, noise), is_tied | _near_ties(distribution.perturbed(noise))


def _near_ties(distribution: Distribution, is_exact: bool = True) -> np.ndarray:
    """[B, choices]: where rounding may decide between the two likeliest values. Unless it
    `is_exact`, equal values may be rounded apart, as those of two equal rows are."""
    part: Array = distribution.logits[0] if distribution.logits else distribution.mean
    ties = np.zeros((len(part), len(distribution.logits)), bool)
    for column, logits in enumerate(distribution.logits):
        if logits.shape[1] > 1:
            second, first = np.sort(logits, axis=1)[:, -2:].T
            gap = first - second
            ties[:, column] = ((gap > 0) | (not is_exact)) & (
                gap < 10 * TOLERANCE * np.maximum(1, np.abs(first))
            )
    return ties


def agrees(
    architecture: Architecture,
    weights: Parameters,
    observation: Leaves,
    actions: Leaves | list,
    recurrent_state: Array = None,
    noise: Array = None,
) -> bool:
    """Whether `actions` match the policy's, up to rounding. Near-ties may go either way."""
    sample, is_tied = _sample(architecture, weights, observation, recurrent_state, noise)
    slack = np.zeros_like(sample)
    size = architecture.actions.continuous_size
    slack[:, :size] = 2 * TOLERANCE * np.maximum(1, np.abs(sample[:, :size]))  # The range is ±1.
    branches = architecture.actions.branches
    slack[:, size:] = is_tied * np.array(branches)
    floor = np.array([-np.inf] * size + [0] * len(branches), np.float32)
    ceiling = np.array([np.inf] * size + [count - 1 for count in branches], np.float32)
    with np.errstate(invalid="ignore"):
        low = architecture.actions.write(np.maximum(sample - slack, floor))
        high = architecture.actions.write(np.minimum(sample + slack, ceiling))
    return all(map(_is_between, low, actions, high)) and len(actions) == len(low)


def _is_between(least: np.ndarray, action: np.ndarray, most: np.ndarray) -> bool:
    # C gives every action as a float, whatever the dtype of its space.
    rounding = np.spacing(np.abs(action)) if action.dtype != least.dtype else 0
    action = action.astype(least.dtype) if least.dtype == np.float16 else action
    return action.shape == least.shape and bool(
        ((least <= action + rounding) & (action - rounding <= most)).all()
    )
