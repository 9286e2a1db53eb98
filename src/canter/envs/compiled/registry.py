"""Which Gymnasium ids have a twin written in JAX."""

import dataclasses
import numbers
from typing import Any

import gymnasium

from canter.envs.compiled.acrobot import Acrobot
from canter.envs.compiled.batch import CompiledBatch
from canter.envs.compiled.cartpole import CartPole
from canter.envs.compiled.mountain_car import MountainCar, MountainCarContinuous
from canter.envs.compiled.pendulum import Pendulum
from canter.envs.source import Source

TWINS: dict[str | None, Any] = {
    "Acrobot-v1": Acrobot,
    "CartPole-v1": CartPole,
    "MountainCar-v0": MountainCar,
    "MountainCarContinuous-v0": MountainCarContinuous,
    "Pendulum-v1": Pendulum,
}


def has_twin(source: Source) -> bool:
    """False too for an id that someone has registered again, for another environment."""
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


def make_twin(source: Source, frame_stack: int = 1) -> CompiledBatch:
    time_limit = source.max_episode_steps or gymnasium.spec(str(source.id)).max_episode_steps
    return CompiledBatch(TWINS[source.id](**source.options), time_limit, frame_stack)
