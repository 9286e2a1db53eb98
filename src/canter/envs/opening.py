"""Picks the adapter for whatever a source makes."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

from canter.envs.contract import Environment
from canter.envs.gymnasium import GymnasiumEnvironment
from canter.envs.kinds import kind_of
from canter.envs.pettingzoo import PettingZooEnvironment
from canter.envs.results import close_all
from canter.envs.source import Source
from canter.envs.stacking import FrameStacked
from canter.envs.unity.api import UnityEnv, require_unity_extra
from canter.envs.unity.side_channels import Sampler
from canter.envs.vector import VectorEnvironment

_MOST_COPIES_FOR_EVALUATION = 10


def adapt(source: Source, envs: list[Any]) -> Environment:
    kind, owned = kind_of(envs[0]), not source.is_ready_made
    if kind == "vector":
        (env,) = envs
        return VectorEnvironment(env, owned)
    if kind == "pettingzoo":
        return PettingZooEnvironment(envs, source.max_episode_steps, owned)
    return GymnasiumEnvironment(envs, owned)


def adapt_for_evaluation(source: Source, first: Any, episodes: int) -> Environment:
    """Episodes that are played side by side share each call to the policy."""
    count = min(episodes, _MOST_COPIES_FOR_EVALUATION) if source.is_cheap_to_copy else 1
    return adapt(source, [first, *(source.make() for _ in range(1, count))])


def open_game(game: UnityEnv, copies: int, console: Any) -> Environment:
    """`console` has `say` and `warn`."""
    require_unity_extra()
    from canter.envs.unity.environment import UnityEnvironment

    parameters = {name: Sampler("constant", (value,)) for name, value in game._parameters.items()}
    return UnityEnvironment(replace(game._env, num_envs=copies), game._engine, parameters, console)


@dataclass(frozen=True)
class Recipe:
    """How to open the environments for training, in this process or in another."""

    source: Source
    use_envpool: bool = False
    frame_stack: int = 1

    def open(self, seeds: Sequence[int]) -> Environment:
        """A copy for each seed."""
        environment: Environment
        if self.use_envpool:
            from canter.envs.envpool import EnvPoolEnvironment

            environment = EnvPoolEnvironment(self.source, len(seeds))
        else:
            with ExitStack() as on_failure:
                envs = [self.source.make(seeds[0])]
                on_failure.callback(_close_quietly, envs)
                for seed in () if kind_of(envs[0]) == "vector" else seeds[1:]:
                    envs.append(self.source.make(seed))
                environment = adapt(self.source, envs)
                on_failure.pop_all()
        return self.stacking(environment)

    def stacking(self, environment: Environment) -> Environment:
        return FrameStacked(environment, self.frame_stack) if self.frame_stack > 1 else environment


def _close_quietly(envs: list[Any]) -> None:
    with suppress(Exception):  # It must not hide the error that led here.
        close_all(envs)
