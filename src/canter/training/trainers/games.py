"""Self-play on a game written in JAX: a rollout and its update are one compiled call."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.klent import KLENT, Moves
from canter.collect.episodes import Episodes
from canter.config.seeds import Purpose
from canter.envs.compiled.batch import CompiledBatch, Copies
from canter.envs.contract import Behavior
from canter.envs.opponents.arena import SET_POOLS, TAKE_REPORT
from canter.envs.results import no_info
from canter.errors import CanterError
from canter.hardware import jax_setup
from canter.hardware.updating import updating
from canter.learning.actor_critic import State
from canter.learning.algorithm import Algorithm, all_finite, new_key
from canter.learning.states import filled_from, named_arrays, to_numpy
from canter.policy.arrays import Array
from canter.policy.policy import Policy
from canter.policy.spaces import Leaves
from canter.runs.tensor_files import Snapshot
from canter.system.console import Warn
from canter.training.learner import Learner, Start
from canter.training.trainers.base import Budget, Learned

# Compiled code cannot raise, so it reports whether each of these has happened.
_FAULTS = (
    "returned NaN or infinity in an observation. Fix the game.",
    "returned NaN or infinity in a reward. Fix the game.",
    "has a position in which its mask allows no move. End the game there, or add a move to pass.",
    "gave the turn to a player who does not exist. turn() must count from 0 to players - 1.",
)


class Games(NamedTuple):
    """The games in progress. Every array is [N, ...]."""

    copies: Copies
    observation: Leaves
    returns: Array  # [N, players]


def new_games(env: CompiledBatch, count: int, key: Array) -> Games:
    return Games(*env.start(jax.random.split(key, count)), jnp.zeros((count, env.env.players)))


def play(
    env: CompiledBatch, algorithm: KLENT, state: State, games: Games, key: Array
) -> tuple[Games, Moves, Array]:
    """One rollout, in which the latest policy takes every seat. The last result is [T, N]: how
    many moves each game has had."""
    architecture, count = algorithm.architecture, algorithm.settings.num_envs
    weights, critic = algorithm.acting(state).weights, state.critic.parameters.unpack()

    def think(games: Games) -> tuple[Array, Array, Array]:
        inputs = architecture.read(weights, games.observation)
        player = jax.vmap(env.env.turn)(games.copies.state)
        return player.astype(jnp.int32), *algorithm.improve(weights, critic, inputs)

    def move(games: Games, key: Array) -> tuple[Games, Any]:
        choosing, stepping, starting = jax.random.split(key, 3)
        player, improved, value = think(games)
        action = jax.random.categorical(choosing, jnp.log(improved))
        written = architecture.actions.write(action[:, None].astype(jnp.float32))
        copies, result = env.step(games.copies, written, jax.random.split(stepping, count))
        ended, returns = result.terminated | result.truncated, games.returns + result.reward

        def choose(new: Array, going_on: Array) -> Array:
            return jnp.where(ended.reshape(-1, *[1] * (new.ndim - 1)), new, going_on)

        after = Games(copies, result.next_observation, returns)
        chosen, outcome = (action, improved, player, value), (result.terminated, ended, returns)
        made = Moves(games.observation, *chosen, result.reward, *outcome)
        return jax.tree.map(choose, new_games(env, count, starting), after), (made, copies.elapsed)

    keys = jax.random.split(key, algorithm.settings.rollout_steps)
    games, (moves, lengths) = jax.lax.scan(move, games, keys)
    player, _, value = think(games)
    player, value = jnp.vstack([moves.player, player]), jnp.vstack([moves.value, value])
    return games, moves._replace(player=player, value=value), lengths


def _faults(env: CompiledBatch, algorithm: KLENT, moves: Moves) -> Array:
    seen = tuple(leaf.reshape(-1, *leaf.shape[2:]) for leaf in moves.observation)
    mask = algorithm.architecture.observations.mask(seen)
    floats = [leaf for leaf in seen if leaf.dtype == np.float32]
    return ~jnp.array(
        [
            jnp.array([jnp.isfinite(leaf).all() for leaf in floats], bool).all(),
            jnp.isfinite(moves.rewards).all(),
            mask is None or mask.any(axis=1).all(),
            ((moves.player >= 0) & (moves.player < env.env.players)).all(),
        ]
    )


def _train(
    env: CompiledBatch, algorithm: KLENT, state: State, games: Games, progress: Array
) -> Any:
    key, playing = jax.random.split(state.key)
    games, moves, lengths = play(env, algorithm, state, games, playing)
    state, metrics = algorithm.update(state._replace(key=key), moves, progress)
    learned = metrics, algorithm.acting(state), all_finite(state, metrics)
    played = moves.ended, moves.returns[..., 0], lengths, _faults(env, algorithm, moves)
    return state, games, learned, played


class GameTrainer:
    """It logs one episode for each game, with the return of player 0 and the moves of all."""

    def __init__(
        self,
        seed: int,
        env: CompiledBatch,
        behaviors: Mapping[str, Behavior],
        algorithm: Algorithm,
        warn: Warn,
        start: Start,
        saved: Snapshot | None,
    ) -> None:
        (self._name,), count = behaviors, algorithm.settings.num_envs
        self.behaviors, self.algorithms = behaviors, {self._name: algorithm}
        rng = Purpose.WEIGHTS.rng(seed, 0)
        self._learner = learner = Learner(algorithm, rng, start, warn, count, same_episodes=True)
        key = new_key(Purpose.TRAINING.rng(seed))
        self._games = jax.jit(new_games, static_argnums=(0, 1))(env, count, key)
        if saved:
            self._games = jax.device_put(filled_from(saved["games"], self._games))
        lowered = jax.jit(_train, static_argnums=0).lower(
            env, learner.on_device, learner.state, self._games, np.float32(0)
        )
        self._train = jax_setup.compile_lowered(
            lowered, algorithm.architecture, algorithm.most_rows
        )
        learner.expect_metrics(lowered.out_info[2][0])

    def advance(self, budgets: Sequence[Budget]) -> Mapping[str, Learned]:
        (budget,), learner = budgets, self._learner
        with budget.stopwatch.timing("learn"), updating(learner.algorithm):
            state, games, learned, played = self._train(
                learner.on_device, learner.state, self._games, np.float32(budget.progress)
            )
            ended, returns, lengths, faults = (part.reshape(-1) for part in to_numpy(played))
        if faults.any():
            raise CanterError(f"The game {_FAULTS[faults.argmax()]}")
        learner.accept(*learned)
        learner.state, self._games, rows = state, games, np.flatnonzero(ended)
        episodes = Episodes(rows, returns[rows].astype(float), lengths[rows], no_info(len(rows)))
        return {self._name: Learned(len(ended), episodes, 1)}

    def policy(self, name: str) -> Policy:
        return self._learner.policy()

    def metrics(self, name: str) -> dict[str, float]:
        return self._learner.metrics()

    def snapshot(self, names: Collection[str]) -> Snapshot:
        learners = {self._name: self._learner.snapshot()}
        return {"learners": learners, "games": named_arrays(self._games)}

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        if method in (SET_POOLS, TAKE_REPORT):  # It meets no opponent, so it has no results.
            return []
        raise CanterError(
            f"{method} cannot be called on a compiled game. Keep what changes in the game's state, "
            "which its step can read."
        )
