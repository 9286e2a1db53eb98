"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018).

Actions are in units where each dimension's own bounds are at ±1, and so is all noise.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.algorithm import Metrics, Task, architecture_for
from canter.algorithms.optimization import Packed, Trainable
from canter.algorithms.replay.update import Batch, OffPolicy, check_bounded
from canter.config.settings import TD3Settings
from canter.errors import CanterError
from canter.policy.arrays import Array, Parameters, namespace
from canter.policy.blocks.dense import fan_in
from canter.policy.observations import Inputs


class Networks(NamedTuple):
    actor: Trainable
    critics: Trainable
    target_actor: Packed
    target_critics: Packed


class TD3(OffPolicy[TD3Settings]):
    @classmethod
    def create(cls, settings: TD3Settings, task: Task) -> Self:
        architecture = architecture_for(settings, task, "bounded")
        if architecture.actions.branches:
            raise CanterError(
                f"td3 needs continuous actions, and these are {architecture.action_space}. "
                "Use sac, ppo or a2c."
            )
        check_bounded("td3", architecture)
        return cls(settings, architecture, task.behavior.frames, task.behavior.dense)

    def init_networks(self, rng: np.random.Generator) -> Networks:
        architecture = self.architecture
        actor = architecture.init_trunk(rng, "trunk", fan_in) | architecture.init_head(rng, fan_in)
        critics, init = self.init_critics(rng), self.optimizer.init
        return Networks(init(actor), init(critics), Packed.of(actor), Packed.of(critics))

    def policy_parameters(self, networks: Networks) -> Parameters:
        actor = networks.actor.parameters
        xp = namespace(actor.vector)
        noise = xp.asarray(self.settings.exploration_noise + 1e-30, dtype=np.float32)
        return actor.unpack() | {"log_std": xp.log(noise.reshape(1))}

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
        first, second = self.q_values(networks.target_critics.unpack(), batch.next_inputs, action)
        return batch.reward + batch.discount * jnp.minimum(first, second)[:, 0]

    def critic_loss(self, critics: Parameters, batch: Batch, target: Array) -> Array:
        twins = self.q_values(critics, batch.inputs, batch.action)
        return sum(jnp.mean((q[:, 0] - target) ** 2) for q in twins)

    def actor_loss(self, actor: Parameters, critics: Parameters, batch: Batch) -> Array:
        """-Q₁(s, π(s)), whose gradient is the deterministic policy gradient."""
        return -self.q_values(critics, batch.inputs, self.policy(actor, batch.inputs))[0].mean()

    def gradient_step(
        self, networks: Networks, batch: Batch, number: Array, progress: Array
    ) -> Networks:
        """The inside of Algorithm 1's loop."""
        settings = self.settings
        actor_rate, critic_rate = self.learning_rates(progress)
        gradient = jax.grad(self.critic_loss)(
            networks.critics.parameters.unpack(), batch, self.target(networks, batch)
        )
        critics = self.descend(networks.critics, gradient, critic_rate)

        def delayed(actor: Trainable, target_actor: Packed, target_critics: Packed) -> tuple:
            gradient = jax.grad(self.actor_loss)(
                actor.parameters.unpack(), critics.parameters.unpack(), batch
            )
            actor = self.descend(actor, gradient, actor_rate)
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
        return Networks(actor, critics, *targets)

    def measure(self, networks: Networks, batch: Batch) -> Metrics:
        critics = networks.critics.parameters.unpack()
        twins = [q[:, 0] for q in self.q_values(critics, batch.inputs, batch.action)]
        return self.measure_critics(twins, self.target(networks, batch))
