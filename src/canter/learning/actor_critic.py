"""What PPO and A2C share: a Gaussian or categorical actor, a value critic, and GAE."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Acting
from canter.config.on_policy import OnPolicySettings
from canter.learning import recurrence
from canter.learning.algorithm import Algorithm, Metrics, new_key
from canter.learning.auxiliary import signals
from canter.learning.auxiliary.cloning_loss import (
    Examples,
    blank_examples,
    cloning_losses,
    examples_in,
    faded_weight,
)
from canter.learning.auxiliary.signals import Signals
from canter.learning.normalization import Normalizer
from canter.learning.optimization import (
    Optimizer,
    Trainable,
    clipping_factor,
    learning_rates,
    mean_in_pieces,
    scheduled,
)
from canter.policy.arrays import Array, Parameters
from canter.policy.blocks.dense import dense, init_dense, orthogonal
from canter.policy.distributions import Distribution
from canter.policy.heads import HeadKind
from canter.policy.observations import Inputs

OnPolicy = Algorithm[Any]  # An algorithm whose settings derive from OnPolicySettings.

WARM_START_PATHS = ("critic.parameters", "normalizer.returns")


class State(NamedTuple):
    actor: Trainable
    critic: Trainable  # With a shared trunk, this holds only the value layer.
    normalizer: Normalizer
    key: Array
    kl_coefficient: Array | None = None  # β, for PPO's penalty objective.
    rate_factor: Array | None = None  # Multiplies the actor's learning rate, for PPO's kl_limit.
    critic_states: Array = None  # With memory: see recurrence.py.
    signals: Signals | None = None
    demonstrations: dict[str, Examples] | None = None

    def with_policy(self, weights: Parameters) -> "State":
        actor, normalizer = self.actor.with_parameters(weights), self.normalizer
        return self._replace(actor=actor, normalizer=normalizer.with_weights(weights))

    def resumed(self, fresh: "State", same_episodes: bool) -> "State":
        if same_episodes:
            return self
        return self._replace(
            normalizer=self.normalizer.with_new_episodes(fresh.normalizer),
            critic_states=jax.tree.map(np.zeros_like, fresh.critic_states),
        )


class Batch(NamedTuple):
    """Transitions ready to learn from. Every array is [N, ...]."""

    inputs: Inputs
    sample: Array
    distribution: Distribution  # π_old, the policy before the update.
    log_probability: Array
    advantage: Array
    value_target: Array
    value: Array = None  # The critic's estimate before the update.
    restarts: Array = None  # With memory: true where a row does not follow on from the one before.
    group: Any = None  # For POCA: each step's mates, and its baseline.
    shown: Array = None  # With cloning: a random row of the demonstrations for each step.

    def in_sequences(self, count: int, length: int) -> "Batch":
        """For rows that are `count` sequences, one step after another. Gradients flow along each
        of them, for at most `length` steps."""
        if self.restarts is None:
            return self
        restarts = self.restarts.reshape(-1, count).at[::length].set(True)
        return self._replace(inputs=recurrence.as_sequences(self.inputs, restarts))


# Maps the current policy's distribution and a batch to the objective to maximise, and metrics.
Objective = Callable[[Distribution, Batch], tuple[Array, Metrics]]
ValueLoss = Callable[[Array, Batch], Array]
Loss = Callable[[Parameters, Parameters, Batch], tuple[Array, Metrics]]  # Of an actor and a critic.
Networks = tuple[Trainable, Trainable]  # The actor and the critic.


def head(settings: OnPolicySettings) -> HeadKind:
    return "state_std" if settings.state_dependent_std else "free_std"


def init(algorithm: OnPolicy, rng: np.random.Generator, columns: int, trunk: Any = None) -> State:
    """`trunk` is a critic's layers before its output, in place of the usual ones."""
    settings, architecture = algorithm.settings, algorithm.architecture
    hidden = orthogonal(math.sqrt(2), biased=True)
    # The head starts at zero, so the first policy ignores its observations: see preparation.py.
    actor = architecture.init(rng, hidden, orthogonal(0.0), settings.initial_std)
    trunk = trunk or architecture.critic.trunk
    critic = {} if settings.shared_trunk else trunk.init(rng, hidden)
    critic |= init_dense(rng, "value", trunk.size, algorithm.value_count, orthogonal(1.0))
    agents = algorithm.places_for_agents(columns)
    normalizer = Normalizer.empty(architecture.observations, settings, agents)
    start = partial(_optimizer(settings).init, instruction_set=architecture.instruction_set)
    table = recurrence.empty_table(algorithm, critic, columns)
    return State(
        start(actor),
        start(critic),
        normalizer,
        new_key(rng),
        critic_states=table,
        signals=signals.init(algorithm, rng),
        demonstrations=blank_examples(algorithm.guidance, architecture),
    )


def values_in(outputs: Array) -> Array:
    """Only with signals do rewards and values have one more axis, at the end."""
    return outputs if outputs.shape[1] > 1 else outputs[:, 0]


def acting(state: State) -> Acting:
    return Acting(state.actor.parameters.unpack() | state.normalizer.weights(), False)


def critic(algorithm: OnPolicy, state: State) -> Parameters:
    weights = state.critic.parameters.unpack()
    of_task = {name: weights[name][..., :1] for name in ("value.weight", "value.bias")}
    return weights | of_task | algorithm.unit(state)


def predict(
    algorithm: OnPolicy, actor: Parameters, critic: Parameters, inputs: Inputs
) -> tuple[Distribution, Array]:
    """π(· | s) and V(s)."""
    trunk, output = algorithm.architecture.trunk, algorithm.architecture.output
    features = trunk.apply(actor, inputs)
    distribution = output.distribution(actor, features, inputs.mask)
    if not algorithm.settings.shared_trunk:
        features = algorithm.architecture.critic.trunk.apply(critic, inputs)
    return distribution, values_in(dense(critic, "value", features, output.arithmetic))


def with_cloning(algorithm: OnPolicy, state: State, progress: Array, loss_of: Loss) -> Loss:
    """Add the cloning loss, if the run has one."""
    if (cloning := algorithm.guidance.cloning) is None:
        return loss_of
    architecture, examples = algorithm.architecture, examples_in(state, cloning.source)
    statistics, length = state.normalizer.weights(), algorithm.settings.sequence_length

    def guided(actor: Parameters, critic: Parameters, batch: Batch) -> tuple[Array, Metrics]:
        total, metrics = loss_of(actor, critic, batch)
        shown = examples.batch(architecture, statistics, batch.shown, length)
        own = cloning_losses(architecture, actor, shown).mean()
        return total + faded_weight(cloning, progress) * own, metrics | {"cloning_loss": own}

    return guided


def squared_error(value: Array, batch: Batch) -> Array:
    return jnp.mean((value - batch.value_target) ** 2)


def loss(
    algorithm: OnPolicy,
    objective: Objective,
    value_loss_of: ValueLoss,
    progress: Array,
    actor: Parameters,
    critic: Parameters,
    batch: Batch,
) -> tuple[Array, Metrics]:
    """-(L - c₁ (V - V_target)² + c₂ S): equation 9 of Schulman et al. 2017, to minimise."""
    distribution, value = predict(algorithm, actor, critic, batch.inputs)
    value_loss = value_loss_of(value, batch)
    return total_loss(algorithm.settings, objective, progress, distribution, value_loss, batch)


def total_loss(
    settings: OnPolicySettings,
    objective: Objective,
    progress: Array,
    distribution: Distribution,
    value_loss: Array,
    batch: Batch,
) -> tuple[Array, Metrics]:
    gain, metrics = objective(distribution, batch)
    entropy = distribution.entropy(settings.average_entropy).mean()
    entropy_weight = _entropy_weight(settings, progress)
    total = -gain + settings.value_weight * value_loss - entropy_weight * entropy
    return total, metrics | {"policy_loss": -gain, "value_loss": value_loss, "entropy": entropy}


def gradients(
    algorithm: OnPolicy, loss_of: Callable[..., Any], networks: Networks, batch: Batch
) -> tuple[tuple[Parameters, Parameters], Metrics]:
    """The actor's and critic's gradients. `loss_of` is `loss` with four arguments bound."""
    actor, critic = (network.parameters.unpack() for network in networks)
    of_batch = partial(jax.grad(loss_of, (0, 1), has_aux=True), actor, critic)
    # The activations of a whole batch of large images would not fit in a CPU's cache.
    is_large = any(min(image.sides) >= 32 for image in algorithm.architecture.observations.images)
    if is_large and batch.inputs.sequences is None:  # A sequence's rows depend on one another.
        return mean_in_pieces(of_batch, batch, has_kernels(algorithm))
    return of_batch(batch)


def descend(
    settings: OnPolicySettings,
    networks: Networks,
    gradients: tuple[Parameters, ...],
    progress: Array,
    rate_factor: Array | None = None,
) -> Networks:
    """One step for the actor and the critic, whose gradients are clipped together."""
    (actor, critic), step = networks, _optimizer(settings).step
    for_actor, for_critic = gradients
    limit, instruction_set = settings.max_gradient_norm, actor.parameters.instruction_set
    factor = clipping_factor(limit, instruction_set, for_actor, for_critic)
    actor_rate, critic_rate = learning_rates(settings, progress)
    actor_rate = actor_rate if rate_factor is None else actor_rate * rate_factor
    return step(actor, for_actor, actor_rate, factor), step(critic, for_critic, critic_rate, factor)


def above_std_floor(
    settings: OnPolicySettings, before: Trainable, after: Trainable, progress: Array
) -> Trainable:
    """Undo any fall of the actor's deviation below the floor. It is never raised to meet it.

    Less noise nearly always pays at once. So a free deviation soon shrinks, and the policy stays
    with the first behaviour that it has found.
    """
    if not settings.std_floor or (span := after.parameters.span("log_std")) is None:
        return after
    floor = jnp.log(scheduled(settings.initial_std, "linear", progress) + 1e-30)
    least, vector = jnp.minimum(before.parameters.vector[span], floor), after.parameters.vector
    vector = vector.at[span].set(jnp.maximum(vector[span], least))
    return after._replace(parameters=replace(after.parameters, vector=vector))


def schedules(settings: OnPolicySettings, progress: Array) -> Metrics:
    """The present values of the settings that can follow a schedule."""
    rate, _ = learning_rates(settings, progress)
    return {"learning_rate": rate, "entropy_weight": _entropy_weight(settings, progress)}


def _entropy_weight(settings: OnPolicySettings, progress: Array) -> Array:
    first, last = settings.entropy_weight, settings.final_entropy_weight
    return scheduled(first, settings.entropy_schedule, progress, last)


def _optimizer(settings: OnPolicySettings) -> Optimizer:
    return Optimizer(settings.optimizer, adam_epsilon=1e-5)


def has_kernels(algorithm: OnPolicy) -> bool:
    return algorithm.architecture.instruction_set is not None
