"""All the auxiliary objectives of one algorithm, as the one thing that its update calls."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.rollouts import blank_experience
from canter.learning.auxiliary.base import Auxiliary, Context, RewardInputs
from canter.learning.auxiliary.examples import Examples
from canter.learning.optimization import Metrics
from canter.policy.arrays import Array, Parameters
from canter.policy.observations import Inputs


class Objectives(NamedTuple):
    members: tuple[Auxiliary, ...] = ()
    task_weight: float = 1.0  # Of the environment's reward, beside theirs.

    @property
    def rewarding(self) -> list[Auxiliary]:
        return [member for member in self.members if member.gamma is not None]

    @property
    def guiding(self) -> list[Auxiliary]:
        return [member for member in self.members if member.has_actor_loss]

    @property
    def sources(self) -> list[str]:
        """The names of the demonstrations that they need."""
        return sorted({member.source for member in self.members if member.source})

    def init(self, rng: np.random.Generator) -> dict[str, Any] | None:
        states = {member.name: member.init(rng) for member in self.members}
        return {name: state for name, state in states.items() if state is not None} or None

    def blank_examples(self) -> dict[str, Examples] | None:
        """Placeholders in a first state, for the real ones or for those of a checkpoint."""
        return {
            member.source: Examples.of(blank_experience(member.architecture, 1).transitions)
            for member in self.members
            if member.source
        } or None

    def rewards(self, context: Context, steps: RewardInputs, task_reward: Array) -> Array:
        """[B, 1 + rewarding]: the task's reward and each of theirs, with their weights."""
        theirs = (member.rewards(context, steps) for member in self.rewarding)
        return jnp.stack([self.task_weight * task_reward, *theirs], axis=-1)

    def mixed(self, context: Context, by_reward: Array) -> Array:
        """The sum over a last axis like that of `rewards`, with any multipliers."""
        multipliers = [None, *(member.multiplier(context) for member in self.rewarding)]
        if not (given := [own for own in multipliers if own is not None]):
            return by_reward.sum(axis=-1)
        weights = jnp.stack([1.0 if own is None else own for own in multipliers])
        return (by_reward * weights).sum(axis=-1) / (1 + sum(given))

    def discounts(self, gamma: Array, terminated: Array) -> Array:
        """γ for each step, or 0 where nothing follows. With rewards of theirs, it has one more
        axis, as `rewards` does."""
        if not (rewarding := self.rewarding):
            return jnp.where(terminated, 0.0, gamma)
        gammas = jnp.stack([gamma, *(member.gamma or 0.0 for member in rewarding)])
        is_episodic = np.array([True, *(member.is_episodic for member in rewarding)])
        return jnp.where(terminated[..., None] & is_episodic, 0.0, gammas)

    def draw(self, context: Context, key: Array, steps: RewardInputs) -> dict[str, Any] | None:
        return {member.name: member.draw(context, key, steps) for member in self.guiding} or None

    def actor_loss(
        self, context: Context, actor: Parameters, inputs: Inputs, drawn: Any
    ) -> tuple[Array, Metrics]:
        total, metrics = 0.0, Metrics()
        for member in self.guiding:
            loss, own = member.actor_loss(context, actor, inputs, drawn[member.name])
            total, metrics = total + loss, metrics | own
        return total, metrics

    def update(
        self, context: Context, key: Array, count: int, draw: Callable[[Array], RewardInputs]
    ) -> tuple[dict[str, Any], Metrics]:
        """Their states after `count` steps of learning. `draw(key)` gives played steps."""

        def step(states: dict[str, Any], key: Array) -> tuple[dict[str, Any], Metrics]:
            keys, moved, metrics = jax.random.split(key, 3), {}, Metrics()
            steps, now = draw(keys[0]), context._replace(states=states)
            for member in (member for member in self.members if member.name in states):
                moved[member.name], own = member.update(now, steps, keys[1:])
                metrics |= own
            return moved, metrics

        states, metrics = jax.lax.scan(step, context.states, jax.random.split(key, count))
        return states, jax.tree.map(jnp.mean, metrics)


NO_OBJECTIVES = Objectives()
