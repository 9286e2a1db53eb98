"""KLENT (Ota et al. 2026): self-play that improves its policy by a formula, in place of a search.

One network gives a policy π and a value Q for each move. Games are played from an improved policy
π′, which π then learns to match. Q learns from how those games went on.
"""

import math
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Acting
from canter.config.games import KLENTSettings
from canter.errors import CanterError
from canter.learning.actor_critic import State
from canter.learning.algorithm import Algorithm, new_key
from canter.learning.minibatches import permutations
from canter.learning.normalization import Normalizer
from canter.learning.optimization import Metrics, Optimizer, learning_rates, unpack_together
from canter.policy.arrays import Array, Parameters
from canter.policy.blocks.dense import dense, init_dense, orthogonal
from canter.policy.blocks.stacks import Stack
from canter.policy.heads import HeadKind
from canter.policy.observations import Inputs
from canter.policy.spaces import Leaf, Leaves


class Moves(NamedTuple):
    """T moves in each of N games. A game that ends is followed by a new one."""

    observation: Leaves  # Each [T, N, ...], as the mover saw it.
    action: Array  # [T, N]
    improved: Array  # [T, N, actions]: π′, from which the action was drawn.
    player: Array  # [T + 1, N]: whose turn it was. The last row is where the games have stopped.
    value: Array  # [T + 1, N]: Σ π′ Q, for that player.
    rewards: Array  # [T, N, players]
    terminated: Array  # [T, N]
    ended: Array  # [T, N]: terminated, or cut short.
    returns: Array  # [T, N, players]: the game's rewards so far.


def improved_policy(log_policy: Array, q: Array, entropy_weight: float, kl_weight: float) -> Array:
    """The π′ that maximises E[Q] + α H(π′) - β KL(π′ ‖ π), which is exp((Q + β log π) / (α + β))
    up to a factor."""
    return jax.nn.softmax((q + kl_weight * log_policy) / (entropy_weight + kl_weight))


def lambda_returns(moves: Moves, rewards: Array, gamma: float, lambda_: float) -> Array:
    """[T, N]: G = r + γ ((1 - λ) V′ + λ G′), from one of a player's turns to its next.

    So r is all that the player is paid meanwhile, and nothing assumes two players who alternate.
    G is NaN, and is not learned from, where the game stops unfinished before that next turn. It is
    NaN in all of the rollout's last round too, or only moves that end a game would count there.
    """
    steps, _, players = rewards.shape
    is_mover = moves.player[..., None] == np.arange(players)
    is_late = np.arange(steps) > steps - players

    def back(ahead: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        is_mover, value, rewards, terminated, ended, is_late = step  # `ahead` is [N, players].
        ahead = rewards + jnp.where(ended, jnp.where(terminated, 0.0, jnp.nan), ahead)
        ahead = jnp.where(is_mover & is_late, jnp.nan, ahead)
        blend = jnp.where(jnp.isnan(ahead), value, value + lambda_ * (ahead - value))
        own = jnp.where(is_mover, ahead, 0.0).sum(axis=-1)
        return jnp.where(is_mover, gamma * blend, ahead), own

    value, ends = moves.value[..., None], (moves.terminated[..., None], moves.ended[..., None])
    last = jnp.where(is_mover[-1], gamma * value[-1], jnp.nan)
    each = is_mover[:-1], value[:-1], rewards, *ends, is_late
    return jax.lax.scan(back, last, each, reverse=True)[1]


@final
class KLENT(Algorithm[KLENTSettings]):
    warm_start_paths = ("critic.parameters", "normalizer.returns")

    @staticmethod
    def head(settings: KLENTSettings) -> HeadKind:
        return "free_std"

    def check_spaces(self) -> None:
        space = self.architecture.action_space
        if not (isinstance(space, Leaf) and space.kind == "choice" and not space.shape):
            raise CanterError(f"klent needs a Discrete action, and this game has {space}. Use ppo.")

    def init(self, rng: np.random.Generator, columns: int) -> State:
        architecture, zeros = self.architecture, orthogonal(0.0)
        actor = architecture.init(rng, orthogonal(math.sqrt(2), biased=True), zeros)
        features, (actions,) = architecture.trunk.size, architecture.actions.branches
        critic = init_dense(rng, "value", features, 1, zeros)
        critic |= init_dense(rng, "advantage", features, actions, zeros)
        actor_, critic_ = (
            self._optimizer.init(own, architecture.instruction_set) for own in (actor, critic)
        )
        normalizer = Normalizer.empty(architecture.observations, self.settings, 0)
        return State(actor_, critic_, normalizer, new_key(rng))

    def acting(self, state: State) -> Acting:
        return Acting(state.actor.parameters.unpack() | state.normalizer.weights(), False)

    def saved_critic(self, state: State) -> Parameters:
        critic = state.critic.parameters.unpack()
        return {name: critic[name] for name in ("value.weight", "value.bias")} | self.unit(state)

    def predict(self, actor: Parameters, critic: Parameters, inputs: Inputs) -> tuple[Array, Array]:
        """log π and Q, each [B, actions]. Q is V + A - Σ π A (Wang et al. 2016), so that each move
        teaches the value of its position, which a search needs."""
        architecture, head = self.architecture, self.architecture.output
        features = architecture.trunk.apply(actor, inputs)
        outputs = head.extend(actor, Stack(features), inputs).output()
        log_policy = jax.nn.log_softmax(head.read(actor, outputs, inputs.mask).logits[0])
        value, advantage = (
            dense(critic, name, features, architecture.output_arithmetic)
            for name in ("value", "advantage")
        )
        mean = (jnp.exp(jax.lax.stop_gradient(log_policy)) * advantage).sum(axis=1, keepdims=True)
        return log_policy, value + advantage - mean

    def improve(self, actor: Parameters, critic: Parameters, inputs: Inputs) -> tuple[Array, Array]:
        """π′, and the value of playing it."""
        log_policy, q = self.predict(actor, critic, inputs)
        policy = improved_policy(
            log_policy, q, self.settings.entropy_weight, self.settings.kl_weight
        )
        return policy, (policy * q).sum(axis=1)

    def loss(
        self, actor: Parameters, critic: Parameters, batch: tuple[Inputs, Array, Array, Array]
    ) -> tuple[Array, Metrics]:
        """-Σ π′ log π + (Q(s, a) - G)²"""
        inputs, action, improved, target = batch
        log_policy, q = self.predict(actor, critic, inputs)
        taken = jnp.where(action[:, None] == np.arange(q.shape[1]), q, 0.0).sum(axis=1)
        errors = jnp.where(jnp.isnan(target), 0.0, taken - jnp.nan_to_num(target))
        policy_loss, q_loss = -(improved * log_policy).sum(axis=1).mean(), (errors**2).mean()
        entropy = -(jnp.exp(log_policy) * log_policy).sum(axis=1).mean()
        metrics = {"policy_loss": policy_loss, "q_loss": q_loss, "entropy": entropy}
        return policy_loss + self.settings.value_weight * q_loss, metrics

    def update(self, state: State, moves: Moves, progress: Array) -> tuple[State, Metrics]:  # type: ignore[override]
        settings, size = self.settings, self.settings.rollout_size
        observation, action, improved = jax.tree.map(
            lambda array: array.reshape(size, *array.shape[2:]), moves[:3]
        )
        normalizer = self._with_statistics(state.normalizer, observation, moves)
        rewards = moves.rewards * settings.reward_scale / normalizer.reward_scale()
        target = lambda_returns(moves, rewards, settings.discount, settings.gae_lambda).reshape(-1)
        rates, statistics = learning_rates(settings, progress), normalizer.weights()

        def step(networks: list, rows: Array) -> tuple[list, Metrics]:
            inputs = self.architecture.read(statistics, tuple(leaf[rows] for leaf in observation))
            gradients, metrics = jax.grad(self.loss, (0, 1), has_aux=True)(
                *unpack_together(*(network.parameters for network in networks)),
                (inputs, action[rows], improved[rows], target[rows]),
            )
            limit = settings.max_gradient_norm
            return self._optimizer.step_together(networks, gradients, rates, limit), metrics

        key, shuffle_key = jax.random.split(state.key)
        order = permutations(shuffle_key, settings.epochs, size)
        rows = order[:, : size - size % settings.batch_size].reshape(-1, settings.batch_size)
        (actor, critic), metrics = jax.lax.scan(step, [state.actor, state.critic], rows)
        metrics = jax.tree.map(jnp.mean, metrics) | {"learning_rate": rates[0]}
        return State(actor, critic, normalizer, key), metrics

    def _with_statistics(self, before: Normalizer, observation: Leaves, moves: Moves) -> Normalizer:
        """α and β are for a game whose result is ±1. So rewards are divided by the usual size of a
        result, without the draws."""
        reader, returns = self.architecture.observations, before.returns
        samples = reader.statistic_samples(observation) if before.observations else {}
        moments = {name: own.add(samples[name]) for name, own in before.observations.items()}
        results = jnp.where(moves.ended[..., None], moves.returns, 0.0)
        returns = returns and returns.add(results, jnp.count_nonzero(results))
        return before._replace(observations=moments, returns=returns)

    @property
    def _optimizer(self) -> Optimizer:
        return Optimizer(self.settings.optimizer)
