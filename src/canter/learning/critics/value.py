"""The critic of PPO and A2C: the value of a state, V(s), with generalised advantages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from canter.learning.advantages import Estimates, Steps, flattened, horizons_in
from canter.learning.algorithm import Algorithm
from canter.learning.minibatches import Batch
from canter.learning.optimization import Metrics
from canter.learning.pieces import map_in_pieces
from canter.learning.returns import generalized_advantages, next_values_sparingly
from canter.policy.arrays import Array, Parameters
from canter.policy.blocks.base import Initializer
from canter.policy.blocks.dense import dense_layer, init_dense, orthogonal
from canter.policy.blocks.stacks import Stack, side_by_side
from canter.policy.distributions import Distribution
from canter.policy.observations import Inputs
from canter.policy.spaces import Leaves

SquaredError = Callable[[Array, Batch], Array]  # Of values, against the batch's targets.


@dataclass(frozen=True)
class ValueCritic:
    """Its methods are the interface of every on-policy critic."""

    algorithm: Algorithm

    def init(self, rng: np.random.Generator, hidden: Initializer) -> Parameters:
        """With a shared trunk, that is only the last layer."""
        trunk = self.algorithm.architecture.critic.trunk
        layers = {} if self.algorithm.settings.shared_trunk else trunk.init(rng, hidden)
        return layers | self.last_layer(rng, "value", trunk.size)

    def values(
        self, actor: Parameters, critic: Parameters, batch: Batch
    ) -> tuple[Distribution, Any]:
        """π(· | s) too, since the two may share layers. The values are for `loss`."""
        outputs, values = side_by_side(*self._stacks(actor, critic, batch.inputs))
        distribution = self.algorithm.architecture.output.read(actor, outputs, batch.inputs.mask)
        return distribution, squeezed(values)

    def loss(self, values: Any, batch: Batch, error: SquaredError) -> tuple[Array, Metrics]:
        loss = error(values, batch)
        return loss, {"value_loss": loss}

    def saved_weights(self, critic: Parameters) -> Parameters:
        """Those that `Policy.value` needs: the task's value alone."""
        return critic | {name: critic[name][..., :1] for name in ("value.weight", "value.bias")}

    def estimate(self, actor: Parameters, critic: Parameters, steps: Steps) -> Estimates:
        settings, architecture = self.algorithm.settings, self.algorithm.architecture
        objectives, rollout = self.algorithm.objectives, steps.rollout
        predict = partial(self._predict, actor, critic)

        def value_of(observation: Leaves, recurrent_state: Array) -> Array:
            return predict(steps.read(observation, recurrent_state))[1]

        if architecture.observations.images or architecture.encoder:
            latest, value = map_in_pieces(predict, steps.inputs, architecture.has_kernels)
            # A reward that outlasts its episode needs V(s') after a termination too.
            outlasts = not all(member.is_episodic for member in objectives.rewarding)
            ends = rollout._replace(truncated=rollout.ended, terminated=rollout.terminated & False)
            next_value = next_values_sparingly(
                value_of, ends if outlasts else rollout, value, steps.next_state
            )
        else:
            latest, value = predict(steps.inputs)
            next_value = value_of(flattened(rollout.next_observation), steps.next_state)
        terminated, gamma = rollout.terminated, settings.discount
        interrupted = rollout.interrupted | horizons_in(settings, rollout)
        if objectives.rewarding:
            interrupted = (interrupted | terminated)[..., None]
            gamma = objectives.discounts(gamma, terminated)
            terminated = gamma == 0
        advantage = generalized_advantages(
            rollout.reward,
            value.reshape(rollout.reward.shape),
            next_value.reshape(rollout.reward.shape),
            terminated,
            interrupted,
            gamma,
            settings.gae_lambda,
        ).reshape(value.shape)
        return Estimates(latest, value, value + advantage, advantage)

    def last_layer(self, rng: np.random.Generator, name: str, features: int) -> Parameters:
        return init_dense(rng, name, features, self.algorithm.value_count, orthogonal(1.0))

    def with_output(self, critic: Parameters, name: str, features: Stack) -> Stack:
        arithmetic = self.algorithm.architecture.output_arithmetic
        return features.then(dense_layer(critic, name, arithmetic))

    def _predict(
        self, actor: Parameters, critic: Parameters, inputs: Inputs
    ) -> tuple[Distribution, Array]:
        """One after the other, so that whichever the caller leaves unused is never computed."""
        policy, value = self._stacks(actor, critic, inputs)
        distribution = self.algorithm.architecture.output.read(actor, policy.output(), inputs.mask)
        return distribution, squeezed(value.output())

    def _stacks(self, actor: Parameters, critic: Parameters, inputs: Inputs) -> tuple[Stack, Stack]:
        architecture = self.algorithm.architecture
        trunk, own = architecture.trunk, architecture.critic.trunk
        attended = architecture.attending(trunk, actor, inputs)
        if self.algorithm.settings.shared_trunk:
            for_actor = for_critic = Stack(trunk.apply(actor, attended))
        else:
            for_actor = trunk.stack(actor, trunk.encode(actor, attended), inputs)
            for_critic = own.stack(critic, own.encode(critic, inputs), inputs)
        policy = architecture.output.extend(actor, for_actor, attended)
        return policy, self.with_output(critic, "value", for_critic)


def squeezed(values: Array) -> Array:
    """[B], or [B, values] where auxiliary objectives give rewards."""
    return values if values.shape[1] > 1 else values[:, 0]
