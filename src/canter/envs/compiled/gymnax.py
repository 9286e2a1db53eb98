"""A gymnax environment as a JaxEnvironment. gymnax is imported only if the user names it."""

import dataclasses
import importlib.util
import math
import sys
from collections.abc import Callable
from typing import Any

from canter.envs.compiled.base import JaxEnvironment
from canter.envs.compiled.library import LibraryEnvironment, strongly_typed, typed_like
from canter.errors import CanterError, missing_extra, suggest


def is_gymnax(thing: Any) -> bool:
    """True for an environment, a wrapper of one, or the pair (environment, parameters)."""
    env = thing[0] if isinstance(thing, tuple) and len(thing) == 2 else thing
    if "gymnax" not in sys.modules or isinstance(env, type):
        return False
    return hasattr(env, "step_env") and hasattr(env, "default_params")


def factory_for(id: str) -> Callable[..., Any]:
    """The factory for "gymnax:ID". An option sets a parameter, or else goes to the constructor."""
    if importlib.util.find_spec("gymnax") is None:
        raise missing_extra(f"gymnax:{id}", "gymnax")
    import gymnax

    if id not in gymnax.registered_envs:
        raise CanterError(f"gymnax has no {id}.{suggest(id, gymnax.registered_envs)}")

    def make(**options: Any) -> tuple[Any, Any]:
        known = [field.name for field in dataclasses.fields(gymnax.make(id)[1])]
        try:
            env, parameters = gymnax.make(id, **{k: options[k] for k in options if k not in known})
        except TypeError as error:
            raise CanterError(
                f"The env options do not suit gymnax:{id}: {error}. Its parameters are "
                f"{', '.join(known)}."
            ) from None
        return env, parameters.replace(**{k: options[k] for k in options if k in known})

    make.__name__ = id
    return make


def adapted(made: Any, max_episode_steps: int | None) -> JaxEnvironment:
    env, parameters = made if isinstance(made, tuple) else (made, made.default_params)
    if max_episode_steps:
        parameters = parameters.replace(max_steps_in_episode=max_episode_steps)
    return _Gymnax(env, parameters)


class _Gymnax(LibraryEnvironment):
    def __init__(self, env: Any, parameters: Any) -> None:
        from gymnax.environments.spaces import gymnax_space_to_gym_space as converted

        self._env, self._parameters = env, parameters
        self.observation_space = converted(env.observation_space(parameters))
        self.action_space = converted(env.action_space(parameters))
        self.max_episode_steps = int(parameters.max_steps_in_episode)

    def reset(self, key: Any) -> tuple[Any, Any]:
        observation, state = self._env.reset(key, self._parameters)
        return strongly_typed(state), self._shaped(observation)

    def _transition(self, state: Any, action: Any, key: Any) -> tuple[Any, Any, Any, Any, Any]:
        # Its `step` keeps any wrappers in play. It also resets, and so hides the last observation.
        observation, after, reward, *ends, info = self._env.step(
            key, state, action, self._parameters
        )
        if len(ends) != 2:
            raise CanterError(
                "This gymnax gives one flag for time limits and real ends, so they cannot be told "
                "apart. Upgrade to gymnax 1.1 or later."
            )
        observation = self._shaped(info["final_observation"])
        return (
            typed_like(after, state),
            observation,
            *(value.reshape(()) for value in (reward, *ends)),
        )

    def _shaped(self, observation: Any) -> Any:
        """Some of gymnax's own environments give [1, n] for a space of [n]."""
        shape = self.observation_space.shape
        fits = shape is not None and getattr(observation, "size", None) == math.prod(shape)
        return observation.reshape(shape) if fits else observation
