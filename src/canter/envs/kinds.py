"""Tells the kinds of environment apart, and says what to do with one that Canter cannot take."""

import reprlib
import sys
from typing import Any, Literal

import gymnasium
from gymnasium.vector import VectorEnv

from canter.envs.compiled.base import JaxEnvironment
from canter.envs.gymnasium_spaces import is_from_old_gym
from canter.envs.results import PORTING_ADVICE
from canter.envs.unity.api import UnityEnv
from canter.errors import CanterError

Kind = Literal["gymnasium", "vector", "pettingzoo", "jax", "unity"]


def is_environment(thing: Any) -> bool:
    """Whether it is one that has been made, and has a state."""
    zoo = sys.modules.get("pettingzoo")
    return isinstance(thing, (gymnasium.Env, VectorEnv, *([zoo.ParallelEnv] if zoo else [])))


def kind_of(env: Any, maker: str | None = None) -> Kind:
    """`maker` names the factory that returned it."""
    zoo = sys.modules.get("pettingzoo")
    found = f"{maker} returned" if maker else "The environment is"
    if isinstance(env, UnityEnv):
        return "unity"
    if zoo and isinstance(env, zoo.ParallelEnv):
        return "pettingzoo"
    if zoo and isinstance(env, zoo.AECEnv):
        raise CanterError(f"{found} a turn-based (AEC) PettingZoo environment. {_for_turns(env)}")
    if isinstance(env, gymnasium.Env | JaxEnvironment | VectorEnv):
        prefix = "single_" if isinstance(env, VectorEnv) else ""
        for name in (f"{prefix}observation_space", f"{prefix}action_space"):
            if not hasattr(env, name):
                raise CanterError(f"{type(env).__name__} has no {name}. Set it in __init__.")
        if isinstance(env, VectorEnv):
            return "vector"
        return "gymnasium" if isinstance(env, gymnasium.Env) else "jax"
    if is_from_old_gym(env):
        raise CanterError(f"{found} {type(env).__name__}, from the old Gym. {PORTING_ADVICE}")
    if hasattr(env, "step") and hasattr(env, "reset"):
        raise CanterError(
            f"{found} {type(env).__name__}, which does not derive from gymnasium.Env. Derive it "
            f"from that, with its observation_space and action_space set. {PORTING_ADVICE}"
        )
    raise CanterError(
        f"{found} {type(env).__name__ if maker else reprlib.repr(env)}, but Canter needs a "
        "gymnasium.Env, a VectorEnv, a PettingZoo ParallelEnv or a canter.JaxEnvironment, or an id "
        "or a function that gives one."
    )


def _for_turns(env: Any) -> str:
    if getattr(env, "metadata", {}).get("is_parallelizable"):
        return (
            "Canter takes parallel ones. Use its parallel_env, or pettingzoo.utils.aec_to_parallel."
        )
    return (
        "Canter cannot train games in which players take turns. Wrap it as a gymnasium.Env whose "
        "step also plays the opponent's move, or play it in your own loop with canter.Agent and "
        "an agent_id for each player."
    )
