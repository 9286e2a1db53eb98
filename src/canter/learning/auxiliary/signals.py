"""Trains an algorithm's reward signals, and scales their rewards."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.learning.algorithm import Algorithm, Metrics
from canter.learning.auxiliary.cloning_loss import Examples
from canter.learning.auxiliary.gail import Discriminator
from canter.learning.auxiliary.guidance import Signal
from canter.learning.auxiliary.learned_reward import RewardInputs, RewardModel
from canter.learning.auxiliary.novelty import Curiosity, RandomDistillation
from canter.learning.optimization import Optimizer, Trainable
from canter.policy.arrays import Array, Parameters, take

_MODELS: dict[str, type[RewardModel]] = {
    "rnd": RandomDistillation,
    "curiosity": Curiosity,
    "gail": Discriminator,
}
_OPTIMIZER = Optimizer("adam")
_BONUS_SCALE, _MOST_DEVIATIONS = 4.0, 5.0
_STEPS_IN_STATISTICS = 20  # Gradient steps over which a bonus's mean and variance are forgotten.


class SignalState(NamedTuple):
    network: Trainable
    moments: Array  # The running mean of the reward, its variance, and the weight behind both.


Signals = dict[str, SignalState]  # By kind.


def init(algorithm: Algorithm, rng: np.random.Generator) -> Signals | None:
    instruction_set = algorithm.architecture.instruction_set
    return {
        signal.kind: SignalState(
            _OPTIMIZER.init(_model(algorithm, signal).init(rng), instruction_set),
            np.zeros(3, np.float32),
        )
        for signal in algorithm.guidance.signals
    } or None


def discounts(algorithm: Algorithm, terminated: Array) -> Array:
    """[..., signals + 1]: the γ of the task's reward and of each signal's, or 0 where that ends."""
    signals = algorithm.guidance.signals
    gammas = jnp.stack([algorithm.settings.gamma, *(signal.gamma for signal in signals)])
    is_episodic = np.array([True, *(signal.is_episodic for signal in signals)])
    return jnp.where(terminated[..., None] & is_episodic, 0.0, gammas)


def rewards(
    algorithm: Algorithm, states: Signals, steps: RewardInputs, task_reward: Array, progress: Array
) -> Array:
    """[B, signals + 1]: the task's reward and each signal's, with their weights."""
    columns = [algorithm.guidance.task_weight * task_reward]
    for signal in algorithm.guidance.signals:
        network, (mean, variance, count) = states[signal.kind]
        reward = _raw_reward(_model(algorithm, signal), network.parameters.unpack(), steps)
        if signal.is_scaled_bonus:
            # With a mean of 0, a bonus pays neither for staying alive nor for ending an episode.
            reward = (reward - mean) * jax.lax.rsqrt(variance + (1e-3 * mean) ** 2 + 1e-20)
            reward = _BONUS_SCALE * reward.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
            reward *= jnp.maximum(1 - progress, 0.0)
        if signal.is_scaled:  # Its return is then about as large as the task's normalised one.
            reward *= max(1 - signal.gamma, 1e-3)
        columns.append(jnp.where(count > 0, signal.weight * reward, 0.0))
    return jnp.stack(columns, axis=-1)


def learn(
    algorithm: Algorithm, state: Any, key: Array, count: int, draw: Any
) -> tuple[Any, Metrics]:
    """Take `count` gradient steps for each signal. `draw(key)` gives a batch of played steps."""
    statistics = state.normalizer.weights()

    def step(states: Signals, key: Array) -> tuple[Signals, Metrics]:
        keys, moved, metrics = jax.random.split(key, 3), Signals(), Metrics()
        steps = draw(keys[0])
        for signal in algorithm.guidance.signals:
            model, (network, moments), shown = _model(algorithm, signal), states[signal.kind], None
            if signal.kind == "gail":
                examples = state.demonstrations[signal.source]
                shown = _shown(algorithm, statistics, examples, keys[1], len(steps.sample))
            before = network.parameters.unpack()
            loss, gradient = jax.value_and_grad(model.loss)(before, steps, shown, keys[2])
            reward = _raw_reward(model, before, steps)
            network = _OPTIMIZER.step(network, gradient, signal.learning_rate)
            moved[signal.kind] = SignalState(network, _with_batch(moments, reward))
            metrics |= {f"{signal.kind}_loss": loss, f"{signal.kind}_reward": reward.mean()}
        return moved, metrics

    states, metrics = jax.lax.scan(step, state.signals, jax.random.split(key, count))
    return state._replace(signals=states), jax.tree.map(jnp.mean, metrics)


def _model(algorithm: Algorithm, signal: Signal) -> RewardModel:
    return _MODELS[signal.kind](signal, algorithm.architecture)


def _raw_reward(model: RewardModel, parameters: Parameters, steps: RewardInputs) -> Array:
    reward = model.reward(parameters, steps)
    if model.signal.is_scaled_bonus and steps.revisits is not None:
        return jnp.where(steps.revisits, 0.0, reward)
    return reward


def _shown(
    algorithm: Algorithm, statistics: Parameters, examples: Examples, key: Array, size: int
) -> RewardInputs:
    drawn = take(examples, jax.random.randint(key, (size,), 0, len(examples.sample)))
    inputs = algorithm.architecture.read(statistics, drawn.observation)
    return RewardInputs(inputs, drawn.sample, inputs, drawn.terminated)


def _with_batch(moments: Array, reward: Array) -> Array:
    mean, variance, count = moments
    count = jnp.minimum(count + 1, _STEPS_IN_STATISTICS)
    mean += (reward.mean() - mean) / count
    return jnp.stack([mean, variance + (((reward - mean) ** 2).mean() - variance) / count, count])
