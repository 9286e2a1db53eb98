"""How `canter.train` and `canter.evaluate` take a UnityEnv."""

from dataclasses import replace

from canter.config.config import Config
from canter.envs.contract import Adapter, Environment, OpenOptions, Traits
from canter.envs.unity.api import UnityEnv, require_unity_extra
from canter.envs.unity.side_channels import Sampler
from canter.errors import CanterError


def _open(games: list[UnityEnv], options: OpenOptions) -> Environment:
    require_unity_extra()
    from canter.envs.unity.environment import UnityEnvironment

    game = games[0]
    parameters = {
        name: value if isinstance(value, Sampler) else Sampler("constant", (value,))
        for name, value in game._parameters.items()
    }
    settings = replace(game._env, num_envs=len(games))
    return UnityEnvironment(settings, game._engine, parameters, options.console)


def _check_settings(config: Config) -> None:
    if config.algorithm.frame_stack > 1:
        raise CanterError(
            "frame_stack would give a model that the game cannot run. Leave it out, and stack in "
            "Unity, with Stacked Vectors or Observation Stacks."
        )
    if config.run.env_backend == "envpool":
        raise CanterError("EnvPool has no Unity games. Leave out env_backend.")
    if "env_timeout" in config.from_user and config.run.env_timeout:
        raise CanterError("A Unity game does not use env_timeout. Give its timeout_wait instead.")


def _refuse_limit(game: UnityEnv, steps: int) -> None:
    raise CanterError(
        "max_episode_steps cannot reach inside a Unity game. Set the agents' Max Step."
    )


_TRAITS = Traits(
    usual_copies=1,  # Each copy is a heavy process with many agents.
    is_only_one=True,
    has_teams=True,
    keeps_own_time=True,
    no_workers="a Unity game, whose copies are processes already",
    no_drawing="A Unity game draws its own window. To watch it, set its time_scale to 1.",
    check_settings=_check_settings,
)
UNITY = Adapter(lambda env: isinstance(env, UnityEnv), _open, lambda env: _TRAITS, _refuse_limit)
