"""Twin critics that predict a distribution over returns, with normalised layers and weights.

The recipe is that of XQC (Palenicek et al. 2025) and FlashSAC: batch normalisation, unit-length
weights and a cross-entropy loss together keep the critic's gradients steady, so that it can take
large steps. The labels are Gaussians around a scalar target (HL-Gauss, Farebrother et al. 2024).

The replayed pairs (s, a) and the pairs (s', a') that follow them are always normalised as one batch
(CrossQ, Bhatt et al. 2024). The two have different distributions, and statistics from the first
alone make the critics learn far worse.
"""

from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from canter.errors import CanterError
from canter.learning.critics.twins import Fit, TwinCritics
from canter.learning.normalization import RETURN_LIMIT
from canter.learning.optimization import Trainable
from canter.learning.replay.batches import Batch
from canter.native.layers import StackLayer
from canter.policy import critics as saved
from canter.policy.arrays import Array, Parameters, join, namespace
from canter.policy.blocks.base import Network
from canter.policy.blocks.dense import dense_layer, fan_in, init_dense, orthogonal
from canter.policy.blocks.stacks import (
    NORMALIZATION_EPSILON,
    Moments,
    Stack,
    side_by_side,
    with_moments,
)
from canter.policy.critics import TWINS, encoded_by_twins, twin_encoders
from canter.policy.observations import Inputs

LAYERS = 3
ATOMS = np.linspace(-RETURN_LIMIT, RETURN_LIMIT, 64, dtype=np.float32)
_LABEL_STD = 0.75 * (ATOMS[1] - ATOMS[0])
# Parameters that have this key are normalised by it, and not by their batch.
STATISTICS = "statistics"
_PARTS = ("direction", "gain", "shift")  # Of each layer.


def labels(target: Array) -> Array:
    """[B, atoms]: probabilities whose mean is the target, unless that is near the atoms' ends."""
    distance = ATOMS - jnp.clip(target, ATOMS[0], ATOMS[-1])[:, None]
    density = jnp.exp(distance * distance * (-0.5 / _LABEL_STD**2))  # Never 0 at the nearest atom.
    return density / density.sum(axis=-1, keepdims=True)


def expectation(logits: Array) -> Array:
    odds = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
    return (odds * ATOMS).sum(axis=-1) / odds.sum(axis=-1)


class DistributionalCritics(TwinCritics):
    actor_delay, loss_factor = 2, 1.0

    @property
    def width(self) -> int:
        return self.algorithm.settings.critic_width

    @property
    def multiplications(self) -> int:
        return (LAYERS - 1) * self.width**2

    def check_spaces(self) -> None:
        if self.architecture.actions.branches:
            raise CanterError(
                "critic_width needs actions that are all continuous, and these are "
                f"{self.architecture.action_space}. Leave out critic_width."
            )

    def init(self, rng: np.random.Generator) -> Parameters:
        zeros, ones = np.zeros(self.width, np.float32), np.ones(self.width, np.float32)
        critics: Parameters = {}
        for name, encoders in self._encoders.items():
            critics |= encoders.init(rng, fan_in)
            for layer, inputs in enumerate([encoders.size] + [self.width] * (LAYERS - 1)):
                weight, _ = orthogonal(1.0)(rng, inputs, self.width)
                critics[f"{name}.{layer}.direction"] = np.float32(_unit_columns(weight))
                critics |= {f"{name}.{layer}.gain": ones, f"{name}.{layer}.shift": zeros}
            critics |= init_dense(rng, f"{name}.atoms", self.width, len(ATOMS), orthogonal(0.0))
        return critics

    def first_statistics(self) -> np.ndarray:
        """[twins, layers, 2, width]: the mean and the variance of each unit."""
        statistics = np.zeros((len(TWINS), LAYERS, 2, self.width), np.float32)
        statistics[:, :, 1] = 1
        return statistics

    def running_statistics(self, so_far: Array, fit: Fit) -> Array:
        """Only `Policy.value` uses them."""
        return so_far + 0.1 * (jnp.array(fit.statistics) - so_far)

    def constrained(self, critics: Trainable) -> Trainable:
        """Normalisation makes a unit blind to the length of its weights. Left alone, they would
        grow, and each step would turn them less. They grow slowly, so once an update is enough."""
        parameters = critics.parameters.unpack()
        directions = [name for name in parameters if name.endswith(".direction")]
        return critics.with_parameters(
            parameters | {name: _unit_columns(parameters[name]) for name in directions}
        )

    def for_actor(self, before: Parameters, after: Parameters, fit: Fit) -> Parameters:
        """With the batch's statistics, they judge any other actions by the same measure."""
        return before | {STATISTICS: fit.statistics}

    def saved_weights(self, critics: Parameters, statistics: Array = None) -> Parameters:
        """The critics with plain dense layers, into which these statistics are folded."""
        critics = critics | {saved.ATOMS: ATOMS}
        for name, layers in zip(TWINS, statistics, strict=True):
            for layer, moments in enumerate(layers):
                prefix = f"{name}.{layer}"
                parts = [critics.pop(f"{prefix}.{part}") for part in _PARTS]
                critics[f"{prefix}.weight"], critics[f"{prefix}.bias"] = _folded(parts, moments)
        return critics

    def values(self, critics: Parameters, inputs: Inputs, action: Array) -> list[Array]:
        """Q₁(s, a) and Q₂(s, a), each [B, 1]."""
        hidden = self._hidden(critics, self._pairs(critics, inputs, action))
        return [expectation(logits)[:, None] for logits in self._logits(critics, hidden)]

    def next_values(self, critics: Parameters, batch: Batch, next_action: Array) -> list[Array]:
        """Q₁(s', a') and Q₂(s', a'), each [B, 1]."""
        features = side_by_side(*self._hidden(critics, self._joined(critics, batch, next_action)))
        later = [Stack(values[len(next_action) :]) for values in features]
        return [expectation(logits)[:, None] for logits in self._logits(critics, later)]

    def loss(
        self, critics: Parameters, batch: Batch, target: Array, next_action: Array = None
    ) -> tuple[Array, Fit]:
        """The twins' cross-entropies."""
        found = with_moments(*self._hidden(critics, self._joined(critics, batch, next_action)))
        twins = self._logits(critics, [Stack(values[: len(target)]) for values, _ in found])
        statistics = [moments for _, moments in found]
        wanted = labels(target)
        losses = sum(jax.nn.logsumexp(own, axis=-1) - (wanted * own).sum(axis=-1) for own in twins)
        errors = jnp.maximum(*(abs(expectation(own) - target) for own in twins))
        return batch.mean(losses), Fit(errors, statistics)

    def _both(self, critics: Parameters, inputs: Inputs, action: Array) -> list[Array]:
        return self.values(critics, inputs, action)

    def _logits(self, critics: Parameters, hidden: list[Stack]) -> list[Array]:
        arithmetic = self.architecture.output_arithmetic
        last = (dense_layer(critics, f"{name}.atoms", arithmetic) for name in TWINS)
        return side_by_side(*map(Stack.then, hidden, last))

    def _pairs(self, critics: Parameters, inputs: Inputs, action: Array) -> list[Array]:
        """What each twin's first layer takes for the pairs (s, a)."""
        return [
            join([own, action]) for own, _ in encoded_by_twins(self.architecture, critics, inputs)
        ]

    def _joined(self, critics: Parameters, batch: Batch, next_action: Array) -> list[Array]:
        """The pairs (s, a), and after them the pairs (s', a')."""
        now = self._pairs(critics, batch.inputs, batch.action)
        after = self._pairs(critics, batch.next_inputs, next_action)
        if self.architecture.memory:  # They only add to the statistics: not worth a second pass.
            after = jax.lax.stop_gradient(after)
        return [jnp.concat(halves) for halves in zip(now, after, strict=True)]

    def _hidden(self, critics: Parameters, pairs: list[Array]) -> list[Stack]:
        """Each twin's hidden layers."""
        return [
            Stack(values, tuple(self._layer(critics, twin, layer) for layer in range(LAYERS)))
            for twin, values in enumerate(pairs)
        ]

    def _layer(self, critics: Parameters, twin: int, layer: int) -> StackLayer:
        direction, gain, shift = parts = [
            critics[f"{TWINS[twin]}.{layer}.{part}"] for part in _PARTS
        ]
        kinds = self.architecture.arithmetic, self.architecture.activation
        if STATISTICS in critics:
            return StackLayer(*_folded(parts, critics[STATISTICS][twin][layer]), *kinds)
        return StackLayer(direction, None, *kinds, "batch", gain, shift)

    @cached_property
    def _encoders(self) -> dict[str, Network]:
        return twin_encoders(self.architecture)


def _unit_columns(weight: Array) -> Array:
    return weight * (weight**2).sum(axis=0) ** -0.5


def _folded(parts: list[Array], moments: Moments) -> tuple[Array, Array]:
    """The weight and the bias of the plain layer that normalises by these moments."""
    (direction, gain, shift), (mean, variance) = parts, moments
    factor = gain / namespace(variance).sqrt(variance + NORMALIZATION_EPSILON)
    return direction * factor, shift - mean * factor
