"""The algorithms. Each has a module of its name, with a class of that name in capitals. Private."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from canter.config.config import Config, tagged
from canter.config.declaration import Tag
from canter.envs.contract import Behavior
from canter.learning.algorithm import Algorithm
from canter.learning.auxiliary.table import objectives_for
from canter.learning.critics.table import critic_kind
from canter.native.matmul import PLAIN, MatmulBackend
from canter.policy.architecture import Architecture
from canter.policy.departures import NO_DEPARTURES, Departures
from canter.policy.spaces import keys_of


def create_algorithm(
    config: Config,
    behavior: Behavior,
    encoder: Any = None,
    arithmetic: MatmulBackend = PLAIN,
    departures: Departures = NO_DEPARTURES,
) -> Algorithm:
    """Build the config's algorithm. Passing a user's `encoder` starts JAX, which traces it."""
    name, settings = config.run.algo, config.algorithm
    kind: type[Algorithm] = getattr(import_module(f"{__package__}.{name}"), name.upper())
    shaping = {
        key: value for key, value in vars(settings).items() if key in tagged(Tag.SHAPES_POLICY)
    }
    # Where agents have different spaces, each policy takes the keys that it has.
    own_keys = keys_of(behavior.observation_space)
    shaping["critic_observations"] = tuple(k for k in own_keys if k in settings.critic_observations)
    architecture = Architecture(
        behavior.observation_space,
        behavior.action_space,
        head=kind.head(settings),
        separate_mask=behavior.separate_mask,
        unity_package=behavior.unity_package,
        teams=behavior.teams,
        instruction_set=arithmetic.instruction_set,
        bfloat16=arithmetic.bfloat16,
        critic_hidden=settings.critic_hidden,
        critic_kind=critic_kind(settings),
        departures=departures,
        **shaping,
    ).with_encoder(encoder)
    dense = behavior.dense and settings.rows_per_step == 1  # Hindsight adds steps as episodes end.
    algorithm = kind(
        replace(settings, gamma=settings.discount),
        architecture,
        behavior.frames,
        dense,
        objectives=objectives_for(config, architecture),
        extras=behavior.extras,
        finds_horizon=settings.gamma == "auto",
    )
    algorithm.check_spaces()
    return algorithm
