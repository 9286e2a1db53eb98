"""Copies of a Gymnasium environment, stepped in a plain loop, as streams of agents."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from canter.envs import results
from canter.envs.adapters.wrappers import check_masks_in_info, check_wrappers
from canter.envs.contract import (
    DEFAULT_BEHAVIOR,
    Adapter,
    Behavior,
    Outcomes,
    Requests,
    Step,
    Traits,
)
from canter.envs.reading import AS_DECLARED, Reading
from canter.envs.spaces import (
    MASK_METHOD,
    check_same_actions,
    describe,
    gives_masks,
    read_mask,
    refuse_late_mask,
)
from canter.envs.user_code.calling import call_method, find_getter, find_method, layers
from canter.policy.arrays import concatenate, take
from canter.policy.batching import stack
from canter.policy.masks import MASK_KEY
from canter.policy.spaces import Leaves, split, unstack


class GymnasiumEnvironment:
    """Agent i is copy i. Resetting is done here, so no autoreset mode is involved."""

    runs_freely = False

    def __init__(
        self, envs: Sequence[gymnasium.Env], owned: bool = True, reading: Reading = AS_DECLARED
    ) -> None:
        self._envs, self._owned, self._once = envs, owned, False
        self._observation_space = reading.describe(envs[0].observation_space)
        self._action_space = describe(envs[0].action_space, "action")
        for env in envs[1:]:
            check_same_actions(self._action_space, describe(env.action_space, "action"))
        self._share_a_buffer = False  # Whether all copies write observations into one array.
        self._mask_methods = list[Any]([None] * len(envs))  # A reset may set them.
        self._reading = reading
        self._successes: set[int] = set()  # The agents whose present episodes have flagged one.
        self._masked: bool | None = None
        self.behaviors: Mapping[str, Behavior] = {}
        self.copies, self.time_limit = len(envs), time_limit_of(envs[0])

    def declared(self) -> Mapping[str, Behavior]:
        return {DEFAULT_BEHAVIOR: Behavior(self._observation_space, self._action_space, True)}

    def reset(self, seeds: Sequence[int], once: bool = False) -> Mapping[str, Step]:
        self._once, self._successes = once, set()
        raw, leaves = zip(*(self._start(*pair) for pair in enumerate(seeds)), strict=True)
        self._set_playing(np.arange(len(seeds)))
        first, last = (split(self._observation_space, value) for value in (raw[0], raw[-1]))
        self._share_a_buffer = len(raw) > 1 and _share_memory(first, last)
        observation = concatenate(list(leaves))
        behavior = Behavior(
            self._observation_space,
            self._action_space,
            dense=True,
            separate_mask=bool(self._masked),
            frames=frames_stacked_by(self._envs[0]),
            numbered_by_copy=True,
            computes_reward=find_method(self._envs[0], "compute_reward") is not None,
            computes_terminated=find_method(self._envs[0], "compute_terminated") is not None,
            sets=self._reading.sets,
        )
        self.behaviors = {DEFAULT_BEHAVIOR: behavior}
        return {DEFAULT_BEHAVIOR: Step(None, Requests(self._agents, observation))}

    def step(self, actions: Mapping[str, Leaves]) -> Mapping[str, Step]:
        unstacked = unstack(self._action_space, actions[DEFAULT_BEHAVIOR])
        pairs = zip(self._playing, unstacked, strict=True)
        if self._share_a_buffer:
            stepped = [_with_observation_copied(env.step(action)) for env, action in pairs]
        else:
            stepped = [env.step(action) for env, action in pairs]
        try:
            observations, rewards, terminated, truncated, infos = zip(*stepped, strict=True)
        except (TypeError, ValueError):
            stepped = list(map(results.checked_step, stepped))
            observations, rewards, terminated, truncated, infos = zip(*stepped, strict=True)
        reached = self._observe(observations, infos, self._playing_methods)
        reward, kept = results.rewards(rewards), None
        if any(infos):
            self._note_successes(infos)
        if self._reading.keeps_any_info:
            kept = self._reading.kept(map(results.info, infos))
        if results.all_false(terminated + truncated):
            false = self._all_false
            outcomes = Outcomes(
                self._agents, reward, reached, false, false, self._no_info, None, kept
            )
            return {DEFAULT_BEHAVIOR: Step(outcomes, Requests(self._agents, reached))}

        ends = results.flags(terminated, "terminated"), results.flags(truncated, "truncated")
        ended, info = ends[0] | ends[1], self._no_info.copy()
        rows = np.flatnonzero(ended).tolist()
        for row, agent in zip(rows, self._agents[rows].tolist(), strict=True):
            info[row] = results.episode_info(results.info(infos[row]), agent in self._successes)
            self._successes.discard(agent)
        outcomes = Outcomes(self._agents, reward, reached, *ends, info, None, kept)
        if self._once:
            self._set_playing(self._agents[~ended])
            requests = Requests(self._agents, take(reached, ~ended)) if self._playing else None
            return {DEFAULT_BEHAVIOR: Step(outcomes, requests)}
        observation = tuple(leaf.copy() for leaf in reached)
        for agent in rows:
            for leaf, first in zip(observation, self._start(agent)[1], strict=True):
                leaf[agent] = first[0]
        return {DEFAULT_BEHAVIOR: Step(outcomes, Requests(self._agents, observation))}

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        return [call_method(env, method, *arguments, **keywords) for env in self._envs]

    def close(self) -> None:
        if self._owned:
            results.close_all(self._envs)

    def _note_successes(self, infos: Sequence[Any]) -> None:
        for row, info in enumerate(infos):
            # This runs at every step, so the commonest case takes no call.
            if type(info) is dict and results.SUCCESS not in info and "success" not in info:
                continue
            if results.flags_success(results.info(info)):
                self._successes.add(int(self._agents[row]))

    def _set_playing(self, agents: np.ndarray) -> None:
        self._agents, self._playing = agents, [self._envs[agent] for agent in agents]
        self._playing_methods = [self._mask_methods[agent] for agent in agents]
        self._all_false, self._no_info = np.zeros(len(agents), bool), results.no_info(len(agents))

    def _start(self, agent: int, seed: int | None = None) -> tuple[Any, Leaves]:
        """Reset one copy. Returns its first observation, both raw and as leaves."""
        observation, info = results.reset(self._envs[agent], seed=seed)
        if seed is not None:
            self._mask_methods[agent] = find_getter(self._envs[agent], MASK_METHOD)
        if self._masked is None:
            self._masked = gives_masks(self._action_space, info, self._mask_methods[agent])
            if self._masked and self._mask_methods[agent] is None:
                check_masks_in_info(self._envs[agent])
        return observation, self._observe([observation], [info], [self._mask_methods[agent]])

    def _observe(self, observations: Sequence, infos: Sequence, methods: Sequence) -> Leaves:
        leaves = stack(self._observation_space, observations)
        if self._masked:
            pairs = zip(infos, methods, strict=True)
            masks = [
                read_mask(self._action_space, results.info(info), method) for info, method in pairs
            ]
            return (*leaves, np.array(masks))
        for info in infos:
            own = info if type(info) is dict else results.info(info)
            if own and (MASK_KEY in own or MASK_METHOD in own):
                refuse_late_mask(self._action_space)
        return leaves


def _with_observation_copied(result: Any) -> tuple[Any, ...]:
    observation, *rest = results.checked_step(result)
    return copy.deepcopy(observation), *rest


def _share_memory(first: list[Any], other: list[Any]) -> bool:
    pairs = zip(first, other, strict=True)
    return any(
        np.may_share_memory(left, right)
        if isinstance(left, np.ndarray)
        else isinstance(left, list) and left is right
        for left, right in pairs
    )


def time_limit_of(env: gymnasium.Env) -> int | None:
    return min((limit._max_episode_steps for limit in _wrappers(env, TimeLimit)), default=None)


def frames_stacked_by(env: Any) -> int:
    stackers = _wrappers(env, FrameStackObservation)
    return stackers[0].stack_size if stackers else 1


def limit_episodes(env: gymnasium.Env, steps: int) -> gymnasium.Env:
    # A shorter inner TimeLimit would silently win, and Gymnasium has no public way to change it.
    for limit in _wrappers(env, TimeLimit):
        limit._max_episode_steps = steps
    return TimeLimit(_FiveValues(env), steps)


def with_room_for_costs(env: gymnasium.Env) -> gymnasium.Env:
    """For what `gymnasium.make` returns. Gymnasium's own tasks are spared the call."""
    if not type(env.unwrapped).__module__.startswith("gymnasium."):
        for limit in _wrappers(env, TimeLimit):
            limit.env = _FiveValues(limit.env)
    return env


class _FiveValues(gymnasium.Wrapper):
    """Gymnasium's own wrappers cannot take a step that has a cost of its own."""

    def step(self, action: Any) -> Any:
        return results.checked_step(self.env.step(action))


def _wrappers(env: Any, kind: type) -> list[Any]:
    return [layer for layer in layers(env) if isinstance(layer, kind)]


GYMNASIUM = Adapter(
    # A pool of EnvPool's is both.
    accepts=lambda env: isinstance(env, gymnasium.Env) and not isinstance(env, VectorEnv),
    open=lambda envs, options: GymnasiumEnvironment(envs, options.is_owned, options.reading),
    traits=lambda env: Traits(
        sets=getattr(env.unwrapped, "_canter_sets", None),
        check_settings=partial(check_wrappers, env),
    ),
    limit_episodes=limit_episodes,
    wrap=gymnasium.Wrapper,
)
