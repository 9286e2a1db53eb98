"""Gradient steps on each network as one flat vector, so that a step is a few large operations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.config.common import AlgorithmSettings, Schedule
from canter.native import ffi
from canter.native import optimizer as kernels
from canter.policy.arrays import Array, Parameters, namespace

# Metrics whose names start with an underscore stay out of metrics.csv.
Metrics = dict[str, Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """Named arrays, flattened and concatenated in the order of their names."""

    vector: Array
    layout: tuple[tuple[str, tuple[int, ...]], ...] = field(metadata={"static": True})
    instruction_set: str | None = field(default=None, metadata={"static": True})  # Of its kernels.

    @classmethod
    def of(cls, parameters: Parameters, instruction_set: str | None = None) -> "Packed":
        pieces = [piece.reshape(-1) for piece in _in_order(parameters)]
        layout = tuple((name, parameters[name].shape) for name in sorted(parameters))
        return cls(namespace(pieces[0]).concat(pieces), layout, instruction_set)

    def unpack(self) -> Parameters:
        if self.instruction_set and not isinstance(self.vector, np.ndarray):
            return unpack_together(self)[0]
        parameters, start = {}, 0
        for name, shape in self.layout:
            parameters[name] = self.vector[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)
        return parameters

    def span(self, name: str) -> slice | None:
        """Where the array of this name is in the vector, or None if there is no such array."""
        start = 0
        for own_name, shape in self.layout:
            if own_name == name:
                return slice(start, start + math.prod(shape))
            start += math.prod(shape)
        return None

    def like(self, parameters: Parameters) -> "Packed":
        """Pack the arrays of `parameters` that have the same names as the arrays here."""
        return Packed.of({name: parameters[name] for name, _ in self.layout}, self.instruction_set)

    def copy(self) -> "Packed":
        return replace(self, vector=self.vector.copy())

    def towards(self, other: "Packed", share: float) -> "Packed":
        """θ' ← τ θ + (1 - τ) θ'"""
        if self.instruction_set:
            run = partial(ffi.run, self.instruction_set)
            moved = kernels.approach(run, self.vector, other.vector, jnp.float32(share))
            return replace(self, vector=moved)
        return replace(self, vector=self.vector + share * (other.vector - self.vector))


def unpack_together(*networks: Packed) -> list[Parameters]:
    """Each one's `unpack`. In one call, each stays in the cache of the thread that will use it."""
    if not (instruction_set := networks[0].instruction_set):
        return [network.unpack() for network in networks]
    vectors = [(network.vector, [shape for _, shape in network.layout]) for network in networks]
    found = kernels.split(partial(ffi.run, instruction_set), vectors)
    return [
        {name: piece for (name, _), piece in zip(network.layout, pieces, strict=True)}
        for network, pieces in zip(networks, found, strict=True)
    ]


def _in_order(parameters: Parameters) -> list[Array]:
    return [parameters[name] for name in sorted(parameters)]


class OptimizerState(NamedTuple):
    """The names are Optax's."""

    count: Array
    mu: Array | None  # The gradient's running mean. RMSProp has none.
    nu: Array  # The running mean of its square.


class Trainable(NamedTuple):
    parameters: Packed
    optimizer_state: OptimizerState

    def with_parameters(self, parameters: Parameters) -> "Trainable":
        return self._replace(parameters=self.parameters.like(parameters))

    def taking(self, critic: Parameters) -> "Trainable":
        """With another critic's weights, if it has the same layers. Where this one has outputs for
        further rewards, those follow the task's, and stay as they are."""
        mine = {name: own.copy() for name, own in self.parameters.unpack().items()}
        for name, own in mine.items():
            theirs, axes = critic.get(name), slice(-1 if "value" in name.split(".") else None)
            if theirs is None or theirs.shape[axes] != own.shape[axes]:
                return self
            own[..., : theirs.shape[-1]] = theirs
        return self.with_parameters(mine)


@dataclass(frozen=True)
class Optimizer:
    name: str
    adam_epsilon: float = 1e-8

    def init(self, parameters: Parameters, instruction_set: str | None = None) -> Trainable:
        packed = Packed.of(parameters, instruction_set)
        mu = np.zeros_like(packed.vector) if self.name == "adam" else None
        state = OptimizerState(np.zeros((), np.int32), mu, np.zeros_like(packed.vector))
        return Trainable(packed, state)

    def step(
        self,
        network: Trainable,
        gradient: Parameters,
        learning_rate: Array,
        limit: float | None = None,
    ) -> Trainable:
        """Take one step against the gradient, scaled down to a norm of at most `limit`."""
        return self.step_together([network], [gradient], [learning_rate], limit)[0]

    def step_together(
        self,
        networks: Sequence[Trainable],
        gradients: Sequence[Parameters],
        learning_rates: Sequence[Array],
        limit: float | None = None,
    ) -> list[Trainable]:
        """`step` for each network. The limit is on the joint norm of all the gradients."""
        own = zip(networks, gradients, learning_rates, strict=True)
        if instruction_set := networks[0].parameters.instruction_set:
            descents = [
                kernels.Descent(
                    packed.vector, mu, nu, count, jnp.float32(rate), _in_order(gradient)
                )
                for (packed, (count, mu, nu)), gradient, rate in own
            ]
            run = partial(ffi.run, instruction_set)
            constants = np.array(self._constants, np.float32)
            found = kernels.descend(
                run, descents, constants, limit if limit is None else jnp.float32(limit)
            )
            return [
                Trainable(replace(packed, vector=vector), OptimizerState(count, mu, nu))
                for (packed, _), (vector, mu, nu, count) in zip(networks, found, strict=True)
            ]
        factor, moved = _clipping_factor(limit, gradients), []
        for (packed, state), gradient, rate in own:
            direction, state = self._direction(Packed.of(gradient).vector * factor, state)
            moved.append(Trainable(replace(packed, vector=packed.vector - rate * direction), state))
        return moved

    @property
    def _constants(self) -> tuple[float, float, float]:
        """β₁, β₂ and ε."""
        return (0.9, 0.999, self.adam_epsilon) if self.name == "adam" else (0.0, 0.99, 1e-5)

    def _direction(self, gradient: Array, state: OptimizerState) -> tuple[Array, OptimizerState]:
        import optax  # A run with kernels need not wait for it to load.

        if self.name == "adam":
            direction, new = optax.scale_by_adam(*self._constants).update(gradient, state)
            return direction, OptimizerState(*new)
        _, decay, epsilon = self._constants
        rule = optax.scale_by_rms(decay, epsilon, eps_in_sqrt=False, bias_correction=True)
        direction, new = rule.update(gradient, state)
        return direction, OptimizerState(new.count, None, new.nu)


def _clipping_factor(limit: float | None, gradients: Sequence[Parameters]) -> Array:
    """The one factor that brings the gradients to a joint norm of at most `limit`."""
    if limit is None:
        return 1.0
    vectors = [Packed.of(gradient).vector for gradient in gradients]
    return limit / jnp.maximum(jnp.sqrt(sum(jnp.dot(vector, vector) for vector in vectors)), limit)


def scheduled(value: float, schedule: Schedule, progress: Array, final: float = 0.0) -> Array:
    """A setting's value at `progress`, which goes from 0 at the first update towards 1."""
    if schedule == "constant":
        return jnp.asarray(value)
    left = jnp.maximum(1 - progress, 0.0)
    if schedule == "cosine":  # ½ (1 + cos(π × progress)), of Loshchilov and Hutter 2017.
        left = jnp.sin(0.5 * math.pi * left) ** 2
    return final + (value - final) * left


def learning_rates(settings: AlgorithmSettings, progress: Array) -> tuple[Array, Array]:
    """The actor's and the critic's learning rates at this point of the run."""
    actor, critic = settings.learning_rate, settings.critic_learning_rate
    decay = scheduled(1.0, settings.learning_rate_schedule, progress)
    actor_rate = actor * decay
    if (share := settings.critic_warmup) is not None:
        # The actor waits for that share of the run, and then speeds up over as long again.
        actor_rate = actor_rate * jnp.clip(progress / share - 1, 0.0, 1.0)
    return actor_rate, (actor if critic is None else critic) * decay


def select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda left, right: jnp.where(condition, left, right), chosen, otherwise)


def every(period: int, number: Array, step: Callable[[], Any], unchanged: Any) -> Any:
    """`step()` where `number` is a multiple of `period`."""
    return step() if period == 1 else jax.lax.cond(number % period == 0, step, lambda: unchanged)
