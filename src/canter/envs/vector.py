"""A Gymnasium vector environment, in any autoreset mode, as streams of agents."""

import copy
import reprlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from canter.envs import results
from canter.envs.calling import call_method
from canter.envs.contract import (
    DEFAULT_BEHAVIOR,
    Adapter,
    Behavior,
    Outcomes,
    Requests,
    Step,
    Traits,
)
from canter.envs.gymnasium import frames_stacked_by, warnings_about_wrappers
from canter.envs.gymnasium_spaces import (
    MASK_METHOD,
    describe,
    gives_masks,
    mask_method,
    refuse_late_mask,
)
from canter.errors import CanterError
from canter.policy.arrays import Tree, take
from canter.policy.batching import read_batch, stack
from canter.policy.masks import MASK_KEY, flatten_mask, mask_size
from canter.policy.spaces import Leaves, assemble, leaves_of


class VectorEnvironment:
    """Agent i is sub-environment i. In next-step mode it sits out the step in which it resets."""

    runs_freely = False

    def __init__(self, env: VectorEnv, owned: bool, ignored: Collection[str] = ()) -> None:
        self._env, self._owned = env, owned
        self._mode = _autoreset_mode(env)
        self._observation_space = describe(env.single_observation_space, "observation", ignored)
        self._action_space = describe(env.single_action_space, "action")
        self._mask_method = _mask_method(env)
        self._masked: bool | None = None
        self.behaviors: Mapping[str, Behavior] = {}
        self.copies = env.num_envs
        self.time_limit = getattr(env.spec, "max_episode_steps", None)
        self._actions: Leaves = ()  # Each copy's last action, repeated while it is idle.
        self._asked = self._playing = np.ones(self.copies, bool)
        self._once = self._is_stepping = False

    def reset(self, seeds: Sequence[int], once: bool = False) -> Mapping[str, Step]:
        observations, info = self._reset(seeds)
        if self._masked is None:
            self._masked = gives_masks(self._action_space, info, self._mask_method)
        first = getattr(self._env.unwrapped, "envs", [None])[0]
        behavior = Behavior(
            self._observation_space,
            self._action_space,
            dense=self._mode is not AutoresetMode.NEXT_STEP,
            separate_mask=self._masked,
            frames=frames_stacked_by(first),
            numbered_by_copy=True,
        )
        self.behaviors = {DEFAULT_BEHAVIOR: behavior}
        self._once, self._playing = once, np.arange(self.copies) < len(seeds)
        self._asked = np.ones(self.copies, bool)
        self._observation = self._observe(observations, info)
        return {DEFAULT_BEHAVIOR: Step(None, self._requests())}

    def step(self, actions: Mapping[str, Leaves]) -> Mapping[str, Step]:
        acted = np.flatnonzero(self._asked & self._playing)
        batch = self._full_batch(actions.get(DEFAULT_BEHAVIOR, ()), acted)
        self._is_stepping = True
        with _final_observations_copied(self._env, self._mode):
            result = self._env.step(batch)
        self._is_stepping = False
        observations, reward, terminated, truncated, info = results.checked_step(result)
        reward, info = results.rewards(self._per_copy(reward, "reward")), results.info(info)
        terminated = results.flags(self._per_copy(terminated, "terminated"), "terminated")
        truncated = results.flags(self._per_copy(truncated, "truncated"), "truncated")
        ended = terminated | truncated
        reached = self._observation = self._observe(observations, info)
        if ended.any() and self._mode is AutoresetMode.SAME_STEP:
            reached, info = self._final_observations(info, ended), info.get("final_info", {})
        everyone = np.arange(self.copies), reward, reached, terminated, truncated
        outcomes = self._rows(Outcomes(*everyone, self._episode_info(info, ended)), acted)

        if self._mode is AutoresetMode.NEXT_STEP:
            self._asked = ~ended
        elif ended.any() and self._mode is AutoresetMode.DISABLED:
            fresh = self._observe(*results.reset(self._env, options={"reset_mask": ended.copy()}))
            self._observation = _replaced(reached, ended, take(fresh, ended))
        if self._once:
            self._playing = self._playing & ~ended
        return {DEFAULT_BEHAVIOR: Step(outcomes if len(acted) else None, self._requests())}

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        inner = self._env.unwrapped
        if isinstance(inner, SyncVectorEnv):
            return [call_method(env, method, *arguments, **keywords) for env in inner.envs]
        if isinstance(inner, AsyncVectorEnv) and all(inner.call("has_wrapper_attr", method)):
            return list(inner.call(method, *arguments, **keywords))
        return [call_method(self._env, method, *arguments, **keywords)]  # It is one object.

    def close(self) -> None:
        if self._owned and self._is_stepping and isinstance(self._env.unwrapped, AsyncVectorEnv):
            self._env.close(terminate=True)  # Its processes may never answer.
        elif self._owned:
            self._env.close()

    def _reset(self, seeds: Sequence[int]) -> tuple[Any, Mapping[str, Any]]:
        # Some vector environments take only a single seed. This one is itself drawn from the run's
        # seed, so neighbouring runs do not share the seeds that follow it.
        return results.reset(self._env, seed=seeds[0] // 2)

    def _per_copy(self, values: Any, name: str) -> Any:
        """Return `values`, after checking that it has one entry for each copy."""
        if not _has_rows(values, self.copies):
            raise CanterError(
                f"The vector environment must give one {name} for each of its {self.copies} "
                f"copies, not {reprlib.repr(values)}."
            )
        return values

    def _episode_info(self, info: Mapping[str, Any], ended: np.ndarray) -> np.ndarray:
        found = results.no_info(self.copies)
        if not ended.any():
            return found
        if results.SUCCESS in info:
            self._per_copy(info[results.SUCCESS], f'info["{results.SUCCESS}"]')
        columns = {
            key: (values, np.broadcast_to(_given(info, key), self.copies))
            for key, values in info.items()
            if _has_rows(values, self.copies) and not (str(key)[:1] == "_" and key[1:] in info)
        }
        for row in np.flatnonzero(ended):
            own = {key: values[row] for key, (values, given) in columns.items() if given[row]}
            found[row] = results.episode_info(own)
        return found

    def _requests(self) -> Requests | None:
        agents = np.flatnonzero(self._asked & self._playing)
        return Requests(agents, self._rows(self._observation, agents)) if len(agents) else None

    def _rows(self, arrays: Tree, agents: np.ndarray) -> Tree:
        return arrays if len(agents) == self.copies else take(arrays, agents)

    def _full_batch(self, actions: Leaves, acted: np.ndarray) -> Any:
        if len(acted) == self.copies:
            self._actions = actions
        elif len(acted):
            before = self._actions or take(actions, np.zeros(self.copies, int))
            self._actions = _replaced(before, acted, actions)
        leaves = [leaf.copy() for leaf in self._actions]
        if self._once and not self._playing.all() and self._masked:
            self._keep_idle_copies_legal(leaves)
        return assemble(self._action_space, iter(leaves))

    def _keep_idle_copies_legal(self, leaves: list[np.ndarray]) -> None:
        """Copies that have played their episode are still stepped: they take a legal action."""
        idle, start = np.flatnonzero(~self._playing), 0
        for leaf, values in zip(leaves_of(self._action_space), leaves, strict=True):
            for element, count in enumerate(leaf.counts if leaf.kind == "choice" else ()):
                first = self._observation[-1][idle, start : start + count].argmax(axis=1)
                values.reshape(self.copies, -1)[idle, element] = first + leaf.bounds[0][element]
                start += count

    def _observe(self, observations: Any, info: Mapping[str, Any]) -> Leaves:
        leaves = read_batch(self._observation_space, observations)
        for leaf in leaves:
            self._per_copy(leaf, "observation")
        if self._masked:
            return (*leaves, self._masks(info, self._mask_method))
        if MASK_KEY in info:
            refuse_late_mask(self._action_space)
        return leaves

    def _masks(self, info: Mapping[str, Any], method: Any) -> np.ndarray:
        masks = np.ones((self.copies, mask_size(self._action_space)), bool)
        given, rows = info.get(MASK_KEY), _given(info, MASK_KEY)
        if given is None and method:
            given, rows = method(), True
        for row in np.flatnonzero(np.broadcast_to(rows, self.copies)):
            masks[row] = flatten_mask(self._action_space, _row_of(given, row))
        return masks

    def _final_observations(self, info: Mapping[str, Any], ended: np.ndarray) -> Leaves:
        if "final_obs" not in info:
            raise CanterError(
                "The vector environment says that it resets in the same step, but gives no "
                'info["final_obs"]. Correct its metadata["autoreset_mode"], or add that key.'
            )
        final = [_row_of(info["final_obs"], row) for row in np.flatnonzero(ended)]
        leaves = stack(self._observation_space, final)
        if self._masked:  # By now a mask method would describe the new episode.
            leaves = (*leaves, self._masks(info.get("final_info", {}), None)[ended])
        return _replaced(self._observation, ended, leaves)


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    # The attribute comes first: before Gymnasium 1.4, vector environments shared their metadata.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)


def _mask_method(env: VectorEnv) -> Any:
    inner, method = env.unwrapped, mask_method(env)
    if method is not None or not isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        return method
    has_method = all(inner.call("has_wrapper_attr", MASK_METHOD))
    return (lambda: inner.call(MASK_METHOD)) if has_method else None


def _has_rows(values: Any, count: int) -> bool:
    is_sized = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    return is_sized and len(values) == count


def _given(info: Mapping[str, Any], key: str) -> Any:
    """Which sub-environments have this key in their info."""
    return np.asarray(info.get(f"_{key}", key in info))


def _row_of(batch: Any, row: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _row_of(part, row) for key, part in batch.items() if str(key)[:1] != "_"}
    return batch[row]


def _replaced(leaves: Leaves, rows: np.ndarray, new: Leaves) -> Leaves:
    copies = tuple(leaf.copy() for leaf in leaves)
    for leaf, values in zip(copies, new, strict=True):
        leaf[rows] = values
    return copies


@contextmanager
def _final_observations_copied(env: VectorEnv, mode: AutoresetMode) -> Iterator[None]:
    """In same-step mode Gymnasium resets before it copies the last observation, which is lost if
    the environment reuses its buffer. Where sub-environments are in this process, copy first."""
    inner = env.unwrapped
    envs = (
        inner.envs if mode is AutoresetMode.SAME_STEP and isinstance(inner, SyncVectorEnv) else []
    )
    originals = list(envs)
    envs[:] = map(_CopyLast, originals)
    try:
        yield
    finally:
        envs[:] = originals


class _CopyLast(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        return copy.deepcopy(result) if result[2] or result[3] else result


VECTOR = Adapter(
    accepts=lambda env: isinstance(env, VectorEnv),
    open=lambda envs, options: VectorEnvironment(envs[0], options.is_owned, options.ignored),
    traits=lambda env: Traits(
        copies=env.num_envs,
        no_workers="a vector environment",
        warnings=warnings_about_wrappers(env),
    ),
    wrap=gymnasium.vector.VectorWrapper,
)
