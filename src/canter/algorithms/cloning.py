"""Fits a policy to demonstrations alone, until it stops improving on a validation share."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.learning.algorithm import Algorithm
from canter.learning.auxiliary.cloning_loss import cloning_losses, predicted
from canter.learning.auxiliary.examples import Examples
from canter.learning.normalization import statistics_of
from canter.learning.optimization import Metrics, Optimizer, Trainable
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters
from canter.policy.blocks.dense import fan_in, orthogonal

_OPTIMIZER = Optimizer("adam")
_MOST_VALIDATION = 4096  # Steps that are scored.
_PATIENCE = 5  # Epochs without a gain, after which the learning rate is cut.
_RATE_CUTS = 2  # Training ends when one more would be due.
_MOST_EPOCHS = 500
_FEWEST_STEPS = 10  # Gradient steps in an epoch.
# A clone needs some noise in order to learn on, and too much would upset it.
_STD_LIMITS = 0.1, 0.3


class Epoch(NamedTuple):
    steps: int  # The examples learned from so far.
    metrics: dict[str, float]
    weights: Parameters | None  # Those of the policy, if it is the best so far.


class _Data(NamedTuple):
    statistics: Parameters
    examples: Examples
    is_validation: Array


def validation_rows(is_first: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """[N] flags. Whole episodes if there are enough, since neighbouring steps are nearly alike.
    But one long episode, such as a whole session, may show what no other does."""
    parts = np.cumsum(is_first) - 1
    if (parts[-1] + 1) * share < 2 or np.bincount(parts).max() > 2 * share * len(parts):
        parts = np.arange(len(parts)) // max(1, min(20, len(parts) // 50))
    count = min(max(1, round((parts[-1] + 1) * share)), parts[-1])
    return np.isin(parts, rng.permutation(parts[-1] + 1)[:count])


def fit(
    algorithm: Algorithm, examples: Examples, is_validation: np.ndarray, rng: np.random.Generator
) -> Iterator[Epoch]:
    settings, architecture = algorithm.settings, algorithm.architecture
    statistics = statistics_of(architecture.observations, examples.observation)
    length = settings.sequence_length
    data = jax.device_put(_Data(statistics, examples, is_validation))
    first = architecture.init(rng, orthogonal(math.sqrt(2), biased=True), fan_in)
    actor = _OPTIMIZER.init(first, architecture.instruction_set)
    training, validation = np.flatnonzero(~is_validation), np.flatnonzero(is_validation)
    if architecture.memory:  # `Examples.batch` takes the starts of its sequences from the front.
        starts = validation[::length][: max(1, _MOST_VALIDATION // length)]
        validation = np.resize(starts, len(starts) * length)
    else:
        validation = rng.permutation(validation)[:_MOST_VALIDATION]
    shape = max(len(training) // settings.batch_rows, _FEWEST_STEPS), settings.batch_rows
    baselines = _constant_guess(architecture, examples.sample, is_validation)
    rate, best, waited, cuts = settings.learning_rate, math.inf, 0, 0
    for epoch in range(1, _MOST_EPOCHS + 1):
        actor, loss = _descend(architecture, length, data, actor, rng.choice(training, shape), rate)
        scores = jax.tree.map(float, _score(architecture, length, data, actor, validation))
        weights, waited = None, waited + 1
        if (own := scores["held_out_loss"]) < best:
            waited = 0 if own < best - max(0.005 * own, 1e-5) else waited
            best, parameters = own, jax.tree.map(np.array, actor).parameters.unpack()
            weights = statistics | _with_noise(
                algorithm, parameters, scores.get("held_out_error", 0)
            )
        metrics = {"cloning_loss": float(loss), **scores, **baselines, "learning_rate": rate}
        yield Epoch(epoch * math.prod(shape), metrics, weights)
        if waited == _PATIENCE:
            rate, waited, cuts = rate / 3, 0, cuts + 1
        if cuts > _RATE_CUTS:
            return


def _mean(values: Array, counts: Array) -> Array:
    return (values * counts).sum() / jnp.maximum(counts.sum(), 1)


@partial(jax.jit, static_argnums=(0, 1))
def _descend(
    architecture: Architecture, length: int, data: _Data, actor: Trainable, rows: Array, rate: Array
) -> tuple[Trainable, Array]:
    statistics, examples, is_validation = data

    def step(actor: Trainable, rows: Array) -> tuple[Trainable, Array]:
        shown = examples.batch(architecture, statistics, rows, length)

        def loss_of(parameters: Parameters) -> Array:
            return _mean(cloning_losses(architecture, parameters, shown), ~is_validation[shown.row])

        loss, gradient = jax.value_and_grad(loss_of)(actor.parameters.unpack())
        return _OPTIMIZER.step(actor, gradient, rate), loss

    actor, losses = jax.lax.scan(step, actor, rows)
    return actor, losses.mean()


@partial(jax.jit, static_argnums=(0, 1))
def _score(
    architecture: Architecture, length: int, data: _Data, actor: Trainable, rows: Array
) -> Metrics:
    statistics, examples, is_validation = data
    shown = examples.batch(architecture, statistics, rows, length)
    parameters = actor.parameters.unpack()
    counts, size = is_validation[shown.row], architecture.actions.continuous_size
    errors = architecture.output.mode(predicted(architecture, parameters, shown)) - shown.sample
    losses = cloning_losses(architecture, parameters, shown)
    # No one large mistake should decide. For a choice, 1 - exp(-loss) is the chance of another.
    metrics = {"held_out_loss": _mean(jnp.log1p(losses) if size else -jnp.expm1(-losses), counts)}
    if size:
        squares = (errors[:, :size] ** 2).mean(axis=1)
        metrics["held_out_error"] = architecture.action_scale * _mean(squares, counts) ** 0.5
    if architecture.actions.branches:
        metrics["held_out_accuracy"] = _mean((errors[:, size:] == 0).mean(axis=1), counts)
    return metrics


def _constant_guess(
    architecture: Architecture, sample: np.ndarray, is_validation: np.ndarray
) -> dict[str, float]:
    """What the best single action for all the demonstrations scores on the validation steps."""
    size, validation, found = architecture.actions.continuous_size, sample[is_validation], {}
    if size:
        errors = (validation - sample.mean(axis=0))[:, :size]
        found["constant_error"] = architecture.action_scale * np.mean(errors**2) ** 0.5
    if architecture.actions.branches:
        commonest = [np.bincount(column.astype(int)).argmax() for column in sample[:, size:].T]
        found["constant_accuracy"] = np.mean(validation[:, size:] == commonest)
    return {name: float(value) for name, value in found.items()}


def _with_noise(algorithm: Algorithm, parameters: Parameters, error: float) -> Parameters:
    """Cloning sets only the likeliest action. Samples get about as much noise as its own error."""
    architecture, epsilon = algorithm.architecture, getattr(algorithm.settings, "final_epsilon", 0)
    std = float(np.clip(error, *_STD_LIMITS)) / architecture.action_scale
    return architecture.output.with_noise(parameters, std, epsilon)
