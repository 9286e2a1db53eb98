"""From a rollout to a batch for PPO and A2C: its rewards, value targets and advantages."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Transitions
from canter.config.on_policy import OnPolicySettings
from canter.learning import recurrence
from canter.learning.actor_critic import Batch, OnPolicy, State, has_kernels, predict
from canter.learning.algorithm import Metrics
from canter.learning.auxiliary import signals
from canter.learning.auxiliary.cloning_loss import examples_in
from canter.learning.auxiliary.learned_reward import RewardInputs
from canter.learning.auxiliary.revisits import revisits
from canter.learning.optimization import map_in_pieces, select
from canter.learning.returns import at_horizon, generalized_advantages, next_values_sparingly
from canter.policy.arrays import Array, Parameters, join, take
from canter.policy.distributions import Distribution
from canter.policy.observations import Inputs
from canter.policy.spaces import Leaves

_SIGNAL_BATCH, _SIGNAL_EPOCHS = 128, 2
LARGEST_WEIGHT = 2.0  # Caps importance weights, so that one rare action cannot dominate an update.


class Steps(NamedTuple):
    """A rollout, as the networks read it."""

    rollout: Transitions  # [T, B], with rewards as they are learned from.
    inputs: Inputs  # [T × B], as are the rest.
    next_state: Array | None  # The recurrent state before each next observation.
    read: Callable[[Leaves, Array], Inputs]  # From observations and their recurrent states.


class Estimates(NamedTuple):
    """What the networks make of a rollout before the update. Every array is [T × B, ...]."""

    distribution: Distribution
    value: Array
    value_target: Array
    advantage: Array
    group: Any = None  # For `Batch`.


Estimate = Callable[[OnPolicy, Parameters, Parameters, Steps], Estimates]


def flattened(rollout: Any) -> Any:
    """[T, B, ...] to [T × B, ...]. A reshape cannot work out -1 for an array that is empty."""
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), rollout)


def estimate_by_gae(
    algorithm: OnPolicy, actor: Parameters, critic: Parameters, steps: Steps
) -> Estimates:
    settings, architecture, rollout = algorithm.settings, algorithm.architecture, steps.rollout
    predict_for = partial(predict, algorithm, actor, critic)

    def value_of(observation: Leaves, recurrent_state: Array) -> Array:
        return predict_for(steps.read(observation, recurrent_state))[1]

    if architecture.observations.images or architecture.encoder:
        latest, value = map_in_pieces(predict_for, steps.inputs, has_kernels(algorithm))
        outlasts = not all(signal.is_episodic for signal in algorithm.guidance.signals)
        ends = rollout._replace(truncated=rollout.ended, terminated=rollout.terminated & False)
        next_value = next_values_sparingly(
            value_of, ends if outlasts else rollout, value, steps.next_state
        )
    else:
        latest, value = predict_for(steps.inputs)
        next_value = value_of(flattened(rollout.next_observation), steps.next_state)
    terminated, gamma = rollout.terminated, settings.gamma
    interrupted = rollout.interrupted | horizons_in(settings, rollout)
    if algorithm.guidance.signals:
        gamma, interrupted = discounts(algorithm, terminated), (interrupted | terminated)[..., None]
        terminated = gamma == 0
    advantage = generalized_advantages(
        rollout.reward,
        value.reshape(rollout.reward.shape),
        next_value.reshape(rollout.reward.shape),
        terminated,
        interrupted,
        gamma,
        settings.gae_lambda,
    ).reshape(value.shape)
    return Estimates(latest, value, value + advantage, advantage)


def horizons_in(settings: OnPolicySettings, rollout: Transitions) -> Array:
    """True where `time_horizon` makes a return bootstrap."""
    if not settings.time_horizon:
        return np.zeros(rollout.terminated.shape, bool)
    return at_horizon(rollout.terminated | rollout.interrupted, settings.time_horizon)


def prepare(
    algorithm: OnPolicy,
    state: State,
    rollout: Transitions,
    progress: Array = 0.0,
    estimate: Estimate = estimate_by_gae,
) -> tuple[State, Batch, Metrics]:
    """Compute the advantages and value targets, and add the rollout to the running statistics."""
    settings, architecture = algorithm.settings, algorithm.architecture
    normalizer, rollout = state.normalizer.add(architecture.observations, settings, rollout)
    # The update must see observations as the policy did when it acted, or the first ratio
    # would not be 1. The first policy ignored them, so its own rollout can seed the statistics.
    statistics = state.normalizer.weights()
    if statistics:
        is_first = next(iter(state.normalizer.observations.values())).count == 0
        statistics = select(is_first, normalizer.weights(), statistics)

    actor, critic = state.actor.parameters.unpack(), state.critic.parameters.unpack()
    table, restarts, next_state = state.critic_states, None, None
    if table is not None:
        table, rollout, cells = recurrence.with_critic_states(
            algorithm, statistics, critic, table, rollout
        )
    flat, read = flattened(rollout), partial(architecture.read, statistics)
    inputs = read(flat.observation, flat.recurrent_state)
    if architecture.recurrent:
        if table is None:  # The critic shares the actor's memory.
            cells = architecture.recurrent.advance(actor, inputs)[1]
        # V(s') takes the state that led to s', even where a time limit ended the episode there.
        next_state = join([architecture.recurrent_state(cells, flat.sample), cells])
        restarts = recurrence.restarts_in(rollout).reshape(-1)
    state, metrics = state._replace(normalizer=normalizer, critic_states=table), Metrics()
    reward = rollout.reward / normalizer.reward_scale()
    if state.signals:
        judged = RewardInputs(inputs, flat.sample, read(flat.next_observation), flat.terminated)
        if any(signal.is_scaled_bonus for signal in algorithm.guidance.signals):
            judged = judged._replace(revisits=revisits(rollout).reshape(-1))
        state, rewards, metrics = _with_signals(
            algorithm, state, judged, reward.reshape(-1), progress
        )
        reward = rewards.reshape(*reward.shape, -1)
    steps = Steps(rollout._replace(reward=reward), inputs, next_state, read)
    latest, value, target, advantage, group = estimate(algorithm, actor, critic, steps)
    metrics |= _value_metrics(value, target, normalizer.reward_scale())
    advantage = advantage.sum(axis=-1) if state.signals else advantage
    if settings.normalize_advantages and len(advantage) > 1:
        # By its own deviation, a rollout that missed a rare loss would weigh as much as one that
        # met it. The root mean square of the whole run's returns is the same for both.
        of_run = normalizer.returns is not None and normalizer.ranges.has_rare_losses
        deviation = jnp.where(of_run, 1.0, advantage.std() + 1e-8)
        advantage = (advantage - advantage.mean()) / deviation
    taken = flat.sample, flat.distribution, flat.distribution.log_probability(flat.sample)
    batch = Batch(inputs, *taken, advantage, target, value, restarts, group)
    # Acting is in float32, so a learner in bfloat16 also sees a policy that is not quite its own.
    if settings.overlap or architecture.bfloat16:
        batch = decoupled(batch, latest)
    if cloning := algorithm.guidance.cloning:
        key, own_key = jax.random.split(state.key)
        count = len(examples_in(state, cloning.source).sample)
        state = state._replace(key=key)
        batch = batch._replace(shown=jax.random.randint(own_key, advantage.shape, 0, count))
    return state, batch, metrics


def _value_metrics(value: Array, target: Array, scale: Array) -> Metrics:
    """Of the task's value, which comes before those of any signals."""
    value, target = (array.reshape(len(array), -1)[:, 0] for array in (value, target))
    explained = 1 - (target - value).var() / (target.var() + 1e-12)
    return {"value": value.mean() * scale, "explained_variance": explained}


def _with_signals(
    algorithm: OnPolicy, state: State, steps: RewardInputs, reward: Array, progress: Array
) -> tuple[State, Array, Metrics]:
    """The rollout's rewards, from signals that have not seen it yet. Then they learn from it."""
    rewards = map_in_pieces(
        lambda part: signals.rewards(algorithm, state.signals or {}, part[0], part[1], progress),
        (steps, reward),
        has_kernels(algorithm),
    )
    (key, own_key), size = jax.random.split(state.key), len(reward)
    rows = min(size, _SIGNAL_BATCH)

    def draw(key: Array) -> RewardInputs:
        return take(steps, jax.random.randint(key, (rows,), 0, size))

    state, metrics = signals.learn(algorithm, state, own_key, _SIGNAL_EPOCHS * size // rows, draw)
    return state._replace(key=key), rewards, metrics


def discounts(algorithm: OnPolicy, terminated: Array) -> Array:
    """γ for each step, or 0 where nothing follows."""
    if algorithm.guidance.signals:
        return signals.discounts(algorithm, terminated)
    return jnp.where(terminated, 0.0, algorithm.settings.gamma)


def decoupled(batch: Batch, latest: Distribution) -> Batch:
    """For samples from an older policy μ: use the latest policy as π_old, and weigh each advantage
    by π_latest(a | s) / μ(a | s), the decoupled objective of Hilton et al. 2022."""
    log_probability = latest.log_probability(batch.sample)
    weight = jnp.exp(jnp.minimum(log_probability - batch.log_probability, math.log(LARGEST_WEIGHT)))
    return batch._replace(
        distribution=latest, log_probability=log_probability, advantage=weight * batch.advantage
    )
