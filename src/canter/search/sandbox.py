"""Plays moves in copies of a turn-based PettingZoo game."""

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from canter.envs.adapters.pettingzoo.masks import has_mask_method, mask_from_method
from canter.envs.spaces import describe, mask_key_in, read_mask
from canter.errors import CanterError
from canter.policy.masks import MASK_KEY, flatten_mask
from canter.policy.spaces import Space
from canter.search.copying import Copier
from canter.search.luck import Luck
from canter.search.parts import digest


class Position(NamedTuple):
    env: Any
    player: int  # The mover's index in `possible_agents`.
    observation: Any
    mask: Any  # Of the mover's legal moves.
    view: Any  # All three, in a form that can be hashed.

    @property
    def is_over(self) -> bool:
        return self.env is None


class Outcome(NamedTuple):
    rewards: np.ndarray  # [players]
    position: Position
    is_certain: bool  # False if the move drew a random number.


OVER = Position(None, -1, None, None, None)


class Sandbox:
    """Use it while its `luck` is lent to the game."""

    def __init__(self, env: Any, luck: Luck, pays_by_rewards: bool) -> None:
        """A game that `pays_by_rewards` has been seen to fill in `rewards`."""
        self.luck, self.pays_by_rewards = luck, pays_by_rewards
        self.agents = list(getattr(env, "possible_agents", env.agents))
        self._copier, self._has_mask_method = Copier(env, luck), has_mask_method(env)
        self._actions = {agent: _choices(env, agent) for agent in self.agents}
        self.start = self.look(self._copier.first)

    def action(self, position: Position, move: int) -> int:
        """A move is an index into the mask."""
        return self._actions[self.agents[position.player]][1] + int(move)

    def look(self, env: Any) -> Position:
        agent = env.agent_selection
        if agent not in self._actions:
            raise CanterError(f"The search needs every player in possible_agents, and {agent} too.")
        space, observation, info = self._actions[agent][0], env.observe(agent), env.infos.get(agent)
        inside = observation.get(MASK_KEY) if isinstance(observation, Mapping) else None
        mask = flatten_mask(space, inside)
        if self._has_mask_method or mask_key_in(info or {}):
            mask &= read_mask(space, info or {}, partial(mask_from_method, env, agent))
        if not mask.any():
            raise CanterError(
                f"The search has reached a position in which {agent} has no legal move. End the "
                "game there, or add a move to pass."
            )
        player = self.agents.index(agent)
        view = player, digest(observation), mask.tobytes()
        return Position(env, player, _copied(observation), mask, view)

    def copy(self, position: Position) -> Position:
        return position._replace(env=self._copier.copy(position.env))

    def deal(self, seed: int) -> Position:
        """A new game, or the present one if a plain reset fails, as where it needs options."""
        self.luck.seed(seed)
        try:
            (env := self._copier.copy(self.start.env)).reset(seed=seed)
        except Exception:
            return self.copy(self.start)
        self._copier.adopt(env)
        return self._next_turn(env, np.zeros(len(self.agents)))

    def play(self, position: Position, move: int) -> Outcome:
        """This moves the position's game on, so give it a `copy` of any that is still needed."""
        env, mark = position.env, self.luck.mark()
        mover, before = env.agent_selection, dict(env._cumulative_rewards)
        env.step(self.action(position, move))
        paid = getattr(env, "rewards", {})
        self.pays_by_rewards |= any(paid.values())
        if not self.pays_by_rewards:  # A game may keep only the sums since each player's last turn.
            paid = _gains(env, before | {mover: 0})
        rewards = np.array([paid.get(agent, 0) for agent in self.agents], float)
        after = self._next_turn(env, rewards)
        if not np.isfinite(rewards).all():
            raise CanterError("In a search, the game paid NaN or infinity. Fix the game.")
        return Outcome(rewards, after, self.luck.mark() == mark)

    def _next_turn(self, env: Any, rewards: np.ndarray) -> Position:
        """Let finished players leave, and add what others are paid for that to `rewards`."""
        for _ in self.agents:
            if all(has_finished(env, agent) for agent in env.agents):
                break
            if not has_finished(env, env.agent_selection):
                return self.look(env)
            before = dict(env._cumulative_rewards)
            env.step(None)
            gains = _gains(env, before)
            rewards += [gains.get(agent, 0) for agent in self.agents]
        return OVER


def has_finished(env: Any, agent: Any) -> bool:
    return bool(env.terminations[agent] or env.truncations[agent])


def _copied(observation: Any) -> Any:
    """A game may reuse its arrays. `deepcopy` takes several times as long for the usual forms."""
    if isinstance(observation, np.ndarray) and observation.dtype != object:
        return observation.copy()
    if type(observation) is dict:
        return {key: _copied(part) for key, part in observation.items()}
    return deepcopy(observation)


def _gains(env: Any, before: dict[Any, float]) -> dict[Any, float]:
    return {agent: own - before.get(agent, 0) for agent, own in env._cumulative_rewards.items()}


def _choices(env: Any, agent: Any) -> tuple[Space, int]:
    """The agent's action space, and its first value."""
    space = env.action_space(agent)
    if not isinstance(space, gymnasium.spaces.Discrete):
        raise CanterError(
            f"The search tries moves one by one, so it needs a Discrete action, and {agent} has "
            f"{space}. Number the moves, or play with the policy alone."
        )
    return describe(space, "action"), int(space.start)
