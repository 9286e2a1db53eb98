"""Deep Q-learning (Mnih et al. 2015), with double targets (van Hasselt et al. 2016).

The policy's network gives a Q-value for each value of a choice. With several choices, Q is the sum
of one output from each, so that each choice can be maximised alone.
"""

from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Acting, Transitions
from canter.config.off_policy import DQNSettings
from canter.errors import CanterError
from canter.learning.algorithm import Algorithm
from canter.learning.optimization import Metrics, Packed, Trainable, learning_rates
from canter.learning.replay import update as replay
from canter.learning.replay.batches import Batch
from canter.learning.replay.update import State
from canter.policy.arrays import Array, Parameters, namespace
from canter.policy.blocks.dense import fan_in
from canter.policy.heads import HeadKind
from canter.policy.observations import Inputs


class Networks(NamedTuple):
    online: Trainable
    target: Packed

    def with_policy(self, weights: Parameters) -> "Networks":
        return Networks(self.online.with_parameters(weights), self.target.like(weights))


@final
class DQN(Algorithm[DQNSettings]):
    warm_start_paths = ("normalizer.returns",)
    reads_next_mask = True

    @staticmethod
    def head(settings: DQNSettings) -> HeadKind:
        return "greedy"

    def check_spaces(self) -> None:
        if self.architecture.actions.continuous_size:
            raise CanterError(
                f"dqn needs discrete actions, and these are {self.architecture.action_space}. "
                "Use sac, ppo or a2c."
            )

    def init(self, rng: np.random.Generator, columns: int) -> State:
        online = replay.trainable(self, self.architecture.init(rng, fan_in, fan_in))
        return replay.init(self, Networks(online, online.parameters.copy()), rng, columns)

    def acting(self, state: State) -> Acting:
        weights = state.networks.online.parameters.unpack()
        return replay.acting(state, weights | {"epsilon": self.epsilon(state).reshape(1)})

    def saved_critic(self, state: State) -> Parameters:
        return self.unit(state)  # The policy's own outputs are Q-values.

    def epsilon(self, state: State) -> Array:
        """ε falls with the steps learned from, so giving a run more steps never raises it."""
        settings, xp = self.settings, namespace(state.updates)
        steps = state.updates / settings.updates_per_step
        left = xp.maximum(1 - steps / settings.epsilon_steps, 0)
        above = (settings.initial_epsilon - settings.final_epsilon) * left
        return xp.asarray(settings.final_epsilon + above, dtype=np.float32)

    def update(self, state: State, rollout: Transitions, progress: Array) -> tuple[State, Metrics]:
        state, metrics = replay.update(
            self, self.gradient_step, self.measure, 0, state, rollout, progress
        )
        return state, metrics | {"epsilon": self.epsilon(state)}

    def q_value(self, parameters: Parameters, inputs: Inputs, action: Array) -> Array:
        """Q(s, a), as [B]. `action` is [B, choices]."""
        by_choice = self.architecture.actor(parameters, inputs._replace(mask=None)).logits
        return sum(
            jnp.where(action[:, column, None] == np.arange(q.shape[1]), q, 0.0).sum(axis=-1)
            for column, q in enumerate(by_choice)
        )

    def target(self, networks: Networks, batch: Batch) -> Array:
        """y = r + γ Q'(s', argmax Q(s', ·)), where the maximum is over the allowed actions."""
        online = networks.online.parameters.unpack()
        best = self.architecture.actor(online, batch.next_inputs).mode()
        value = self.q_value(networks.target.unpack(), batch.next_inputs, best)
        return batch.reward + batch.discount * value

    def loss(self, parameters: Parameters, batch: Batch, target: Array) -> tuple[Array, Array]:
        """E[(Q(s, a) - y)²], and each error. The paper's Huber loss undervalues rare rewards."""
        errors = self.q_value(parameters, batch.inputs, batch.action) - target
        return batch.mean(errors**2) + batch.auxiliary_loss(parameters), errors

    def gradient_step(
        self, networks: Networks, batch: Batch, number: Array, progress: Array
    ) -> tuple[Networks, Array]:
        gradient, errors = jax.grad(self.loss, has_aux=True)(
            networks.online.parameters.unpack(), batch, self.target(networks, batch)
        )
        rate, _ = learning_rates(self.settings, progress)
        online = replay.descend(self.settings, networks.online, gradient, rate)
        target = networks.target.towards(online.parameters, self.settings.tau)
        return Networks(online, target), errors

    def measure(self, networks: Networks, batch: Batch) -> Metrics:
        target = self.target(networks, batch)
        loss, errors = self.loss(networks.online.parameters.unpack(), batch, target)
        return {"q_value": batch.mean(target + errors), "q_loss": loss}
