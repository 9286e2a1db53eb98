"""A game of Pgx as a JaxEnvironment. Pgx is imported only if the user names it."""

import importlib.util
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from canter.envs.compiled.base import JaxEnvironment
from canter.envs.compiled.library import LibraryEnvironment, strongly_typed, typed_like
from canter.envs.ids import check_options
from canter.errors import CanterError, missing_extra, suggest
from canter.policy.masks import MASK_KEY

_WITH_HIDDEN_CARDS = ("bridge_bidding", "kuhn_poker", "leduc_holdem", "sparrow_mahjong")


def is_pgx(thing: Any) -> bool:
    return isinstance(thing, getattr(sys.modules.get("pgx"), "Env", ()))


def factory_for(id: str) -> Callable[..., Any]:
    """The factory for "pgx:ID". An option goes to the game's constructor."""
    if not all(map(importlib.util.find_spec, ("pgx", "pettingzoo"))):
        raise missing_extra(f"pgx:{id}", "pgx")
    import jax
    import pgx

    if id not in (known := pgx.available_envs()):
        hint = suggest(id, known) or f" It has {', '.join(known)}."
        raise CanterError(f"Pgx has no game called {id}.{hint}")

    def make(**options: Any) -> Any:
        usual = pgx.make(id)
        check_options(f"pgx:{id}", options, inspect.signature(type(usual)).parameters)
        size = {"size": 9} if id == "go_9x9" else {}  # The only id that is no class's default.
        if not options:
            return usual
        try:
            made = type(usual)(**size | options)
            jax.eval_shape(lambda key: made.step(made.init(key), 0, key), np.zeros(2, np.uint32))
        except (AssertionError, TypeError, ValueError) as error:
            raise CanterError(f"Pgx cannot play {id} with {options}: {error!r}") from None
        return made

    make.__name__ = id
    return make


def adapted(made: Any, max_episode_steps: int | None) -> JaxEnvironment:
    return _Pgx(made)


class _Pgx(LibraryEnvironment):
    def __init__(self, env: Any) -> None:
        import jax

        self._env, self.players = env, env.num_players
        if type(env).__module__.startswith("pgx."):
            self.perfect_information = env.id not in _WITH_HIDDEN_CARDS
        first = jax.eval_shape(env.init, np.zeros(2, np.uint32))
        shape, actions = first.observation.shape, len(first.legal_action_mask)
        self._dtype: Any = np.int8 if first.observation.dtype == bool else np.float32
        low, high = (0, 1) if self._dtype == np.int8 else (-np.inf, np.inf)
        self.action_space = spaces.Discrete(actions)
        self.observation_space = spaces.Dict(  # As in PettingZoo's board games.
            {
                "observation": spaces.Box(low, high, shape, self._dtype),
                MASK_KEY: spaces.Box(0, 1, (actions,), np.int8),
            }
        )

    def reset(self, key: Any) -> tuple[Any, Any]:
        state = strongly_typed(self._env.init(key))
        return state, self._view(state)

    def turn(self, state: Any) -> Any:
        return state.current_player

    def _transition(self, state: Any, action: Any, key: Any) -> tuple[Any, Any, Any, Any, Any]:
        after = typed_like(self._env.step(state, action, key), state)
        rewards = after.rewards if self.players > 1 else after.rewards.reshape(())
        return after, self._view(after), rewards, after.terminated, after.truncated

    def _view(self, state: Any) -> dict[str, Any]:
        return {
            "observation": state.observation.astype(self._dtype),
            MASK_KEY: state.legal_action_mask.astype(np.int8),
        }
