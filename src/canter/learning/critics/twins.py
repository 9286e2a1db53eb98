"""The critics of TD3 and SAC: two of Q(s, a), whose lesser estimate counters overestimation."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from canter.errors import CanterError
from canter.learning.algorithm import Algorithm
from canter.learning.optimization import Metrics, Trainable
from canter.learning.replay.batches import Batch
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters
from canter.policy.blocks.dense import fan_in, init_dense
from canter.policy.blocks.sets import output_count
from canter.policy.blocks.stacks import side_by_side
from canter.policy.critics import TWINS, q_count, q_stacks, twin_networks
from canter.policy.observations import Inputs

WARM_START_PATHS = ("networks.critics.parameters", "networks.target_critics", "normalizer.returns")


class Fit(NamedTuple):
    """What a critic's loss finds on its way."""

    errors: Array  # [B]: the larger of the twins' errors, for priorities.
    statistics: Array = None  # Of the batch, for critics that normalise by it.


@dataclass(frozen=True)
class TwinCritics:
    """Its methods are the interface of every critic that learns from replay."""

    algorithm: Algorithm

    # For SAC: the critics' steps for each of the actor's, and the ½ of its paper's loss.
    actor_delay: ClassVar[int] = 1
    loss_factor: ClassVar[float] = 0.5

    @property
    def architecture(self) -> Architecture:
        return self.algorithm.architecture

    @property
    def multiplications(self) -> int:
        """For one observation, in any layers besides those of `architecture.critic`."""
        return 0

    def check_spaces(self) -> None:
        """Raise if it cannot value these actions."""

    def init(self, rng: np.random.Generator) -> Parameters:
        pointer = self.architecture.set_layout.pointer
        outputs = output_count(q_count(self.architecture), pointer) * self.algorithm.value_count
        critics: Parameters = {}
        for name, network in twin_networks(self.architecture).items():
            critics |= network.init(rng, fan_in)
            critics |= init_dense(rng, f"{name}.value", network.size, outputs, fan_in)
        return critics

    def values(self, critics: Parameters, inputs: Inputs, action: Array | None) -> list[Array]:
        """Q₁ and Q₂, each [B, outputs]: one output, or one for each value of each choice. `action`
        is the continuous part. Rewards that are valued apart add a first axis."""
        # One after the other, so that a twin which the caller leaves unused is never computed.
        stacks = q_stacks(self.architecture, critics, inputs, action)
        return [self._by_reward(stack.output()) for stack in stacks]

    def next_values(self, critics: Parameters, batch: Batch, next_action: Array) -> list[Array]:
        return self._both(critics, batch.next_inputs, next_action)

    def loss(
        self, critics: Parameters, batch: Batch, target: Array, next_action: Array = None
    ) -> tuple[Array, Fit]:
        """E[(Q(s, a) - y)²], summed over the twins."""
        first, second = (q - target for q in self.taken_values(critics, batch))
        errors = jnp.maximum(abs(first), abs(second))
        return batch.mean(first**2) + batch.mean(second**2), Fit(errors)

    def saved_weights(self, critics: Parameters, statistics: Array = None) -> Parameters:
        """Those that `Policy.value` needs: the task's value alone."""
        count, last = self.algorithm.value_count, [name for name in critics if ".value." in name]
        return critics | {name: np.split(critics[name], count, axis=-1)[0] for name in last}

    def measure(self, critics: Parameters, batch: Batch, target: Array) -> Metrics:
        twins = self.taken_values(critics, batch)
        errors = (jnp.mean((q - target) ** 2) for q in twins)
        losses = {f"{name}_loss": error for name, error in zip(TWINS, errors, strict=True)}
        return {"q_value": twins[0].mean()} | losses

    # The next four methods matter only to critics with normalised layers.

    def first_statistics(self) -> np.ndarray | None:
        return None

    def running_statistics(self, so_far: Array, fit: Fit) -> Array:
        return so_far

    def constrained(self, critics: Trainable) -> Trainable:
        """Called once before each update."""
        return critics

    def for_actor(self, before: Parameters, after: Parameters, fit: Fit) -> Parameters:
        """The parameters that judge the actor, from those around the step that found `fit`."""
        return after

    def _both(self, critics: Parameters, inputs: Inputs, action: Array | None) -> list[Array]:
        """`values`, for a caller that uses both."""
        twins = side_by_side(*q_stacks(self.architecture, critics, inputs, action))
        return list(map(self._by_reward, twins))

    def _by_reward(self, q: Array) -> Array:
        count = self.algorithm.value_count
        return q if count == 1 else q.reshape(len(q), count, -1).swapaxes(0, 1)

    def taken_values(self, critics: Parameters, batch: Batch) -> list[Array]:
        """Q₁ and Q₂ of the replayed actions."""
        size = self.architecture.actions.continuous_size
        chosen = [
            batch.action[:, column, None] == np.arange(count, dtype=np.float32)
            for column, count in enumerate(self.architecture.actions.branches, size)
        ]
        twins = self._both(critics, batch.inputs, batch.action[:, :size] if size else None)
        if not chosen:
            return [q[..., 0] for q in twins]
        return [(q * jnp.concat(chosen, axis=-1)).sum(axis=-1) for q in twins]


def check_bounded(algo: str, architecture: Architecture) -> None:
    if not architecture.actions.bounded:
        raise CanterError(
            f"{algo} needs finite bounds on every action, and these are "
            f"{architecture.action_space}. Give the Box real bounds, or use ppo or a2c."
        )
