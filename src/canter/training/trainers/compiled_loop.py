"""The code that a CompiledTrainer compiles: acting, stepping and learning inside one JAX loop."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.checks import within_bounds
from canter.collect.transitions import Acting, Transitions
from canter.envs.compiled.batch import CompiledBatch, Copies
from canter.learning.algorithm import Algorithm, all_finite
from canter.learning.outliers import with_ranges
from canter.policy.actors import Actor, Decision
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters
from canter.policy.memory import Memory, next_frames
from canter.policy.noise import Noise
from canter.policy.spaces import Leaves, leaves_of


class CollectorState(NamedTuple):
    """What carries over from one rollout to the next."""

    copies: Copies
    memory: Memory
    key: Array
    rollouts: Array  # How many have been collected.
    episodes: Array  # How many have ended.


class Totals(NamedTuple):
    """The totals at which the run ends. Either may be infinite."""

    rollouts: Array
    episodes: Array

    def progress(self, collection: CollectorState) -> Array:
        return jnp.maximum(collection.rollouts / self.rollouts, collection.episodes / self.episodes)


class Report(NamedTuple):
    """The results of one call of `train`, for the host."""

    rollouts: Array  # How many ran. Only that many rows of `steps` are filled.
    # [most_rollouts, T, N, ...]: reward, terminated, ended, and a code for each observed leaf.
    steps: tuple[Array, ...]
    metrics: dict[str, Array]  # Of the last update.
    weights: Parameters
    is_finite: Array
    outliers: Any  # Each array is [most_rollouts]. None for a built-in JAX twin.


OUT_OF_BOUNDS, UNUSABLE = 1, 2


def _faults(env: CompiledBatch, rollout: Transitions) -> Array:
    """[T, N, leaves]: 0, or the code for what is wrong with each leaf of the next observation."""
    codes, space = [], env.behavior.observation_space
    for leaf, values in zip(leaves_of(space), rollout.next_observation, strict=True):
        inside = within_bounds(leaf, values)
        usable = inside if leaf.kind == "choice" else jnp.isfinite(values)
        code = jnp.where(usable, jnp.where(inside, 0, OUT_OF_BOUNDS), UNUSABLE).astype(jnp.int8)
        codes.append(code.reshape(*rollout.reward.shape, -1).max(axis=-1))
    return jnp.stack(codes, axis=-1)


def _new_episodes(
    env: CompiledBatch, architecture: Architecture, keys: Array
) -> tuple[Copies, Leaves]:
    copies, observation = env.start(keys)
    return copies, architecture.observations.first_frames(observation)


def _take_step(
    env: CompiledBatch, architecture: Architecture, copies: Copies, decision: Decision, keys: Array
) -> tuple[Copies, Transitions]:
    copies, result = env.step(copies, architecture.actions.write(decision.sample), keys)
    frames = next_frames(architecture.frame_stack, decision.observation, result.next_observation)
    transitions = Transitions(decision.observation, decision.sample, decision.distribution, *result)
    return copies, transitions._replace(
        next_observation=frames, recurrent_state=decision.recurrent_state
    )


def _first_states(architecture: Architecture, count: int) -> Array | None:
    return jnp.zeros((count, architecture.recurrent_size)) if architecture.memory else None


def start(
    env: CompiledBatch, noise: Noise, architecture: Architecture, num_envs: int, key: Array
) -> CollectorState:
    keys = jax.random.split(key, num_envs + 2)
    copies, frames = _new_episodes(env, architecture, keys[2:])
    noise_state = jax.random.normal(keys[0], (num_envs, *noise.state_shape))
    memory = Memory(frames, noise_state, _first_states(architecture, num_envs))
    return CollectorState(copies, memory, keys[1], jnp.int32(0), jnp.int32(0))


def collect(
    env: CompiledBatch,
    noise: Noise,
    algorithm: Algorithm,
    acting: Acting,
    collection: CollectorState,
) -> tuple[CollectorState, Transitions]:
    """Collect one rollout. Random numbers are drawn up front, in a few large operations."""
    architecture = algorithm.architecture
    steps, count = algorithm.settings.rollout_steps, algorithm.settings.num_envs
    keys = jax.random.split(collection.key, 2 + 2 * steps * count)
    reset_keys, step_keys = keys[2:].reshape(2, steps, count, -1)
    restarts = jax.vmap(partial(_new_episodes, env, architecture))(reset_keys)
    shape = (count, *noise.state_shape)
    # Drawn flat, since XLA uses vectors only along the last axis.
    innovations = jax.random.normal(keys[1], (steps, math.prod(shape)))
    actor = Actor(architecture.for_acting(), acting.weights)

    def step(carry: tuple[Copies, Memory], drawn: Any) -> tuple[tuple[Copies, Memory], Transitions]:
        (copies, memory), (innovation, step_keys, restarts) = carry, drawn
        noise_state, normal = noise.advance(memory.noise, innovation.reshape(shape))
        decision, state = actor.act_from(
            memory.recurrent_state, memory.frames, normal, acting.warming_up
        )
        copies, transitions = _take_step(env, architecture, copies, decision, step_keys)
        ended = transitions.ended

        def choose(restart: Array, going_on: Array) -> Array:
            return jnp.where(ended.reshape(-1, *[1] * (restart.ndim - 1)), restart, going_on)

        copies, frames = jax.tree.map(choose, restarts, (copies, transitions.next_observation))
        state = jax.tree.map(choose, _first_states(architecture, count), state)
        return (copies, Memory(frames, noise_state, state)), transitions

    (copies, memory), rollout = jax.lax.scan(
        step, (collection.copies, collection.memory), (innovations, step_keys, restarts)
    )
    episodes = collection.episodes + jnp.sum(rollout.ended)
    return CollectorState(copies, memory, keys[0], collection.rollouts + 1, episodes), rollout


def train(
    env: CompiledBatch,
    noise: Noise,
    most_rollouts: int,
    algorithm: Algorithm,
    state: Any,
    collection: CollectorState,
    totals: Totals,
    rollouts: Array,
) -> tuple[Any, CollectorState, Report]:
    """Collect and update `rollouts` times, or until the run's end.

    The count is an ordinary argument, so every call runs the same machine code, and where Python
    chooses to pause has no effect on the result.
    """

    def iterate(state: Any, collection: CollectorState) -> Any:
        collected, rollout = collect(env, noise, algorithm, algorithm.acting(state), collection)
        steps = rollout.reward, rollout.terminated, rollout.ended, _faults(env, rollout)
        outliers = None
        if not env.is_twin:  # A twin's values are bounded, and screening takes time to compile.
            reader = algorithm.architecture.observations
            ranges, rollout = state.normalizer.ranges.screen(reader, algorithm.settings, rollout)
            state, outliers = with_ranges(state, ranges), ranges.latest
        state, metrics = algorithm.update(state, rollout, totals.progress(collection))
        return state, collected, (steps, outliers), metrics

    # Traced once, though it is needed twice: first for the shapes of what it returns.
    iterate = jax.jit(iterate, inline=True)
    _, _, step_shapes, metric_shapes = iterate.eval_shape(state, collection)
    steps = jax.tree.map(
        lambda spec: jnp.zeros((most_rollouts, *spec.shape), spec.dtype), step_shapes
    )
    metrics = {name: jnp.zeros(()) for name in metric_shapes}

    def unfinished(carry: Any) -> Array:
        done, _, collection, _, _ = carry
        return (done < rollouts) & (collection.episodes < totals.episodes)

    def advance(carry: Any) -> Any:
        done, state, collection, steps, _ = carry
        state, collection, latest, metrics = iterate(state, collection)
        steps = jax.tree.map(lambda rows, row: rows.at[done].set(row), steps, latest)
        return done + 1, state, collection, steps, metrics

    done, state, collection, (steps, outliers), metrics = jax.lax.while_loop(
        unfinished, advance, (jnp.int32(0), state, collection, steps, metrics)
    )
    weights, is_finite = algorithm.acting(state).weights, all_finite(state, metrics)
    return state, collection, Report(done, steps, metrics, weights, is_finite, outliers)


def play(
    env: CompiledBatch,
    architecture: Architecture,
    episodes: int,
    weights: Parameters,
    key: Array,
    deterministic: Array,
) -> tuple[Array, Array]:
    """Play one episode in each of `episodes` copies. Return returns and lengths."""
    # Noise of 0 gives a Gaussian's mean, and equal noise gives a choice its likeliest value.
    size = architecture.output.noise_size
    still = (np.arange(size) >= architecture.actions.continuous_size).astype(np.float32)

    def step(carry: Any) -> Any:
        copies, (frames, state), key, playing, returns, lengths = carry
        keys = jax.random.split(key, episodes + 1)
        noise = jax.random.normal(jax.random.fold_in(keys[0], 1), (episodes, size))
        decision, state = actor.act_from(state, frames, jnp.where(deterministic, still, noise))
        copies, result = _take_step(env, architecture, copies, decision, keys[1:])
        returns += jnp.where(playing, result.reward, 0.0)
        lengths += playing
        memory = result.next_observation, state
        return copies, memory, keys[0], playing & ~result.ended, returns, lengths

    actor, keys = Actor(architecture.for_acting(), weights), jax.random.split(key, episodes + 1)
    copies, frames = _new_episodes(env, architecture, keys[1:])
    zeros, memory = jnp.zeros(episodes), (frames, _first_states(architecture, episodes))
    carry = copies, memory, keys[0], jnp.ones(episodes, bool), zeros, zeros
    return jax.lax.while_loop(lambda carry: carry[3].any(), step, carry)[4:]
