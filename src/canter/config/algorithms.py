"""The one table of algorithms.

Their settings are kept apart from the algorithms themselves so that reading them needs no JAX.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from canter.config.common import AlgorithmSettings
from canter.config.off_policy import DQNSettings, SACSettings, TD3Settings
from canter.config.on_policy import A2CSettings, POCASettings, PPOSettings

# The algorithm called "ppo" is the class PPO in algorithms/ppo.py, and so on.
ALGORITHMS: dict[str, type[AlgorithmSettings]] = {
    "ppo": PPOSettings,
    "a2c": A2CSettings,
    "td3": TD3Settings,
    "sac": SACSettings,
    "dqn": DQNSettings,
    "poca": POCASettings,
}
DEFAULT_ALGORITHM = "ppo"

if TYPE_CHECKING:
    AlgorithmName = str
else:
    AlgorithmName = Literal[tuple(ALGORITHMS)]


def algorithm_in(values: Mapping[str, Any]) -> str:
    """The name of the algorithm that these settings ask for."""
    return values.get("algo", DEFAULT_ALGORITHM)
