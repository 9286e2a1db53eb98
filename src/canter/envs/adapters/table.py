"""The one table of environment adapters, and advice for an environment that none of them takes."""

import reprlib
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from canter.config.stable_baselines import PAGE, is_from_stable_baselines
from canter.envs.adapters.gymnasium import GYMNASIUM
from canter.envs.adapters.pettingzoo.parallel import PETTINGZOO
from canter.envs.adapters.pettingzoo.turns import TURN_BASED
from canter.envs.adapters.vector import VECTOR
from canter.envs.contract import Adapter
from canter.envs.results import PORTING_ADVICE
from canter.envs.spaces import is_from_old_gym
from canter.envs.unity.adapter import UNITY
from canter.envs.unity.api import UnityEnv
from canter.errors import CanterError

ADAPTERS = (GYMNASIUM, VECTOR, PETTINGZOO, TURN_BASED, UNITY)


def is_environment(thing: Any) -> bool:
    """Whether `thing` is a live environment. A UnityEnv is not: it only describes a game."""
    return not isinstance(thing, UnityEnv) and any(adapter.accepts(thing) for adapter in ADAPTERS)


def check_has_spaces(env: Any) -> None:
    prefix = "single_" if isinstance(env, VectorEnv) else ""
    for name in (f"{prefix}observation_space", f"{prefix}action_space"):
        if not hasattr(env, name):
            raise CanterError(f"{type(env).__name__} has no {name}. Set it in __init__.")


def adapter_for(env: Any, maker: str | None = None) -> Adapter:
    """The adapter that takes `env`. For errors, `maker` names the factory that returned `env`."""
    if isinstance(env, gymnasium.Env | VectorEnv):
        check_has_spaces(env)
    for adapter in ADAPTERS:
        if adapter.accepts(env):
            return adapter
    found = f"{maker} returned" if maker else "The environment is"
    if is_from_stable_baselines(env, "VecEnv"):
        raise CanterError(
            f"{found} {type(env).__name__}, a VecEnv of Stable-Baselines3. Canter makes the copies "
            "and normalises them itself, so pass the id or a function that makes one copy, with "
            f"num_envs and workers. See {PAGE}."
        )
    if is_from_old_gym(env):
        raise CanterError(f"{found} {type(env).__name__}, from the old Gym. {PORTING_ADVICE}")
    if hasattr(env, "step") and hasattr(env, "reset"):
        raise CanterError(
            f"{found} {type(env).__name__}, which does not derive from gymnasium.Env. Subclass "
            f"gymnasium.Env, and set observation_space and action_space. {PORTING_ADVICE}"
        )
    raise CanterError(
        f"{found} {type(env).__name__ if maker else reprlib.repr(env)}, but Canter needs a "
        "gymnasium.Env, a VectorEnv, a PettingZoo environment or a canter.JaxEnvironment, or an id "
        "or a function that gives one."
    )
