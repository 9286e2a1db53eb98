"""A Gymnasium vector environment, in any autoreset mode, as streams of agents."""

import copy
import dataclasses
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from canter.envs import results
from canter.envs.adapters.gymnasium import frames_stacked_by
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
from canter.envs.spaces import MASK_METHOD, describe, gives_masks, mask_key_in, refuse_late_mask
from canter.envs.user_code.calling import (
    ATTRIBUTES,
    TERMINATIONS,
    call_method,
    find_getter,
    terminations,
)
from canter.errors import CanterError
from canter.policy.arrays import Tree, take
from canter.policy.batching import read_batch, stack
from canter.policy.masks import flatten_mask, mask_size
from canter.policy.spaces import Leaves, assemble, leaves_of

_OF_MAKE_VEC = ("num_envs", "vectorization_mode", "vector_kwargs", "max_episode_steps")
_ENDS_THAT_PROVE_REUSE = 8  # In a row, of episodes that end just as the next ones start.


class VectorEnvironment:
    """Agent i is sub-environment i. In next-step mode it sits out the step in which it resets."""

    runs_freely = False

    def __init__(self, env: VectorEnv, owned: bool, reading: Reading = AS_DECLARED) -> None:
        _refuse_shared_copies(env)
        self._env, self._owned = env, owned
        declared = _declared_mode(env)
        self._mode, self._is_mode_a_guess = declared or AutoresetMode.NEXT_STEP, declared is None
        self._observation_space = reading.describe(env.single_observation_space)
        self._action_space = describe(env.single_action_space, "action")
        self._reading = reading
        self._computes_reward = _method(env, "compute_reward") is not None
        self._computes_terminated = _method(env, "compute_terminated") is not None
        self._lost_ends = 0
        self._masked: bool | None = None
        self.behaviors: Mapping[str, Behavior] = {}
        self.copies = env.num_envs
        self.time_limit = getattr(env.spec, "max_episode_steps", None)
        self._actions: Leaves = ()  # Each copy's last action, repeated while it is idle.
        self._asked = self._playing = np.ones(self.copies, bool)
        self._once = self._is_stepping = False

    def declared(self) -> Mapping[str, Behavior]:
        return {DEFAULT_BEHAVIOR: Behavior(self._observation_space, self._action_space, True)}

    def reset(self, seeds: Sequence[int], once: bool = False) -> Mapping[str, Step]:
        observations, info = self._reset(seeds)
        if self._masked is None:
            self._mask_method = _method(self._env, MASK_METHOD)
            self._masked = gives_masks(self._action_space, info, self._mask_method)
            if self._masked and self._mask_method is None:
                check_masks_in_info(self._env)
        first = getattr(self._env.unwrapped, "envs", [None])[0]
        behavior = Behavior(
            self._observation_space,
            self._action_space,
            dense=self._mode is not AutoresetMode.NEXT_STEP,
            separate_mask=self._masked,
            frames=frames_stacked_by(first),
            numbered_by_copy=True,
            computes_reward=self._computes_reward,
            computes_terminated=self._computes_terminated,
            sets=self._reading.sets,
        )
        self.behaviors = {DEFAULT_BEHAVIOR: behavior}
        self._once, self._playing = once, np.arange(self.copies) < len(seeds)
        self._asked, self._successes = np.ones(self.copies, bool), np.zeros(self.copies, bool)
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
        before, last_info = self._observation, info
        reached = self._observation = self._observe(observations, info)
        if ended.any() and self._mode is AutoresetMode.SAME_STEP:
            reached, last_info = self._final_observations(info, ended), info.get("final_info", {})
            if len(result) == 6:  # Its cost is still that of the step that ended.
                last_info = {**last_info, **results.with_cost({}, result[2])}
            self._check_final_observations(before, reached, truncated & ~terminated)
        if self._reading.reads_costs and len(result) == 5:
            self._check_costs(info, last_info)
        if self._is_mode_a_guess and (reward[~self._asked].any() or ended[~self._asked].any()):
            raise _undeclared_mode()
        numbers, kept = self._read_infos(info, last_info, ended)
        everyone = np.arange(self.copies), reward, reached, terminated, truncated
        outcomes = self._rows(Outcomes(*everyone, numbers, None, kept), acted)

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
        if isinstance(inner, AsyncVectorEnv) and method == ATTRIBUTES:
            return []  # Its copies' attributes are out of reach.
        if isinstance(inner, AsyncVectorEnv) and method == TERMINATIONS:
            return [
                terminations(lambda *row: inner.call("compute_terminated", *row)[0], *arguments)
            ]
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

    def _check_costs(self, *infos: Mapping[str, Any]) -> None:
        """Gymnasium casts all copies' costs to the type of the first one's, so 0.9 may become 0."""
        if self.copies > 1 and isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            costs = (np.asarray(own[results.COST_KEY]) for own in infos if results.COST_KEY in own)
            if any(own.dtype.kind != "f" for own in costs):
                raise CanterError(
                    'One copy gives info["cost"] as a whole number, so the vector environment '
                    "rounds the others' costs down. Always give a float, such as 0.0."
                )

    def _per_copy(self, values: Any, name: str) -> Any:
        """Return `values`, after checking that it has one entry for each copy."""
        if not _has_rows(values, self.copies):
            raise CanterError(
                f"The vector environment must give one {name} for each of its {self.copies} "
                f"copies, not {reprlib.repr(values)}."
            )
        return values

    def _read_infos(
        self, info: Mapping[str, Any], last_info: Mapping[str, Any], ended: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The `info` and the `step_info` of Outcomes. `last_info` is of the episodes that ended."""
        numbers, own = results.no_info(self.copies), results.no_info(self.copies)
        if self._reading.keeps_any_info or results.SUCCESS in info or "success" in info:
            own[:] = self._split_info(info, np.arange(self.copies))
            self._successes |= (
                np.array(list(map(results.flags_success, own))) & self._asked & ~ended
            )
        if ended.any():
            if results.SUCCESS in last_info:
                self._per_copy(last_info[results.SUCCESS], f'info["{results.SUCCESS}"]')
            own[ended] = self._split_info(last_info, np.flatnonzero(ended))
            numbers[ended] = list(map(results.episode_info, own[ended], self._successes[ended]))
            self._successes[ended] = False
        return numbers, self._reading.kept(own) if self._reading.keeps_any_info else None

    def _split_info(self, info: Mapping[str, Any], rows: np.ndarray) -> list[dict[str, Any]]:
        """The `info` of each of these copies."""
        split: list[dict[str, Any]] = [{} for _ in rows]
        for key, values in info.items():
            is_nested = isinstance(values, Mapping)
            if (is_nested or _has_rows(values, self.copies)) and not _marks_a_key(info, key):
                parts = self._split_info(values, rows) if is_nested else [values[at] for at in rows]
                for place in np.flatnonzero(np.broadcast_to(_given(info, key), self.copies)[rows]):
                    split[place][key] = parts[place]
        return split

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
        if self._once and not self._playing.all():
            self._keep_idle_copies_legal(leaves)
        return assemble(self._action_space, iter(leaves))

    def _keep_idle_copies_legal(self, leaves: list[np.ndarray]) -> None:
        """Copies that have played their episode are still stepped: they take a legal action."""
        if (mask := self.behaviors[DEFAULT_BEHAVIOR].reader().allowed(self._observation)) is None:
            return
        idle, start = np.flatnonzero(~self._playing), 0
        for leaf, values in zip(leaves_of(self._action_space), leaves, strict=True):
            for element, count in enumerate(leaf.counts if leaf.kind == "choice" else ()):
                first = mask[idle, start : start + count].argmax(axis=1)
                values.reshape(self.copies, -1)[idle, element] = first + leaf.bounds[0][element]
                start += count

    def _observe(self, observations: Any, info: Mapping[str, Any]) -> Leaves:
        leaves = read_batch(self._observation_space, observations)
        for leaf in leaves:
            self._per_copy(leaf, "observation")
        if self._masked:
            return (*leaves, self._masks(info, self._mask_method))
        if mask_key_in(info):
            refuse_late_mask(self._action_space)
        return leaves

    def _masks(self, info: Mapping[str, Any], method: Any) -> np.ndarray:
        masks = np.ones((self.copies, mask_size(self._action_space)), bool)
        key = mask_key_in(info) or MASK_METHOD
        given, rows = info.get(key), _given(info, key)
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

    def _check_final_observations(self, before: Leaves, final: Leaves, is_cut: np.ndarray) -> None:
        """In another process, a reset that reuses its buffer overwrites the last observation."""
        for row in np.flatnonzero(is_cut & isinstance(self._env.unwrapped, AsyncVectorEnv)):
            last, first, earlier = (take(own, row) for own in (final, self._observation, before))
            is_lost = all(map(np.array_equal, last, first))
            has_moved = not all(map(np.array_equal, last, earlier))
            self._lost_ends = self._lost_ends + has_moved if is_lost else 0
        if self._lost_ends >= _ENDS_THAT_PROVE_REUSE:
            raise CanterError(
                "Each episode's last observation is the next episode's first. In same-step mode, "
                "AsyncVectorEnv loses it if the environment reuses its buffer. Return a copy from "
                "step, or use the next-step autoreset mode."
            )


def spec_of(env: Any) -> EnvSpec | None:
    """How one copy was made, if Gymnasium knows that."""
    inner = getattr(env, "unwrapped", env)
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        return inner.get_attr("spec")[0]
    spec = getattr(env, "spec", None)
    if isinstance(spec, EnvSpec) and isinstance(env, VectorEnv):
        own = {key: value for key, value in spec.kwargs.items() if key not in _OF_MAKE_VEC}
        return dataclasses.replace(spec, kwargs=own)
    return spec if isinstance(spec, EnvSpec) else None


def _refuse_shared_copies(env: VectorEnv) -> None:
    copies = env.unwrapped.envs if isinstance(env.unwrapped, SyncVectorEnv) else ()
    if len({id(own.unwrapped) for own in copies}) < len(copies):
        raise CanterError(
            "The vector environment holds the same environment twice, so their steps would mix. "
            "Make a new one at each call: `lambda: MyEnv()`, not `lambda: env`."
        )


def _undeclared_mode() -> CanterError:
    return CanterError(
        "The vector environment paid or ended a copy in the step after that copy's episode had "
        "ended, so it does not spend that step on a reset. Say when it resets, as in "
        'metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}.'
    )


def _declared_mode(env: VectorEnv) -> AutoresetMode | None:
    # The attribute comes first: before Gymnasium 1.4, vector environments shared their metadata.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(mode) if mode else None


def _method(env: VectorEnv, name: str) -> Any:
    """The vector environment's own method, or one that calls each copy's, or None."""
    inner, method = env.unwrapped, find_getter(env, name)
    if method is not None or not isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        return method
    return (lambda: inner.call(name)) if all(inner.call("has_wrapper_attr", name)) else None


def _has_rows(values: Any, count: int) -> bool:
    is_sized = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    return is_sized and len(values) == count


def _marks_a_key(info: Mapping[str, Any], key: Any) -> bool:
    return str(key)[:1] == "_" and key[1:] in info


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
    open=lambda envs, options: VectorEnvironment(envs[0], options.is_owned, options.reading),
    traits=lambda env: Traits(
        copies=env.num_envs,
        no_workers="a vector environment",
        check_settings=partial(check_wrappers, env),
    ),
    wrap=gymnasium.vector.VectorWrapper,
)
