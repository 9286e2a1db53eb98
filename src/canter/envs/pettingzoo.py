"""Copies of a PettingZoo parallel environment, as streams of agents."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from canter.envs.contract import DEFAULT_BEHAVIOR, Behavior, Outcomes, Requests, Step
from canter.envs.gymnasium import checked_reset, one_each, success_in
from canter.envs.masks import gives_masks, read_mask, refuse_late_mask
from canter.envs.spaces import describe
from canter.errors import CanterError
from canter.policy.arrays import concatenate
from canter.policy.masks import MASK_KEY
from canter.policy.spaces import Leaves, Space, stack, unstack


class _Member(NamedTuple):
    """One agent of one copy, while it is in an episode."""

    copy: int
    name: Any
    behavior: str
    number: int  # In the contract.
    observation: Leaves  # Its latest, as a batch of one.


class PettingZooEnvironment:
    """Agents with equal spaces are one behaviour. A copy is reset when it has no agents left."""

    runs_freely = False

    def __init__(self, envs: Sequence[Any], time_limit: int | None) -> None:
        self._envs, self._once = envs, False
        self.copies, self.time_limit = len(envs), time_limit
        self.behaviors: Mapping[str, Behavior] = {}
        self._behavior_of: dict[Any, str] = {}
        self._members: list[_Member] = []
        self._elapsed = [0] * len(envs)
        self._free_numbers: list[int] = []
        self._numbers_used = 0

    def reset(self, seeds: Sequence[int], once: bool = False) -> Mapping[str, Step]:
        self._once, self._free_numbers, self._numbers_used = once, [], 0
        self._members = [
            each for copy, seed in enumerate(seeds) for each in self._start(copy, seed)
        ]
        return self._report({})

    def step(self, actions: Mapping[str, Leaves]) -> Mapping[str, Step]:
        queues = {
            name: iter(unstack(self.behaviors[name].action_space, leaves))
            for name, leaves in actions.items()
        }
        acting: dict[int, dict[Any, tuple[_Member, Any]]] = defaultdict(dict)
        for member in self._members:
            acting[member.copy][member.name] = member, next(queues[member.behavior])
        outcomes: dict[str, list[Outcomes]] = defaultdict(list)
        self._members = [
            member for copy in acting for member in self._step_copy(copy, acting[copy], outcomes)
        ]
        return self._report(outcomes)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _step_copy(
        self, copy: int, acting: dict[Any, tuple[_Member, Any]], outcomes: dict[str, list[Outcomes]]
    ) -> list[_Member]:
        """Add to `outcomes`, and return the copy's agents that act next."""
        env = self._envs[copy]
        result = env.step({name: action for name, (_, action) in acting.items()})
        if len(result) != 5:
            raise CanterError(
                "step must return (observations, rewards, terminations, truncations, infos)."
            )
        observations, rewards, terminations, truncations, infos = result
        self._elapsed[copy] += 1
        out_of_time, present = self._elapsed[copy] == self.time_limit, set(env.agents)
        staying, left = [], set()
        for name, (member, _) in acting.items():
            # An agent that is gone without even a last observation has nothing to bootstrap from.
            terminated = bool(terminations.get(name)) or name not in observations
            truncated = bool(truncations.get(name)) or out_of_time or name not in present
            if name in observations:
                reached = self._observe(member.behavior, observations[name], infos.get(name))
                member = member._replace(observation=reached)
            outcome = Outcomes(
                np.array([member.number]),
                one_each([rewards.get(name, 0.0)], np.float64, "each agent's reward"),
                member.observation,
                np.array([terminated]),
                np.array([truncated]),
                np.array([success_in(infos.get(name)) if terminated or truncated else np.nan]),
            )
            outcomes[member.behavior].append(outcome)
            if terminated or truncated:
                left.add(name)
                self._free_numbers.append(member.number)
            else:
                staying.append(member)
        # One that is still listed after its end, while others go on, has come back to life.
        newcomers = [
            name
            for name in env.agents
            if not out_of_time and (name not in acting or (name in left and staying))
        ]
        staying += [self._join(copy, name, observations, infos) for name in newcomers]
        return staying if staying or self._once else self._start(copy)

    def _start(self, copy: int, seed: int | None = None) -> list[_Member]:
        env = self._envs[copy]
        observations, infos = checked_reset(env.reset(seed=seed))
        if not env.agents:
            raise CanterError("The environment has no agents after reset. Fill in its `agents`.")
        if not self.behaviors:
            self._find_behaviors(env, infos)
        self._elapsed[copy] = 0
        return [self._join(copy, name, observations, infos) for name in env.agents]

    def _join(self, copy: int, name: Any, observations: Mapping, infos: Mapping) -> _Member:
        if name not in observations:
            raise CanterError(f"The agent {name!r} is in `agents`, but has no observation.")
        behavior = self._behavior_of.get(name) or self._match(self._envs[copy], name)
        if not self._free_numbers:
            self._free_numbers.append(self._numbers_used)
            self._numbers_used += 1
        observation = self._observe(behavior, observations[name], infos.get(name))
        return _Member(copy, name, behavior, self._free_numbers.pop(), observation)

    def _match(self, env: Any, name: Any) -> str:
        for key, behavior in self.behaviors.items():
            if behavior[:2] == _spaces_of(env, name):
                return key
        raise CanterError(
            f"The agent {name!r} joined with spaces that no known agent has. List it in the "
            "environment's `possible_agents`."
        )

    def _find_behaviors(self, env: Any, infos: Mapping) -> None:
        groups: dict[tuple[Space, Space], list[Any]] = defaultdict(list)
        for name in dict.fromkeys([*getattr(env, "possible_agents", ()), *env.agents]):
            groups[_spaces_of(env, name)].append(name)
        behaviors = {}
        for key, (spaces, names) in zip(
            _name_groups(list(groups.values())), groups.items(), strict=True
        ):
            # Agents that join later have said nothing yet, so those present speak for them.
            speakers = [name for name in names if name in env.agents] or env.agents
            masked = any(gives_masks(spaces[1], infos.get(name) or {}) for name in speakers)
            members = tuple(map(str, names))
            behaviors[key] = Behavior(*spaces, dense=False, separate_mask=masked, members=members)
            self._behavior_of |= dict.fromkeys(names, key)
        self.behaviors = behaviors

    def _observe(self, name: str, observation: Any, info: Mapping[str, Any] | None) -> Leaves:
        behavior = self.behaviors[name]
        leaves = stack(behavior.observation_space, [observation])
        if behavior.separate_mask:
            return (*leaves, read_mask(behavior.action_space, info or {})[None])
        if info and MASK_KEY in info:
            refuse_late_mask(behavior.action_space)
        return leaves

    def _report(self, outcomes: Mapping[str, list[Outcomes]]) -> dict[str, Step]:
        steps = {}
        for name in self.behaviors:
            members = [member for member in self._members if member.behavior == name]
            requests = None
            if members:
                observation = concatenate([member.observation for member in members])
                requests = Requests(np.array([member.number for member in members]), observation)
            steps[name] = Step(concatenate(outcomes[name]) if name in outcomes else None, requests)
        return steps


def _spaces_of(env: Any, name: Any) -> tuple[Space, Space]:
    observation_space, action_space = env.observation_space(name), env.action_space(name)
    return describe(observation_space, "observation"), describe(action_space, "action")


def _name_groups(groups: list[list[Any]]) -> list[str]:
    """ "red" for red_0 and red_1. Where that is not clear, the name of the group's first agent."""
    if len(groups) == 1:
        return [DEFAULT_BEHAVIOR]
    stems = [{re.sub(r"[_-]?\d+$", "", str(name)) for name in names} for names in groups]
    return [
        min(own) if len(own) == 1 and min(own) and stems.count(own) == 1 else str(names[0])
        for own, names in zip(stems, groups, strict=True)
    ]
