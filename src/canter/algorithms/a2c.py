"""Advantage actor-critic (Mnih et al. 2016), synchronous and with GAE."""

from functools import partial
from typing import final

from canter.collect.transitions import Transitions
from canter.config.on_policy import A2CSettings
from canter.learning.actor_critic import ActorCritic, State, squared_error
from canter.learning.minibatches import Batch
from canter.learning.optimization import Metrics
from canter.learning.preparation import prepare
from canter.policy.arrays import Array, Parameters
from canter.policy.distributions import Distribution


def policy_gradient_objective(distribution: Distribution, batch: Batch) -> Array:
    """E[log π(a | s) A], whose gradient is the policy gradient."""
    return (distribution.log_probability(batch.sample) * batch.advantage).mean()


@final
class A2C(ActorCritic[A2CSettings]):
    def loss(
        self, actor: Parameters, critic: Parameters, batch: Batch, progress: Array
    ) -> tuple[Array, Metrics]:
        """-E[log π(a | s) A] + c₁ (V - V_target)² - c₂ S"""
        distribution, values = self.critic.values(actor, critic, batch)
        value_loss, metrics = self.critic.loss(values, batch, squared_error)
        gain = policy_gradient_objective(distribution, batch)
        entropy = distribution.entropy(self.settings.average_entropy).mean()
        c1, c2 = self.settings.value_weight, self.entropy_weight(progress)
        metrics |= {"policy_loss": -gain, "entropy": entropy}
        return -gain + c1 * value_loss - c2 * entropy, metrics

    def update(self, state: State, rollout: Transitions, progress: Array) -> tuple[State, Metrics]:
        """One gradient step on the whole rollout."""
        state, batch, metrics = prepare(self, state, rollout, progress)
        batch = self.recurrence.whole(batch, for_gradients=True)
        networks, loss = (state.actor, state.critic), partial(self.loss, progress=progress)
        gradients, losses = self.gradients(loss, state, networks, batch, progress)
        actor, critic = self.descend(networks, gradients, progress)
        actor = self.above_std_floor(state.actor, actor, progress)
        metrics |= losses | self.schedules(progress)
        if self.extra_metrics:
            metrics["_policy_loss_size"] = abs(losses["policy_loss"])
        return state._replace(actor=actor, critic=critic), metrics
