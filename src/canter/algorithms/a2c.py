"""Advantage actor-critic (Mnih et al. 2016), synchronous and with GAE."""

from functools import partial
from typing import final

import numpy as np

from canter.collect.transitions import Transitions
from canter.config.on_policy import A2CSettings
from canter.learning import actor_critic as on_policy
from canter.learning import advantages as preparation
from canter.learning.actor_critic import Batch, State
from canter.learning.algorithm import Algorithm, Metrics
from canter.policy.arrays import Array
from canter.policy.distributions import Distribution


def policy_gradient_objective(distribution: Distribution, batch: Batch) -> tuple[Array, Metrics]:
    """E[log π(a | s) A], whose gradient is the policy gradient."""
    return (distribution.log_probability(batch.sample) * batch.advantage).mean(), {}


@final
class A2C(Algorithm[A2CSettings]):
    warm_start_paths = on_policy.WARM_START_PATHS
    head = staticmethod(on_policy.head)
    acting = staticmethod(on_policy.acting)
    critic = on_policy.critic

    def init(self, rng: np.random.Generator, columns: int) -> State:
        return on_policy.init(self, rng, columns)

    def update(self, state: State, rollout: Transitions, progress: Array) -> tuple[State, Metrics]:
        """One gradient step on the whole rollout."""
        state, batch, metrics = preparation.prepare(self, state, rollout, progress)
        batch = batch.in_sequences(rollout.reward.shape[1], self.settings.sequence_length)
        networks = state.actor, state.critic
        terms = policy_gradient_objective, on_policy.squared_error
        loss = on_policy.with_cloning(
            self, state, progress, partial(on_policy.loss, self, *terms, progress)
        )
        gradients, losses = on_policy.gradients(self, loss, networks, batch)
        actor, critic = on_policy.descend(self.settings, networks, gradients, progress)
        actor = on_policy.above_std_floor(self.settings, state.actor, actor, progress)
        metrics |= losses | on_policy.schedules(self.settings, progress)
        if self.extra_metrics:
            metrics["_policy_loss_size"] = abs(losses["policy_loss"])
        return state._replace(actor=actor, critic=critic), metrics
