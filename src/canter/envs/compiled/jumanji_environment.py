"""A Jumanji environment as a JaxEnvironment."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from canter.envs.compiled.jumanji_sets import VIEWS
from canter.envs.compiled.library import LibraryEnvironment, strongly_typed, typed_like
from canter.policy.masks import MASK_KEY
from canter.policy.set_settings import SetSettings


class JumanjiEnvironment(LibraryEnvironment):
    """Where its action has several parts and one mask for all their combinations, it becomes one
    choice among those. Agents that each have a reward become one, who is paid the sum."""

    def __init__(self, env: Any) -> None:
        kinds = type(env.unwrapped).__mro__
        names = (kind.__name__ for kind in kinds if kind.__module__.startswith("jumanji."))
        self._env, self._view = env, next((VIEWS[name] for name in names if name in VIEWS), None)
        if view := self._view:
            self._sets = SetSettings((view.key,), (view.marker,), view.key)
        self._tells_ends_apart = type(env.unwrapped).__name__ == "LevelBasedForaging"
        self._time_limit = getattr(env.unwrapped, "time_limit", None)
        self.max_episode_steps = self._time_limit
        mask = getattr(env.observation_spec, MASK_KEY, None)
        self.action_space, self._joint = _actions_of(env.action_spec, mask and mask.shape)
        _, shapes = jax.eval_shape(self.reset, jax.random.PRNGKey(0))
        self.observation_space = _space_of(shapes)

    def reset(self, key: Any) -> tuple[Any, Any]:
        state, timestep = self._env.reset(key)
        state = strongly_typed(state)
        return (state, np.int32(0)), self._observe(state, timestep.observation)

    def _transition(self, state: Any, action: Any, key: Any) -> tuple[Any, Any, Any, Any, Any]:
        before, elapsed = state
        action = jnp.stack(jnp.unravel_index(action, self._joint)) if self._joint else action
        after, timestep = self._env.step(before, jnp.asarray(action, self._env.action_spec.dtype))
        after = typed_like(after, before)
        # Most of its tasks report their time limit as a real end. An episode that really ends on
        # its very last step cannot be told from one that is cut.
        is_late = (elapsed + 1 >= (self._time_limit or 2**31 - 1)) & (not self._tells_ends_apart)
        is_cut = timestep.last() & (is_late | jnp.any(timestep.discount > 0))
        observation, reward = self._observe(after, timestep.observation), jnp.sum(timestep.reward)
        return (after, elapsed + 1), observation, reward, timestep.last() & ~is_cut, is_cut

    def _observe(self, state: Any, observation: Any) -> Any:
        found = self._view.observe(state, observation) if self._view else _as_dict(observation)
        if isinstance(found, dict) and MASK_KEY in found:
            # Its tasks go on where no action is valid, as for a snake that is boxed in.
            by_choice = found[MASK_KEY].reshape(*self.action_space.shape, -1) != 0
            found[MASK_KEY] = (by_choice | ~by_choice.any(axis=-1, keepdims=True)).reshape(-1)
        return found


def _actions_of(spec: Any, mask: tuple[int, ...] | None) -> tuple[spaces.Space, tuple[int, ...]]:
    """The space, and the counts of any parts that were made into one choice."""
    low, high = (np.full(spec.shape, side) for side in (spec.minimum, spec.maximum))
    if np.dtype(spec.dtype).kind == "f":
        return spaces.Box(low.astype(np.float32), high.astype(np.float32)), ()
    if not spec.shape:
        return spaces.Discrete(int(high - low) + 1, start=int(low)), ()
    if mask is None:
        return spaces.MultiDiscrete(high - low + 1, start=low), ()
    if mask == tuple(high + 1):
        return spaces.Discrete(int(np.prod(mask))), mask
    return spaces.MultiDiscrete([mask[-1]] * len(high)), ()  # The mask has a row for each part.


def _as_dict(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_dict(own) for name, own in value.items()}
    fields = getattr(value, "_fields", None) or getattr(value, "__dataclass_fields__", None)
    if fields is None:
        return jnp.asarray(value)
    return {name: _as_dict(getattr(value, name)) for name in fields}


def _space_of(shapes: Any) -> spaces.Space:
    """By what it really gives, since some of Jumanji's specs do not hold."""
    if isinstance(shapes, dict):
        return spaces.Dict({key: _space_of(own) for key, own in shapes.items()})
    if shapes.dtype == bool:
        return spaces.Box(0, 1, shapes.shape, np.int8)
    return spaces.Box(-np.inf, np.inf, shapes.shape, np.float32)
