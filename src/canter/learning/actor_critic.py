"""What PPO and A2C share: a Gaussian or categorical actor and a critic, which descend together."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Acting
from canter.config.on_policy import OnPolicySettings
from canter.learning.algorithm import Algorithm, new_key
from canter.learning.auxiliary.examples import Examples
from canter.learning.critics.table import critic_of
from canter.learning.critics.value import ValueCritic
from canter.learning.minibatches import Batch
from canter.learning.normalization import Normalizer
from canter.learning.optimization import (
    Metrics,
    Optimizer,
    Trainable,
    learning_rates,
    scheduled,
    unpack_together,
)
from canter.learning.pieces import mean_in_pieces
from canter.policy.arrays import Array, Parameters
from canter.policy.blocks.dense import orthogonal
from canter.policy.heads import HeadKind

Settings = TypeVar("Settings", bound=OnPolicySettings)
Loss = Callable[[Parameters, Parameters, Batch], tuple[Array, Metrics]]  # Of an actor and a critic.
Networks = tuple[Trainable, Trainable]  # The actor and the critic.


class State(NamedTuple):
    actor: Trainable
    critic: Trainable
    normalizer: Normalizer
    key: Array
    adapted: Any = None  # The numbers that the algorithm itself adapts from update to update.
    critic_states: Array = None  # With memory: see recurrence.py.
    auxiliary: dict[str, Any] | None = None  # By the name of the objective.
    demonstrations: dict[str, Examples] | None = None

    def with_policy(self, weights: Parameters) -> "State":
        actor, normalizer = self.actor.with_parameters(weights), self.normalizer
        return self._replace(actor=actor, normalizer=normalizer.with_weights(weights))

    def with_critic(self, weights: Parameters) -> "State":
        return self._replace(critic=self.critic.taking(weights))

    def restarted(self, fresh: "State") -> "State":
        return self._replace(actor=fresh.actor, critic=fresh.critic, adapted=fresh.adapted)

    def resumed(self, fresh: "State", same_episodes: bool) -> "State":
        if same_episodes:
            return self
        return self._replace(
            normalizer=self.normalizer.with_new_episodes(fresh.normalizer),
            critic_states=jax.tree.map(np.zeros_like, fresh.critic_states),
        )


class ActorCritic(Algorithm[Settings]):
    warm_start_paths = ("critic.parameters", "normalizer.returns")

    @staticmethod
    def head(settings: OnPolicySettings) -> HeadKind:
        return "state_std" if settings.state_dependent_std else "free_std"

    @property
    def critic(self) -> ValueCritic:
        return critic_of(self)

    def init(self, rng: np.random.Generator, columns: int) -> State:
        settings, architecture = self.settings, self.architecture
        hidden, agents = orthogonal(math.sqrt(2), biased=True), self.places_for_agents(columns)
        # The head starts at zero, so the first policy ignores its observations: see preparation.py.
        actor = architecture.init(rng, hidden, orthogonal(0.0), settings.initial_std)
        critic = self.critic.init(rng, hidden)
        start = partial(self._optimizer.init, instruction_set=architecture.instruction_set)
        return State(
            start(actor),
            start(critic),
            Normalizer.empty(architecture.observations, settings, agents),
            new_key(rng),
            critic_states=self.recurrence.empty_table(critic, agents),
            auxiliary=self.objectives.init(rng),
            demonstrations=self.objectives.blank_examples(),
        )

    def acting(self, state: State) -> Acting:
        return Acting(state.actor.parameters.unpack() | state.normalizer.weights(), False)

    def saved_critic(self, state: State) -> Parameters:
        return self.critic.saved_weights(state.critic.parameters.unpack()) | self.unit(state)

    def gradients(
        self, loss: Loss, state: State, networks: Networks, batch: Batch, progress: Array
    ) -> tuple[tuple[Parameters, Parameters], Metrics]:
        """The actor's and the critic's, of `loss` and of any auxiliary objectives' losses."""
        context = self.context(state, progress)

        def whole_loss(
            actor: Parameters, critic: Parameters, batch: Batch
        ) -> tuple[Array, Metrics]:
            own, metrics = loss(actor, critic, batch)
            theirs, of_theirs = self.objectives.actor_loss(
                context, actor, batch.inputs, batch.drawn
            )
            return own + theirs, metrics | of_theirs

        actor, critic = unpack_together(*(network.parameters for network in networks))
        of_batch = partial(jax.grad(whole_loss, (0, 1), has_aux=True), actor, critic)
        # The activations of a whole batch of large images would not fit in a CPU's cache.
        is_large = any(min(image.sides) >= 32 for image in self.architecture.observations.images)
        if is_large and batch.inputs.sequences is None:  # A sequence's rows depend on one another.
            return mean_in_pieces(of_batch, batch, self.architecture.has_kernels)
        return of_batch(batch)

    def descend(
        self,
        networks: Networks,
        gradients: tuple[Parameters, ...],
        progress: Array,
        rate_factor: Array | None = None,
    ) -> Networks:
        """One step for the actor and the critic, whose gradients are clipped together."""
        actor_rate, critic_rate = learning_rates(self.settings, progress)
        rates = actor_rate if rate_factor is None else actor_rate * rate_factor, critic_rate
        limit = self.settings.max_gradient_norm
        actor, critic = self._optimizer.step_together(networks, gradients, rates, limit)
        return actor, critic

    def above_std_floor(self, before: Trainable, after: Trainable, progress: Array) -> Trainable:
        """Undo any fall of the actor's deviation below the floor. It is never raised to meet it.

        Less noise nearly always pays at once. So a free deviation soon shrinks, and the policy
        stays with the first behaviour that it has found.
        """
        if not self.settings.std_floor or (span := after.parameters.span("log_std")) is None:
            return after
        floor = jnp.log(scheduled(self.settings.initial_std, "linear", progress) + 1e-30)
        least, vector = jnp.minimum(before.parameters.vector[span], floor), after.parameters.vector
        vector = vector.at[span].set(jnp.maximum(vector[span], least))
        return after._replace(parameters=replace(after.parameters, vector=vector))

    def entropy_weight(self, progress: Array) -> Array:
        first, last = self.settings.entropy_weight, self.settings.final_entropy_weight
        return scheduled(first, self.settings.entropy_schedule, progress, last)

    def schedules(self, progress: Array) -> Metrics:
        """The present values of the settings that can follow a schedule."""
        rate, _ = learning_rates(self.settings, progress)
        return {"learning_rate": rate, "entropy_weight": self.entropy_weight(progress)}

    @property
    def _optimizer(self) -> Optimizer:
        return Optimizer(self.settings.optimizer, adam_epsilon=1e-5)


def squared_error(value: Array, batch: Batch) -> Array:
    return jnp.mean((value - batch.value_target) ** 2)
