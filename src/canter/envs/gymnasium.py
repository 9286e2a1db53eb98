"""Copies of a Gymnasium environment, stepped in a plain loop, as streams of agents."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from canter.envs.contract import DEFAULT_BEHAVIOR, Behavior, Outcomes, Requests, Step
from canter.envs.source import time_limit_of
from canter.envs.spaces import describe
from canter.errors import CanterError
from canter.policy.spaces import Leaves, stack, unstack


class GymnasiumEnvironment:
    """Agent i is copy i. Resetting is done here, so no autoreset mode is involved."""

    def __init__(self, copies: Sequence[Any]) -> None:
        self._copies, self._once = copies, False
        self._observation_space = describe(copies[0].observation_space, "observation")
        self._action_space = describe(copies[0].action_space, "action")
        self.behaviors: Mapping[str, Behavior] = {
            DEFAULT_BEHAVIOR: Behavior(self._observation_space, self._action_space, dense=True)
        }
        self.time_limit = time_limit_of(copies[0])
        self._agents = np.arange(len(copies))
        self._nobody = np.zeros(len(copies), bool)
        self._unknown = np.full(len(copies), np.nan)

    def reset(self, seeds: Sequence[int], once: bool = False) -> Mapping[str, Step]:
        self._once = once
        first = [self._start(agent, seed) for agent, seed in enumerate(seeds)]
        observation = tuple(np.concatenate(parts) for parts in zip(*first, strict=True))
        return {DEFAULT_BEHAVIOR: Step(None, Requests(self._agents, observation))}

    def step(self, actions: Mapping[str, Leaves]) -> Mapping[str, Step]:
        each_action = unstack(self._action_space, actions[DEFAULT_BEHAVIOR])
        results = [env.step(action) for env, action in zip(self._copies, each_action, strict=True)]
        try:
            observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        except (TypeError, ValueError):
            raise CanterError(
                "step must return (observation, reward, terminated, truncated, info). Code for "
                "the old Gym returns four values: split its `done` into terminated and truncated."
            ) from None
        reached = stack(self._observation_space, observations)
        reward = _one_each(rewards, np.float64, "reward")
        if not (any(terminated) or any(truncated)):
            nobody = self._nobody
            outcomes = Outcomes(self._agents, reward, reached, nobody, nobody, self._unknown)
            return {DEFAULT_BEHAVIOR: Step(outcomes, Requests(self._agents, reached))}

        ends = _one_each(terminated, bool, "terminated"), _one_each(truncated, bool, "truncated")
        observation, success = tuple(leaf.copy() for leaf in reached), self._unknown.copy()
        for agent in np.flatnonzero(ends[0] | ends[1]).tolist():
            if infos[agent] and "is_success" in infos[agent]:
                success[agent] = bool(infos[agent]["is_success"])
            if not self._once:
                for leaf, first in zip(observation, self._start(agent), strict=True):
                    leaf[agent] = first[0]
        outcomes = Outcomes(self._agents, reward, reached, *ends, success)
        requests = None if self._once else Requests(self._agents, observation)
        return {DEFAULT_BEHAVIOR: Step(outcomes, requests)}

    def close(self) -> None:
        for env in self._copies:
            env.close()

    def _start(self, agent: int, seed: int | None = None) -> Leaves:
        result = self._copies[agent].reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise CanterError(
                "reset must return (observation, info). Code for the old Gym returns the "
                "observation alone: return `observation, {}`."
            )
        return stack(self._observation_space, result[:1])


def _one_each(values: Sequence[Any], dtype: Any, name: str) -> np.ndarray:
    try:
        return np.array(values, dtype).reshape(len(values))
    except (TypeError, ValueError):
        raise CanterError(f"step must return one number as {name}, not {values[0]!r}.") from None
