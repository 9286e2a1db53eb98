"""Gradient steps on each network as one flat vector, so that a step is a few large operations."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from canter.config.algorithms import AlgorithmSettings, Schedule
from canter.policy.arrays import Array, Parameters, namespace


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """Named arrays, flattened and concatenated in the order of their names."""

    vector: Array
    layout: tuple[tuple[str, tuple[int, ...]], ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, parameters: Parameters) -> "Packed":
        names = sorted(parameters)
        pieces = [parameters[name].reshape(-1) for name in names]
        layout = tuple((name, parameters[name].shape) for name in names)
        return cls(namespace(pieces[0]).concat(pieces), layout)

    def unpack(self) -> Parameters:
        parameters, start = {}, 0
        for name, shape in self.layout:
            parameters[name] = self.vector[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)
        return parameters

    def like(self, parameters: Parameters) -> "Packed":
        """Pack the arrays of `parameters` that have the same names as the arrays here."""
        return Packed.of({name: parameters[name] for name, _ in self.layout})

    def towards(self, other: "Packed", share: float) -> "Packed":
        """θ' ← τ θ + (1 - τ) θ'"""
        return Packed(self.vector + share * (other.vector - self.vector), self.layout)


class Trainable(NamedTuple):
    parameters: Packed
    optimizer_state: Any

    def with_parameters(self, parameters: Parameters) -> "Trainable":
        return self._replace(parameters=self.parameters.like(parameters))


@dataclass(frozen=True)
class Optimizer:
    name: str
    adam_epsilon: float = 1e-8

    @property
    def _rule(self) -> Any:
        if self.name == "adam":
            return optax.scale_by_adam(eps=self.adam_epsilon)
        return optax.scale_by_rms(0.99, eps=1e-5, eps_in_sqrt=False, bias_correction=True)

    def init(self, parameters: Parameters) -> Trainable:
        packed = Packed.of(parameters)
        # Both optimisers start from zeros. Calling Optax's `init` would compile once per array.
        shapes = jax.eval_shape(self._rule.init, packed.vector)
        return Trainable(
            packed, jax.tree.map(lambda part: np.zeros(part.shape, part.dtype), shapes)
        )

    def step(self, network: Trainable, gradient: Array, learning_rate: Array) -> Trainable:
        direction, state = self._rule.update(gradient, network.optimizer_state)
        vector = network.parameters.vector - learning_rate * direction
        return Trainable(Packed(vector, network.parameters.layout), state)


def clip_gradients(limit: float | None, *gradients: Parameters) -> list[Array]:
    """Flatten the gradients, and scale them by one factor to a joint norm of at most `limit`."""
    vectors = [Packed.of(gradient).vector for gradient in gradients]
    if limit is None:
        return vectors
    norm = jnp.sqrt(sum(jnp.dot(vector, vector) for vector in vectors))
    return [vector * (limit / jnp.maximum(norm, limit)) for vector in vectors]


def _in_pieces(batch: Any) -> Any:
    """Reshape [N, ...] to [pieces, rows, ...]. A piece fits a CPU's cache, or keeps a GPU busy."""
    device = jax.config.values["jax_default_device"] or jax.devices()[0]
    size, fewest = len(jax.tree.leaves(batch)[0]), 32 if device.platform == "cpu" else 2048
    rows = next((rows for rows in range(fewest, size) if size % rows == 0), size)
    return jax.tree.map(lambda array: array.reshape(-1, rows, *array.shape[1:]), batch)


def map_in_pieces(function: Callable[[Any], Any], batch: Any) -> Any:
    """Compute `function(batch)` a piece at a time. `function` must treat rows independently."""
    results = jax.lax.map(function, _in_pieces(batch))
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), results)


def mean_in_pieces(mean_over: Callable[[Any], Any], batch: Any) -> Any:
    """Compute `mean_over(batch)`, a mean over rows, a piece at a time."""
    pieces = _in_pieces(batch)
    share = 1 / len(jax.tree.leaves(pieces)[0])

    def add(total: Any, piece: Any) -> tuple[Any, None]:
        return jax.tree.map(lambda old, new: old + new * share, total, mean_over(piece)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(mean_over, batch))
    return jax.lax.scan(add, zeros, pieces)[0]


def scheduled(value: float, schedule: Schedule, progress: Array, final: float = 0.0) -> Array:
    """A setting's value at `progress`, which goes from 0 at the first update towards 1."""
    if schedule == "constant":
        return jnp.asarray(value)
    return final + (value - final) * jnp.maximum(1 - progress, 0.0)


def learning_rates(settings: AlgorithmSettings, progress: Array) -> tuple[Array, Array]:
    """The actor's and the critic's learning rates at this point of the run."""
    actor, critic = settings.learning_rate, settings.critic_learning_rate
    decay = scheduled(1.0, settings.learning_rate_schedule, progress)
    return actor * decay, (actor if critic is None else critic) * decay


def select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda left, right: jnp.where(condition, left, right), chosen, otherwise)
