"""The compiled collector: acting, stepping and learning inside one JAX loop."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from canter.collect.checks import within_bounds
from canter.collect.transitions import Acting, Transitions
from canter.config.settings import AlgorithmSettings
from canter.envs.compiled.batch import CompiledBatch, Copies
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters
from canter.policy.noise import Noise
from canter.policy.spaces import leaves_of


class Learner(Protocol):
    """An algorithm, as far as a collector knows it."""

    @property
    def architecture(self) -> Architecture: ...

    @property
    def settings(self) -> AlgorithmSettings: ...

    def acting(self, state: Any) -> Acting: ...

    def screen(self, state: Any, rollout: Transitions) -> tuple[Any, Transitions]: ...

    def update(
        self, state: Any, rollout: Transitions, progress: Array
    ) -> tuple[Any, dict[str, Array]]: ...

    def is_finite(self, state: Any, metrics: dict[str, Array]) -> Array: ...


class CollectorState(NamedTuple):
    """The collector's whole state."""

    copies: Copies
    noise: Array
    key: Array
    rollouts: Array  # How many have been collected.
    episodes: Array  # How many have ended.


class Horizon(NamedTuple):
    """Where the run ends. Either may be infinite."""

    rollouts: Array
    episodes: Array

    def progress(self, collection: CollectorState) -> Array:
        return jnp.maximum(collection.rollouts / self.rollouts, collection.episodes / self.episodes)


class Report(NamedTuple):
    """What Python sees of one call."""

    rollouts: Array  # How many ran. Only that many rows of `steps` are filled.
    # [most_rollouts, T, N, ...]: the reward, whether it ended, and a code for each observed leaf.
    steps: tuple[Array, ...]
    metrics: dict[str, Array]  # Of the last update.
    weights: Parameters
    is_finite: Array
    outliers: Any  # Each array is [most_rollouts]. None for a twin.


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


def start(env: CompiledBatch, noise: Noise, num_envs: int, key: Array) -> CollectorState:
    keys = jax.random.split(key, num_envs + 2)
    noise_state = jax.random.normal(keys[0], (num_envs, *noise.state_shape))
    return CollectorState(env.start(keys[2:]), noise_state, keys[1], jnp.int32(0), jnp.int32(0))


def collect(
    env: CompiledBatch, noise: Noise, learner: Learner, acting: Acting, collection: CollectorState
) -> tuple[CollectorState, Transitions]:
    """One rollout. All that is random is drawn first, in a few large operations."""
    architecture = learner.architecture
    steps, count = learner.settings.rollout_steps, learner.settings.num_envs
    keys = jax.random.split(collection.key, 2 + 2 * steps * count)
    reset_keys, step_keys = keys[2:].reshape(2, steps, count, -1)
    restarts = jax.vmap(env.start)(reset_keys)
    innovations = jax.random.normal(keys[1], (steps, count, *noise.state_shape))

    def step(carry: tuple[Copies, Array], drawn: Any) -> tuple[tuple[Copies, Array], Transitions]:
        (copies, noise_state), (innovation, step_keys, restarts) = carry, drawn
        noise_state, normal = noise.advance(noise_state, innovation)
        distribution = architecture.predict(acting.weights, copies.observation)
        sample = architecture.sample(distribution, normal)
        if acting.warming_up is not False:
            uniform = architecture.uniform_sample(distribution, normal)
            sample = jnp.where(acting.warming_up, uniform, sample)
        moved, result = env.step(copies, architecture.actions.write(sample), step_keys, restarts)
        return (moved, noise_state), Transitions(copies.observation, sample, distribution, *result)

    (copies, noise_state), rollout = jax.lax.scan(
        step, (collection.copies, collection.noise), (innovations, step_keys, restarts)
    )
    episodes = collection.episodes + jnp.sum(rollout.ended)
    return CollectorState(copies, noise_state, keys[0], collection.rollouts + 1, episodes), rollout


def train(
    env: CompiledBatch,
    noise: Noise,
    most_rollouts: int,
    learner: Learner,
    state: Any,
    collection: CollectorState,
    horizon: Horizon,
    rollouts: Array,
) -> tuple[Any, CollectorState, Report]:
    """Collect and update `rollouts` times, or until the horizon.

    The count is an ordinary argument, so every call runs the same machine code, and where Python
    chooses to look in has no effect on the result.
    """

    def iterate(state: Any, collection: CollectorState) -> Any:
        collected, rollout = collect(env, noise, learner, learner.acting(state), collection)
        steps, outliers = (rollout.reward, rollout.ended, _faults(env, rollout)), None
        if not env.is_twin:  # A twin's values are bounded, and screening takes time to compile.
            state, rollout = learner.screen(state, rollout)
            outliers = state.normalizer.ranges.latest
        state, metrics = learner.update(state, rollout, horizon.progress(collection))
        return state, collected, (steps, outliers), metrics

    # Traced once, though it is needed twice: first for the shapes of what it returns.
    iterate = jax.jit(iterate, inline=True)
    _, _, step_shapes, metric_shapes = iterate.eval_shape(state, collection)
    steps = jax.tree.map(
        lambda each: jnp.zeros((most_rollouts, *each.shape), each.dtype), step_shapes
    )
    metrics = {name: jnp.zeros(()) for name in metric_shapes}

    def unfinished(carry: Any) -> Array:
        done, _, collection, _, _ = carry
        return (done < rollouts) & (collection.episodes < horizon.episodes)

    def advance(carry: Any) -> Any:
        done, state, collection, steps, _ = carry
        state, collection, latest, metrics = iterate(state, collection)
        steps = jax.tree.map(lambda rows, row: rows.at[done].set(row), steps, latest)
        return done + 1, state, collection, steps, metrics

    done, state, collection, (steps, outliers), metrics = jax.lax.while_loop(
        unfinished, advance, (jnp.int32(0), state, collection, steps, metrics)
    )
    weights, is_finite = learner.acting(state).weights, learner.is_finite(state, metrics)
    return state, collection, Report(done, steps, metrics, weights, is_finite, outliers)


def play(
    env: CompiledBatch,
    architecture: Architecture,
    episodes: int,
    weights: Parameters,
    key: Array,
) -> tuple[Array, Array]:
    """The return and the length of one deterministic episode in each of `episodes` copies."""

    def step(carry: Any) -> Any:
        copies, key, playing, returns, lengths = carry
        keys = jax.random.split(key, episodes + 1)
        sample = architecture.mode(architecture.predict(weights, copies.observation))
        copies, result = env.step(copies, architecture.actions.write(sample), keys[1:], copies)
        returns += jnp.where(playing, result.reward, 0.0)
        still_playing = playing & ~(result.terminated | result.truncated)
        return copies, keys[0], still_playing, returns, lengths + playing

    keys = jax.random.split(key, episodes + 1)
    zeros = jnp.zeros(episodes)
    carry = env.start(keys[1:]), keys[0], jnp.ones(episodes, bool), zeros, zeros
    return jax.lax.while_loop(lambda carry: carry[2].any(), step, carry)[3:]
