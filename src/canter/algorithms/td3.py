"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018).

Actions are in units where each dimension's bounds are at ±1, and so is all noise.
"""

from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Acting, Transitions
from canter.config.off_policy import TD3Settings
from canter.errors import CanterError
from canter.learning.algorithm import Algorithm
from canter.learning.critics import twins
from canter.learning.critics.table import critic_of
from canter.learning.optimization import Metrics, Packed, Trainable, learning_rates
from canter.learning.replay import update as replay
from canter.learning.replay.batches import Batch
from canter.learning.replay.update import State
from canter.policy.arrays import Array, Parameters, namespace
from canter.policy.blocks.dense import fan_in
from canter.policy.heads import HeadKind
from canter.policy.observations import Inputs


class Networks(NamedTuple):
    actor: Trainable
    critics: Trainable
    target_actor: Packed
    target_critics: Packed

    def with_policy(self, weights: Parameters) -> "Networks":
        actor = self.actor.with_parameters(weights)
        return self._replace(actor=actor, target_actor=self.target_actor.like(weights))


@final
class TD3(Algorithm[TD3Settings]):
    warm_start_paths = twins.WARM_START_PATHS

    @staticmethod
    def head(settings: TD3Settings) -> HeadKind:
        return "bounded"

    def check_spaces(self) -> None:
        if self.architecture.actions.branches:
            raise CanterError(
                f"td3 needs continuous actions, and these are {self.architecture.action_space}. "
                "Use sac, ppo, a2c or dqn."
            )
        twins.check_bounded("td3", self.architecture)

    @property
    def critics(self) -> twins.TwinCritics:
        return critic_of(self)

    def init(self, rng: np.random.Generator, columns: int) -> State:
        actor = replay.trainable(self, self.architecture.init(rng, fan_in, fan_in))
        critics = replay.trainable(self, self.critics.init(rng))
        networks = Networks(actor, critics, actor.parameters.copy(), critics.parameters.copy())
        return replay.init(self, networks, rng, columns)

    def acting(self, state: State) -> Acting:
        actor = state.networks.actor.parameters
        xp = namespace(actor.vector)
        noise = xp.asarray(self.settings.exploration_noise + 1e-30, dtype=np.float32)
        return replay.acting(state, actor.unpack() | {"log_std": xp.log(noise.reshape(1))})

    def saved_critic(self, state: State) -> Parameters:
        weights = state.networks.critics.parameters.unpack()
        return self.critics.saved_weights(weights) | self.unit(state)

    def update(self, state: State, rollout: Transitions, progress: Array) -> tuple[State, Metrics]:
        noise_size = self.architecture.actions.continuous_size
        return replay.update(
            self, self.gradient_step, self.measure, noise_size, state, rollout, progress
        )

    def policy(self, actor: Parameters, inputs: Inputs) -> Array:
        """π(s), without exploration."""
        return self.architecture.actor(actor | {"log_std": jnp.zeros(1)}, inputs).mean

    def smooth(self, action: Array, noise: Array) -> Array:
        """Equation 14: ã = π'(s') + clip(ε, -c, c), with ε ~ N(0, σ) for each element."""
        limit = self.settings.target_noise_clip
        return jnp.clip(action + jnp.clip(self.settings.target_noise * noise, -limit, limit), -1, 1)

    def target(self, networks: Networks, batch: Batch) -> Array:
        """Equation 15: y = r + γ min(Q'₁(s', ã), Q'₂(s', ã))."""
        action = self.policy(networks.target_actor.unpack(), batch.next_inputs)
        action = self.smooth(action, batch.noise)
        first, second = self.critics.next_values(networks.target_critics.unpack(), batch, action)
        return batch.reward + batch.discount * jnp.minimum(first, second)[:, 0]

    def actor_loss(self, actor: Parameters, critics: Parameters, batch: Batch) -> Array:
        """-Q₁(s, π(s)), whose gradient is the deterministic policy gradient."""
        action = self.policy(actor, batch.inputs)
        value = self.critics.values(critics, batch.inputs, action)[0].mean()
        return batch.auxiliary_loss(actor) - value

    def gradient_step(
        self, networks: Networks, batch: Batch, number: Array, progress: Array
    ) -> tuple[Networks, Array]:
        """The inside of Algorithm 1's loop."""
        settings = self.settings
        actor_rate, critic_rate = learning_rates(self.settings, progress)
        gradient, fit = jax.grad(self.critics.loss, has_aux=True)(
            networks.critics.parameters.unpack(), batch, self.target(networks, batch)
        )
        critics = replay.descend(self.settings, networks.critics, gradient, critic_rate)

        def delayed(actor: Trainable, target_actor: Packed, target_critics: Packed) -> tuple:
            gradient = jax.grad(self.actor_loss)(
                actor.parameters.unpack(), critics.parameters.unpack(), batch
            )
            actor = replay.descend(self.settings, actor, gradient, actor_rate)
            return (
                actor,
                target_actor.towards(actor.parameters, settings.tau),
                target_critics.towards(critics.parameters, settings.tau),
            )

        actor, *targets = jax.lax.cond(
            number % settings.policy_delay == 0,
            delayed,
            lambda *unchanged: unchanged,
            networks.actor,
            networks.target_actor,
            networks.target_critics,
        )
        return Networks(actor, critics, *targets), fit.errors

    def measure(self, networks: Networks, batch: Batch) -> Metrics:
        critics = networks.critics.parameters.unpack()
        return self.critics.measure(critics, batch, self.target(networks, batch))
