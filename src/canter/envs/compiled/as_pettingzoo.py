"""A game in JAX behind PettingZoo's interface, for evaluation, search and the host collector."""

from functools import cache
from typing import Any, Self

import jax
import numpy as np

from canter.envs.adapters.pettingzoo.base import AdaptedGame
from canter.envs.compiled.base import JaxEnvironment
from canter.envs.compiled.batch import check_functions
from canter.errors import CanterError
from canter.policy.masks import MASK_KEY

_NO_KEY = np.zeros(2, np.uint32)


class _Functions:
    """The game's compiled functions. They never change, so all its copies share them."""

    def __init__(self, env: JaxEnvironment) -> None:
        check_functions(env)

        def reset(key: Any) -> Any:
            state, observation = env.reset(key)
            return state, (env.turn(state), observation)

        def step(state: Any, action: Any, key: Any) -> Any:
            state, *outcome = env._transition(state, action, key)
            return state, (env.turn(state), *outcome)

        self.reset, self.step = jax.jit(reset), jax.jit(step)
        state, action = jax.eval_shape(reset, _NO_KEY)[0], env.action_space.sample()
        # Compiling drops an argument that is never used. A search must know if moves are certain.
        compiled = self.step.lower(state, action, _NO_KEY).compile()
        self.has_chance = compiled.input_shardings[0][2] is not None


class _SharedFunctions:
    """Compiles them at the first call, since that starts JAX. A pickle leaves them behind."""

    def __init__(self, env: JaxEnvironment) -> None:
        self._env, self._compiled = env, cache(lambda: _Functions(env))

    def __call__(self) -> _Functions:
        return self._compiled()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._env,)


class JaxAsPettingZoo(AdaptedGame):
    def __init__(self, env: JaxEnvironment, name: str, time_limit: int | None) -> None:
        super().__init__(name, env.players, env.observation_space, env.action_space)
        self.jax_environment, self.time_limit = env, time_limit
        self.perfect_information = env.perfect_information
        self._functions = _SharedFunctions(env)

    def observe(self, agent: str) -> Any:
        """A JaxEnvironment shows only the mover's view. So a player who waits has the one from its
        latest turn, or None before its first."""
        return self._views.get(agent)

    def _start(self) -> None:
        self.game_state, found = self._functions().reset(self._key())
        self._moves, self._views = 0, dict[str, Any]()
        player, view = jax.tree.map(np.asarray, found)
        self._show(player, view, np.zeros(len(self.agents)), False, False)

    def _move(self, action: Any) -> None:
        space, view, functions = self._actions, self._views[self.agent_selection], self._functions()
        if hasattr(space, "start"):
            action = np.asarray(action)
            mask = view.get(MASK_KEY) if isinstance(view, dict) and not action.shape else None
            if not space.contains(action) or (mask is not None and not mask[action - space.start]):
                raise CanterError(f"{action} is no legal move here. Keep to the action_mask.")
            action = action.astype(np.int32)
        key = self._key() if functions.has_chance else _NO_KEY
        self.game_state, found = functions.step(self.game_state, action, key)
        self._moves += 1
        self._show(*jax.tree.map(np.asarray, found))

    def _show(self, player: Any, view: Any, rewards: Any, terminated: Any, truncated: Any) -> None:
        truncated = bool(truncated) or self._moves == self.time_limit
        if not 0 <= player < len(self.agents):
            if not terminated:
                raise CanterError(
                    f"turn() gave {player}, but must count from 0 to {len(self.agents) - 1}."
                )
            player = 0
        self._arrive(int(player), rewards.astype(float).tolist(), bool(terminated), truncated)
        self._views = self._views | {self.agent_selection: view}

    def _key(self) -> np.ndarray:
        return self.np_random.integers(2**32, size=2, dtype=np.uint32)
