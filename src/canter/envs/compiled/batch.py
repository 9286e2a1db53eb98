"""Runs many copies of a JAX environment, with time limits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.envs.compiled.base import JaxEnvironment
from canter.envs.contract import Behavior
from canter.envs.reading import AS_DECLARED, Reading
from canter.envs.spaces import describe
from canter.errors import CanterError
from canter.policy.arrays import Array
from canter.policy.spaces import Leaf, Leaves, assemble, leaves_of, split


class Copies(NamedTuple):
    """The state of each copy of the environment. Every array is [N, ...]."""

    state: Any
    elapsed: Array  # Steps into the episode.


class Result(NamedTuple):
    reward: Array
    next_observation: Leaves
    terminated: Array
    truncated: Array


@dataclass(frozen=True)
class CompiledBatch:
    env: JaxEnvironment
    time_limit: int | None
    reading: Reading = AS_DECLARED

    def __hash__(self) -> int:
        # It is a static argument of compiled code, and a user's environment may have no hash.
        return hash((type(self.env), self.time_limit))

    def __eq__(self, other: object) -> bool:
        """Equal batches share compiled code. Only Canter's twins are known to be immutable."""
        if not isinstance(other, CompiledBatch) or self.time_limit != other.time_limit:
            return False
        return self is other or (self.is_twin and self.env == other.env)

    @property
    def is_twin(self) -> bool:
        return type(self.env).__module__.startswith(f"{__package__}.twins.")

    @cached_property
    def behavior(self) -> Behavior:
        return Behavior(
            self.reading.describe(self.env.observation_space),
            describe(self.env.action_space, "action"),
            dense=True,
        )

    def start(self, keys: Array) -> tuple[Copies, Leaves]:
        """A new episode for each key, with its first observation."""
        state, observation = jax.vmap(self.env.reset)(keys)
        return Copies(state, jnp.zeros(len(keys), jnp.int32)), self._leaves(observation)

    def step(self, copies: Copies, action: Leaves, keys: Array) -> tuple[Copies, Result]:
        """Step every copy. The caller must reset the copies whose episodes end."""
        state, observation, reward, terminated, cut = jax.vmap(self.env._transition)(
            copies.state, assemble(self.behavior.action_space, iter(action)), keys
        )
        leaves, reached = self._leaves(observation), Copies(state, copies.elapsed + 1)
        truncated = cut | (reached.elapsed >= min(self.time_limit or 2**31, 2**31 - 1))
        return reached, Result(
            reward.astype(jnp.float32), leaves, terminated.astype(bool), truncated
        )

    def _leaves(self, observation: Any) -> Leaves:
        space = self.behavior.observation_space
        return tuple(map(_stored, leaves_of(space), split(space, observation)))


def _stored(leaf: Leaf, values: Array) -> Array:
    """Compiled code cannot raise. So a value that does not fit the leaf becomes one that the
    checks after each rollout refuse: NaN, or a choice below the first."""
    values = jnp.asarray(values)
    stored = (values - leaf.offsets if leaf.offset else values).astype(leaf.stored_dtype)
    if not leaf.is_whole or np.can_cast(values.dtype, leaf.dtype) or leaf.dtype == "uint8":
        return stored
    if leaf.kind == "choice":
        return jnp.where(stored == values, stored, int(min(leaf.low)) - 1)
    return jnp.where(values == values.astype(leaf.dtype.replace("64", "32")), stored, jnp.nan)


def check_functions(env: JaxEnvironment) -> None:
    """Trace a reset and a step, to give clear errors for what would fail in compiled code."""
    name, key = type(env).__name__, jax.ShapeDtypeStruct((2,), jnp.uint32)
    space, actions = CompiledBatch(env, None).behavior[:2]

    def zero_action() -> Any:
        zeros = (jnp.zeros(leaf.shape, leaf.stored_dtype) for leaf in leaves_of(actions))
        return assemble(actions, zeros)

    def traced(function: Any, wanted: str, *arguments: Any) -> tuple[Any, ...]:
        result = jax.eval_shape(lambda *given: function(*given), *arguments)
        if not isinstance(result, tuple) or len(result) != len(wanted.split()):
            raise CanterError(f"{name}.{function.__name__} must return ({wanted}).")
        for leaf, values in zip(leaves_of(space), split(space, result[1]), strict=True):
            if (shape := getattr(values, "shape", None)) != leaf.shape:
                raise CanterError(
                    f"{name}.{function.__name__} returned an observation of shape {shape}, but "
                    f"the observation space {leaf} needs an array of shape {leaf.shape}."
                )
            if leaf.stored_dtype == np.uint8 and not np.can_cast(values.dtype, np.uint8):
                raise CanterError(
                    f"{name} returns an observation of {values.dtype} for the space {leaf}, which "
                    "is uint8 and cannot hold fractions or large values. Return that dtype, or "
                    "declare a Box with dtype=np.float32."
                )
        return result

    before, _ = traced(env.reset, "state, observation", key)
    wanted = "state, observation, reward, terminated"
    after, _, reward, terminated = traced(
        env.step, wanted, before, jax.eval_shape(zero_action), key
    )
    if reward.shape != (env.players,) * (env.players > 1) or terminated.shape:
        paid = f"an array of {env.players} numbers" if env.players > 1 else "one number"
        raise CanterError(f"{name}.step must return {paid} as reward and one as terminated.")
    if env.players > 1:
        turn = jax.eval_shape(lambda state: jnp.asarray(env.turn(state)), before)
        if turn.shape or turn.dtype.kind not in "iu":
            raise CanterError(f"{name}.turn must return one whole number, not {turn}.")
    forms = [
        jax.tree.map(lambda part: f"{part.dtype}{list(part.shape)}", s) for s in (before, after)
    ]
    if forms[0] != forms[1]:
        raise CanterError(
            f"The state from {name}.reset is {forms[0]}, but from step it is {forms[1]}. "
            "Give both the same shapes and dtypes."
        )
