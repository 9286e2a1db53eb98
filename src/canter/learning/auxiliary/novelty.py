"""Two bonuses for what is new. Each is the error of a network that learns as the agent plays."""

import jax
import jax.numpy as jnp
import numpy as np

from canter.learning.auxiliary.learned_reward import HIDDEN, RewardInputs, RewardModel
from canter.policy.arrays import Array, Parameters, join
from canter.policy.blocks.dense import init_dense, orthogonal, standardize_rows
from canter.policy.distributions import log_softmax
from canter.policy.observations import Inputs

_WIDTH = 256  # Of the hidden layer in the forward model and in the inverse one, as in ML-Agents.


class RandomDistillation(RewardModel):
    """RND (Burda et al. 2019): a network learns the outputs of a fixed, random one."""

    def init(self, rng: np.random.Generator) -> Parameters:
        parameters: Parameters = {}
        for name in ("fixed", "learned"):
            network = self.body.network(name)
            parameters |= self.with_output(rng, network, f"{name}.output", network.size)
        return parameters

    def reward(self, parameters: Parameters, steps: RewardInputs) -> Array:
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
        self, parameters: Parameters, steps: RewardInputs, shown: RewardInputs | None, key: Array
    ) -> Array:
        return self.reward(parameters, steps).mean()


class Curiosity(RewardModel):
    """The intrinsic curiosity module (Pathak et al. 2017). Its features φ learn to show which
    action was taken, so they leave out what the agent cannot affect. A forward model predicts
    them."""

    def init(self, rng: np.random.Generator) -> Parameters:
        network, actions = self.body.network("features"), self.action_size
        parameters, size = network.init(rng, HIDDEN), network.size
        for name, inputs, outputs in (
            ("forward", size + actions, size),
            ("inverse", 2 * size, actions),
        ):
            parameters |= init_dense(rng, f"{name}.hidden", inputs, _WIDTH, HIDDEN)
            parameters |= init_dense(rng, f"{name}.output", _WIDTH, outputs, orthogonal(1.0))
        return parameters

    def reward(self, parameters: Parameters, steps: RewardInputs) -> Array:
        """½ ‖F(φ(s), a) - φ(s')‖². Unscaled, it is capped as in ML-Agents, to pay at most 1."""
        errors = self._errors(parameters, steps)[0]
        return errors if self.signal.is_scaled else jnp.minimum(errors, 1 / self.signal.weight)

    def loss(
        self, parameters: Parameters, steps: RewardInputs, shown: RewardInputs | None, key: Array
    ) -> Array:
        """Equation 7, with β = 0.2."""
        forward, inverse = self._errors(parameters, steps)
        return 0.2 * forward.mean() + 0.8 * inverse.mean()

    def _errors(self, parameters: Parameters, steps: RewardInputs) -> tuple[Array, Array]:
        def features(inputs: Inputs) -> Array:
            found = self.body.network("features").apply(parameters, inputs)
            return standardize_rows(found) if self.signal.is_scaled else found

        def model(name: str, *parts: Array) -> Array:
            hidden = self.layer(parameters, f"{name}.hidden", join([*parts]), self.body.activation)
            return self.layer(parameters, f"{name}.output", hidden)

        now, after = features(steps.inputs), features(steps.next_inputs)
        action = self.action_features(steps.sample)
        # If the forward error could move φ, it would make all observations look the same.
        start, end = jax.lax.stop_gradient((now, after)) if self.signal.is_scaled else (now, after)
        forward = 0.5 * ((model("forward", start, action) - end) ** 2).sum(axis=-1)
        guess, column = model("inverse", now, after), self.architecture.actions.continuous_size
        inverse = ((guess - action)[:, :column] ** 2).sum(axis=-1)
        for count in self.architecture.actions.branches:
            choice, column = slice(column, column + count), column + count
            inverse -= (action[:, choice] * log_softmax(guess[:, choice])).sum(axis=-1)
        return forward, inverse
