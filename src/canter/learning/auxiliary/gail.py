"""Generative adversarial imitation (Ho and Ermon 2016).

A discriminator D learns to tell demonstrated steps from the policy's, and the reward is -log(1 -
D). That is never negative, so it would pay an agent to put off the end of an episode. Here the
reward of a terminal step goes on for ever, as in an absorbing state (Kostrikov et al. 2019). An
end like the expert's is then as good as playing on like the expert, and any other end is worth
nothing.
"""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from canter.learning.auxiliary.base import SOURCE, Context, RewardInputs
from canter.learning.auxiliary.learned_reward import LearnedReward
from canter.policy.arrays import Array, Parameters, join, take
from canter.policy.blocks.base import Network
from canter.policy.blocks.dense import dense_layer
from canter.policy.observations import Inputs

_PENALTY = 0.3
_LONGEST_FUTURE = 1000.0  # In steps, for a discount of 1.


@dataclass(frozen=True)
class Discriminator(LearnedReward):
    source: str = SOURCE
    reads_actions: bool = True

    name = "gail"

    def first_parameters(self, rng: np.random.Generator) -> Parameters:
        return self.with_output(rng, self._network, "logit", 1)

    def raw_rewards(self, parameters: Parameters, steps: RewardInputs) -> Array:
        reward = jax.nn.softplus(self._logits(parameters, self._features(parameters, steps)))
        future = 1 / max(1 - self.gamma, 1 / _LONGEST_FUTURE)
        return jnp.where(steps.terminated, future * reward, reward)

    def loss(
        self, parameters: Parameters, context: Context, steps: RewardInputs, keys: Array
    ) -> Array:
        """-E[log D(expert)] - E[log(1 - D(policy))], and a penalty on the slope between the two.
        Without that, D would be 0 wherever the policy goes, and say nothing of the way to go."""
        shown = self._shown(context, keys[0], len(steps.sample))
        own, expert = (self._features(parameters, each) for each in (steps, shown))
        loss = jax.nn.softplus(self._logits(parameters, own)).mean()
        loss += jax.nn.softplus(-self._logits(parameters, expert)).mean()
        between = own + jax.random.uniform(keys[1], (len(own), 1)) * (expert - own)
        slope = jax.grad(lambda at: self._logits(parameters, at).sum())(
            jax.lax.stop_gradient(between)
        )
        # The last feature marks a terminal step. It is only ever 0 or 1, so its slope is free.
        return loss + _PENALTY * (slope[:, :-1] ** 2).sum(axis=-1).mean()

    def _shown(self, context: Context, key: Array, size: int) -> RewardInputs:
        examples = context.demonstrations[self.source]
        drawn = take(examples, jax.random.randint(key, (size,), 0, len(examples.sample)))
        inputs = self.architecture.read(context.statistics, drawn.observation)
        return RewardInputs(inputs, drawn.sample, inputs, drawn.terminated)

    @property
    def _extra_size(self) -> int:
        return self.action_size * self.reads_actions + 1

    @cached_property
    def _network(self) -> Network:
        return self.body.network("body", self._extra_size)

    def _features(self, parameters: Parameters, steps: RewardInputs) -> Array:
        action = [self.action_features(steps.sample)] if self.reads_actions else []
        ends = steps.terminated.astype(np.float32)[:, None]
        return join([self._network.encode(parameters, steps.inputs), *action, ends])

    def _logits(self, parameters: Parameters, features: Array) -> Array:
        # The penalty needs second derivatives, which kernels lack.
        layers = self.body.without_kernels().network("body", self._extra_size)
        hidden = layers.stack(parameters, features, Inputs(None))
        return hidden.then(dense_layer(parameters, "logit")).output()[:, 0]
