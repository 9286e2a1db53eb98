"""Finds an environment's JAX version: the user's JaxEnvironment, or Canter's twin of an id."""

import dataclasses
import numbers
from typing import Any

import gymnasium

from canter.config.config import Config
from canter.envs.adapters.gymnasium import time_limit_of
from canter.envs.compiled.as_gymnasium import JaxAsGymnasium
from canter.envs.compiled.base import JaxEnvironment
from canter.envs.compiled.batch import CompiledBatch
from canter.envs.compiled.twins.acrobot import Acrobot
from canter.envs.compiled.twins.cartpole import CartPole
from canter.envs.compiled.twins.mountain_car import MountainCar, MountainCarContinuous
from canter.envs.compiled.twins.pendulum import Pendulum
from canter.envs.reading import Reading
from canter.envs.source import Source
from canter.errors import CanterError
from canter.system.console import Console

TWINS: dict[str | None, Any] = {
    "Acrobot-v1": Acrobot,
    "CartPole-v1": CartPole,
    "MountainCar-v0": MountainCar,
    "MountainCarContinuous-v0": MountainCarContinuous,
    "Pendulum-v1": Pendulum,
}


def find_compiled(
    config: Config, source: Source, env: Any, console: Console
) -> CompiledBatch | None:
    """The JAX version of `env`, or None if it has none or the settings rule it out."""
    run, settings = config.run, config.algorithm
    if game := jax_game_in(env):
        if settings.compiles_games and run.env_backend in ("auto", "compiled"):
            return CompiledBatch(game, env.time_limit, Reading(run.ignore_observations))
        if run.env_backend == "compiled":
            raise CanterError(
                f"Only klent trains on a compiled game, and this run has {run.algo}. Give --algo "
                "klent with --self-play, or use --env-backend auto."
            )
        return None
    wants_workers = run.workers or (settings.overlap and run.workers is None)
    needs_python = wants_workers or settings.has_limits or settings.action_repeat > 1
    if run.env_backend != "compiled" and (run.env_backend != "auto" or needs_python):
        return None
    if isinstance(getattr(env, "unwrapped", None), JaxAsGymnasium):
        reading = Reading(run.ignore_observations)
        return CompiledBatch(env.unwrapped.jax_environment, time_limit_of(env), reading)
    if not has_twin(source):
        if run.env_backend == "compiled":
            raise CanterError(
                f"{source.name} has no JAX twin to use as a compiled environment; only "
                f"{', '.join(map(str, TWINS))} do. Use --env-backend auto."
            )
        return None
    if not (lacking := ", ".join(options_without_twin(source))):
        return make_twin(source)
    reason = f"The JAX twin of {source.name} cannot take the option {lacking}"
    if run.env_backend == "compiled":
        raise CanterError(f"{reason}. Leave that out, or use --env-backend gymnasium.")
    console.say(f"{reason}, so this run uses Gymnasium's environment.")
    return None


def jax_game_in(env: Any) -> JaxEnvironment | None:
    """The game of several players behind `env`, unless a wrapper may have changed its rules."""
    return vars(env).get("jax_environment") if hasattr(env, "agent_iter") else None


def has_twin(source: Source) -> bool:
    """Whether Canter has a twin of this id. False if the id now names another environment."""
    if source.id not in TWINS:
        return False
    spec = gymnasium.spec(str(source.id))
    return str(spec.entry_point).startswith("gymnasium.envs.classic_control") and not spec.kwargs


def options_without_twin(source: Source) -> list[str]:
    known = {field.name for field in dataclasses.fields(TWINS[source.id])}
    return [
        name
        for name, value in source.options.items()
        if name not in known or not isinstance(value, numbers.Real)
    ]


def make_twin(source: Source) -> CompiledBatch:
    time_limit = source.max_episode_steps or gymnasium.spec(str(source.id)).max_episode_steps
    return CompiledBatch(TWINS[source.id](**source.options), time_limit)
