"""Two bonuses for what is new. Each is the error of a network that learns as the agent plays."""

import jax
import jax.numpy as jnp
import numpy as np

from canter.learning.auxiliary.base import Context, RewardInputs
from canter.learning.auxiliary.learned_reward import HIDDEN, LearnedReward
from canter.policy.arrays import Array, Parameters, join
from canter.policy.blocks.dense import init_dense, orthogonal
from canter.policy.blocks.stacks import standardize_rows
from canter.policy.distributions import log_softmax
from canter.policy.observations import Inputs

_WIDTH = 256  # Of the hidden layer in the forward model and in the inverse one, as in ML-Agents.
_SCALE, _MOST_DEVIATIONS = 4.0, 5.0


class Bonus(LearnedReward):
    reads_revisits = True

    def scaled(self, reward: Array, mean: Array, variance: Array, progress: Array) -> Array:
        """With a mean of 0, it pays neither for staying alive nor for ending an episode."""
        reward = (reward - mean) * jax.lax.rsqrt(variance + (1e-3 * mean) ** 2 + 1e-20)
        reward = _SCALE * reward.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return super().scaled(reward * jnp.maximum(1 - progress, 0.0), mean, variance, progress)


class RandomDistillation(Bonus):
    """RND (Burda et al. 2019): a network learns the outputs of a fixed, random one."""

    name = "rnd"

    def first_parameters(self, rng: np.random.Generator) -> Parameters:
        parameters: Parameters = {}
        for name in ("fixed", "learned"):
            network = self.body.network(name)
            parameters |= self.with_output(rng, network, f"{name}.output", network.size)
        return parameters

    def raw_rewards(self, parameters: Parameters, steps: RewardInputs) -> Array:
        """‖f̂(s') - f(s')‖²"""
        fixed, learned = (
            self.layer(
                parameters,
                f"{name}.output",
                self.body.network(name).apply(parameters, steps.next_inputs),
            )
            for name in ("fixed", "learned")
        )
        return ((learned - jax.lax.stop_gradient(fixed)) ** 2).sum(axis=-1)

    def loss(
        self, parameters: Parameters, context: Context, steps: RewardInputs, keys: Array
    ) -> Array:
        return self.raw_rewards(parameters, steps).mean()


class Curiosity(Bonus):
    """The intrinsic curiosity module (Pathak et al. 2017). Its features φ learn to show which
    action was taken, so they leave out what the agent cannot affect. A forward model predicts
    them."""

    name = "curiosity"

    def first_parameters(self, rng: np.random.Generator) -> Parameters:
        network, actions = self.body.network("features"), self.action_size
        parameters, size = network.init(rng, HIDDEN), network.size
        for name, inputs, outputs in (
            ("forward", size + actions, size),
            ("inverse", 2 * size, actions),
        ):
            parameters |= init_dense(rng, f"{name}.hidden", inputs, _WIDTH, HIDDEN)
            parameters |= init_dense(rng, f"{name}.output", _WIDTH, outputs, orthogonal(1.0))
        return parameters

    def raw_rewards(self, parameters: Parameters, steps: RewardInputs) -> Array:
        """½ ‖F(φ(s), a) - φ(s')‖²."""
        return self._errors(parameters, steps)[0]

    def loss(
        self, parameters: Parameters, context: Context, steps: RewardInputs, keys: Array
    ) -> Array:
        """Equation 7, with β = 0.2."""
        forward, inverse = self._errors(parameters, steps)
        return 0.2 * forward.mean() + 0.8 * inverse.mean()

    def features(self, parameters: Parameters, inputs: Inputs) -> Array:
        return standardize_rows(self.body.network("features").apply(parameters, inputs))

    def for_prediction(self, features: Array) -> Array:
        """If the forward error could move φ, it would make all observations look the same."""
        return jax.lax.stop_gradient(features)

    def _errors(self, parameters: Parameters, steps: RewardInputs) -> tuple[Array, Array]:
        def model(name: str, *parts: Array) -> Array:
            hidden = self.layer(parameters, f"{name}.hidden", join([*parts]), self.body.activation)
            return self.layer(parameters, f"{name}.output", hidden)

        now, after = (self.features(parameters, own) for own in (steps.inputs, steps.next_inputs))
        action = self.action_features(steps.sample)
        start, end = self.for_prediction(now), self.for_prediction(after)
        forward = 0.5 * ((model("forward", start, action) - end) ** 2).sum(axis=-1)
        guess, column = model("inverse", now, after), self.architecture.actions.continuous_size
        inverse = ((guess - action)[:, :column] ** 2).sum(axis=-1)
        for count in self.architecture.actions.branches:
            choice, column = slice(column, column + count), column + count
            inverse -= (action[:, choice] * log_softmax(guess[:, choice])).sum(axis=-1)
        return forward, inverse
