"""The learned rewards as ML-Agents has them, so that a config's strengths keep their meaning."""

import jax.numpy as jnp

from canter.learning.auxiliary.base import RewardInputs
from canter.learning.auxiliary.gail import Discriminator
from canter.learning.auxiliary.learned_reward import LearnedReward
from canter.learning.auxiliary.novelty import Curiosity, RandomDistillation
from canter.policy.arrays import Array, Parameters
from canter.policy.observations import Inputs


class _Unscaled(LearnedReward):
    needs_own_value, reads_revisits = True, False

    @property
    def activation(self) -> str:
        return self.architecture.activation

    def scaled(self, reward: Array, mean: Array, variance: Array, progress: Array) -> Array:
        return reward


class UnityDiscriminator(_Unscaled, Discriminator):
    pass


class UnityDistillation(_Unscaled, RandomDistillation):
    is_episodic = False  # A bonus that is always positive would otherwise pay to linger.


class UnityCuriosity(_Unscaled, Curiosity):
    is_episodic = False

    def raw_rewards(self, parameters: Parameters, steps: RewardInputs) -> Array:
        """Capped, so that it pays at most 1."""
        return jnp.minimum(super().raw_rewards(parameters, steps), 1 / self.weight)

    def features(self, parameters: Parameters, inputs: Inputs) -> Array:
        return self.body.network("features").apply(parameters, inputs)

    def for_prediction(self, features: Array) -> Array:
        return features
