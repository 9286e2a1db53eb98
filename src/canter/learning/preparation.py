"""From a rollout to a batch for PPO and A2C: its rewards, value targets and advantages."""

from functools import partial

import jax
import jax.numpy as jnp

from canter.collect.transitions import Transitions
from canter.learning.actor_critic import ActorCritic, State
from canter.learning.advantages import Steps, decoupled, flattened
from canter.learning.auxiliary.base import RewardInputs
from canter.learning.auxiliary.revisits import revisits
from canter.learning.minibatches import Batch
from canter.learning.normalization import Normalizer
from canter.learning.optimization import Metrics, select
from canter.learning.pieces import map_in_pieces
from canter.policy.arrays import Array, take

_AUXILIARY_BATCH, _AUXILIARY_EPOCHS = 128, 2


def prepare(
    algorithm: ActorCritic, state: State, rollout: Transitions, progress: Array = 0.0
) -> tuple[State, Batch, Metrics]:
    """Compute the advantages and value targets, and add the rollout to the running statistics."""
    settings, architecture = algorithm.settings, algorithm.architecture
    recurrence, objectives = algorithm.recurrence, algorithm.objectives
    normalizer, rollout = state.normalizer.add(architecture.observations, settings, rollout)
    # The update must see observations as the policy did when it acted, or the first ratio
    # would not be 1. The first policy ignored them, so its own rollout can seed the statistics.
    statistics = state.normalizer.weights()
    if statistics:
        is_first = next(iter(state.normalizer.observations.values())).count == 0
        statistics = select(is_first, normalizer.weights(), statistics)

    actor, critic = state.actor.parameters.unpack(), state.critic.parameters.unpack()
    table, rollout, cells = recurrence.with_critic_states(
        statistics, critic, state.critic_states, rollout
    )
    flat, read = flattened(rollout), partial(architecture.read, statistics)
    inputs = read(flat.observation, flat.recurrent_state)
    next_state, restarts = recurrence.links(actor, rollout, inputs, cells)
    state = state._replace(normalizer=normalizer, critic_states=table)
    rollout = rollout._replace(reward=rollout.reward / normalizer.reward_scale())
    steps = Steps(rollout, inputs, next_state, read)
    state, steps, metrics = _with_auxiliary_rewards(algorithm, state, steps, progress)

    latest, value, target, advantage, for_critic = algorithm.critic.estimate(actor, critic, steps)
    metrics |= _value_metrics(value, target, normalizer.reward_scale())
    context = algorithm.context(state, progress)
    advantage = objectives.mixed(context, advantage) if objectives.rewarding else advantage
    if settings.normalize_advantages and len(advantage) > 1:
        advantage = _normalized(advantage, normalizer)
    taken = flat.sample, flat.distribution, flat.distribution.log_probability(flat.sample)
    batch = Batch(inputs, *taken, advantage, target, value, restarts, for_critic)
    # Acting is in float32, so a learner in bfloat16 also sees a policy that is not quite its own.
    if settings.overlap or architecture.bfloat16:
        batch = decoupled(batch, latest)
    if objectives.guiding:
        key, own_key = jax.random.split(state.key)
        after = read(flat.next_observation, next_state)
        drawn = objectives.draw(
            context, own_key, RewardInputs(inputs, flat.sample, after, flat.terminated)
        )
        state, batch = state._replace(key=key), batch._replace(drawn=drawn)
    return state, batch, metrics


def _normalized(advantage: Array, normalizer: Normalizer) -> Array:
    # By its own deviation, a rollout that missed a rare loss would weigh as much as one that
    # met it. The root mean square of the whole run's returns is the same for both.
    of_run = normalizer.returns is not None and normalizer.ranges.has_rare_losses
    deviation = jnp.where(of_run, 1.0, advantage.std() + 1e-8)
    return (advantage - advantage.mean()) / deviation


def _value_metrics(value: Array, target: Array, scale: Array) -> Metrics:
    """Of the task's value, which comes before any others."""
    value, target = (array.reshape(len(array), -1)[:, 0] for array in (value, target))
    explained = 1 - (target - value).var() / (target.var() + 1e-12)
    return {"value": value.mean() * scale, "explained_variance": explained}


def _with_auxiliary_rewards(
    algorithm: ActorCritic, state: State, steps: Steps, progress: Array
) -> tuple[State, Steps, Metrics]:
    """The objectives reward a rollout that they have not seen yet. Then they learn from it."""
    objectives, rollout, metrics = algorithm.objectives, steps.rollout, Metrics()
    if not (objectives.rewarding or state.auxiliary):
        return state, steps, metrics
    flat, context = flattened(rollout), algorithm.context(state, progress)
    after = steps.read(flat.next_observation, None)
    played = RewardInputs(steps.inputs, flat.sample, after, flat.terminated, extras=flat.extras)
    if any(member.reads_revisits for member in objectives.members):
        played = played._replace(revisits=revisits(rollout).reshape(-1))
    if objectives.rewarding:
        rewards = map_in_pieces(
            lambda part: objectives.rewards(context, *part),
            (played, flat.reward),
            algorithm.architecture.has_kernels,
        )
        rollout = rollout._replace(reward=rewards.reshape(*rollout.reward.shape, -1))
    if state.auxiliary:
        (key, own_key), size = jax.random.split(state.key), len(flat.reward)
        rows = min(size, _AUXILIARY_BATCH)

        def draw(key: Array) -> RewardInputs:
            return take(played, jax.random.randint(key, (rows,), 0, size))

        moved, metrics = objectives.update(context, own_key, _AUXILIARY_EPOCHS * size // rows, draw)
        state = state._replace(key=key, auxiliary=moved)
    return state, steps._replace(rollout=rollout), metrics
