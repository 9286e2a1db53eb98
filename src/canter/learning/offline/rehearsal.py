"""A second opinion on a policy from logs: whole episodes, in a model of the process.

Fitted Q evaluation judges each action in a logged situation. So it cannot see small changes add up,
and carry the process to where the logs have never been, and where the policy has learned nothing.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Demonstrations
from canter.learning.algorithm import new_key
from canter.learning.offline.passes import along, likeliest
from canter.learning.optimization import Optimizer, Trainable, scheduled
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, join
from canter.policy.blocks.dense import dense, fan_in, init_dense
from canter.policy.observations import Inputs

_WIDTH, _BATCH, _RATE, _STEPS = 128, 256, 3e-3, 3_000
_MOST_ROWS, _MOST_STARTS, _LONGEST = 200_000, 256, 200
_CLEAR = 3.0  # Standard errors.
_OPTIMIZER = Optimizer("adam")


class _Model(NamedTuple):
    """Predicts the change in the observation, the reward, and the chance of a real end."""

    parameters: Parameters
    mean: Array  # Of those, in the logs.
    scale: Array
    least: Array  # Of the next observation, the reward and the end.
    most: Array


def drifts(
    architecture: Architecture,
    shown: Demonstrations,
    policy: Parameters,
    clone: Parameters,
    most_steps: int,
    rng: np.random.Generator,
) -> bool:
    """Whether the policy clearly does worse than the clone, in a model that is fitted to the logs.

    The loss must also be twice the model's own error: the gap between the clone's return in it and
    the logged one. No model is made where observations are more than plain numbers.
    """
    reader, steps = architecture.observations, shown.steps
    is_plain = not (reader.images or reader.layout.sets or architecture.memory)
    has_masks = architecture.separate_mask or reader.mask_parts
    if has_masks or not is_plain or any(leaf.kind != "box" for leaf in reader.leaves):
        return False
    starts, lengths, logged = _stretches(shown)
    if len(starts) < 10 or lengths.max() < 2:
        return False
    rows = rng.permutation(np.flatnonzero(shown.is_whole))[:_MOST_ROWS]
    read = partial(along, lambda *both: tuple(own.vector for own in both), architecture, policy)
    (now, after), first = read(steps, rows), read(steps, starts)[0]
    inputs = join([now, *architecture.actions.features(steps.sample[rows])])
    results = np.float32(np.column_stack([after, steps.reward[rows], steps.terminated[rows]]))
    model = _fitted(architecture, inputs, results, min(_STEPS, most_steps), rng)
    own, cloned = (
        np.asarray(_returns(architecture, model, weights, first, lengths), float)
        for weights in (policy, clone)
    )
    loss, error = (cloned - own).mean(), (cloned - own).std(ddof=1) / math.sqrt(len(starts))
    return bool(loss > max(_CLEAR * error, 2 * abs(cloned.mean() - logged.mean())))


def _stretches(shown: Demonstrations) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts the episodes into stretches. Returns their first rows, lengths and logged returns."""
    steps, ends = shown.steps, np.flatnonzero(shown.steps.ended) + 1
    longest = min(int(np.diff(ends, prepend=0).max()), _LONGEST)
    rows = np.arange(ends[-1])
    episode = np.searchsorted(ends, rows, side="right")
    starts = rows[(rows - np.append(0, ends)[episode]) % longest == 0]
    returns = np.add.reduceat(steps.reward.astype(float), starts)
    # An episode that really ended might have gone on under another policy.
    stops = np.where(steps.terminated[ends - 1], ends + longest, ends)[episode[starts]]
    kept = slice(None, None, math.ceil(len(starts) / _MOST_STARTS))
    return starts[kept], np.minimum(stops - starts, longest)[kept], returns[kept]


def _outputs(architecture: Architecture, parameters: Parameters, values: Array) -> Array:
    for layer, activation in enumerate(("swish", "swish", None)):
        values = dense(parameters, str(layer), values, architecture.output_arithmetic, activation)
    return values


def _fitted(
    architecture: Architecture, inputs: Array, results: Array, steps: int, rng: np.random.Generator
) -> _Model:
    targets, observed = results.copy(), results.shape[1] - 2
    targets[:, :observed] -= inputs[:, :observed]
    mean, scale = targets.mean(axis=0), targets.std(axis=0) + 1e-12
    sizes, parameters = (inputs.shape[1], _WIDTH, _WIDTH, results.shape[1]), Parameters()
    for layer in range(3):
        parameters |= init_dense(rng, str(layer), sizes[layer], sizes[layer + 1], fan_in)

    @jax.jit
    def fit(network: Trainable, inputs: Array, targets: Array, key: Array) -> Parameters:
        def loss(parameters: Parameters, rows: Array) -> Array:
            return ((_outputs(architecture, parameters, inputs[rows]) - targets[rows]) ** 2).mean()

        def step(network: Trainable, drawn: tuple[Array, Array]) -> tuple[Trainable, None]:
            gradient = jax.grad(loss)(network.parameters.unpack(), drawn[0])
            return _OPTIMIZER.step(network, gradient, scheduled(_RATE, "cosine", drawn[1])), None

        rows = jax.random.randint(key, (steps, _BATCH), 0, len(inputs))
        return jax.lax.scan(step, network, (rows, jnp.arange(steps) / steps))[0].parameters.unpack()

    network = _OPTIMIZER.init(parameters, architecture.instruction_set)
    found = fit(network, inputs, (targets - mean) / scale, new_key(rng))
    return _Model(found, mean, scale, results.min(axis=0), results.max(axis=0))


@partial(jax.jit, static_argnums=0)
def _returns(
    architecture: Architecture, model: _Model, weights: Parameters, first: Array, lengths: Array
) -> Array:
    def step(carry: tuple[Array, Array], time: Array) -> tuple[tuple[Array, Array], Array]:
        now, goes_on = carry
        action = architecture.actions.features(likeliest(architecture, weights, Inputs(now)))
        outputs = _outputs(architecture, model.parameters, join([now, *action]))
        results = model.mean + model.scale * outputs + jnp.pad(now, ((0, 0), (0, 2)))
        results = results.clip(model.least, model.most)
        paid = goes_on * (time < lengths) * results[:, -2]
        return (results[:, :-2], goes_on * (results[:, -1] < 0.5)), paid

    return jax.lax.scan(step, (first, jnp.ones(len(first))), np.arange(_LONGEST))[1].sum(axis=0)
