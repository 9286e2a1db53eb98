"""The one table of algorithms.

Their settings are kept apart from the algorithms themselves so that reading them needs no JAX.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from canter.config.common import AlgorithmSettings
from canter.config.games import KLENTSettings
from canter.config.off_policy import DQNSettings, SACSettings, TD3Settings
from canter.config.offline import IQLSettings
from canter.config.on_policy import A2CSettings, POCASettings, PPOSettings
from canter.errors import CanterError

# The algorithm called "ppo" is the class PPO in algorithms/ppo.py, and so on.
ALGORITHMS: dict[str, type[AlgorithmSettings]] = {
    "ppo": PPOSettings,
    "a2c": A2CSettings,
    "td3": TD3Settings,
    "sac": SACSettings,
    "dqn": DQNSettings,
    "poca": POCASettings,
    "klent": KLENTSettings,
}
DEFAULT_ALGORITHM, OFFLINE_ALGORITHM, GAME_ALGORITHM = "ppo", "iql", "klent"
ALL_SETTINGS = ALGORITHMS | {OFFLINE_ALGORITHM: IQLSettings}  # That a run folder may have.

if TYPE_CHECKING:
    AlgorithmName = str
else:
    AlgorithmName = Literal[tuple(ALL_SETTINGS)]


def algorithm_in(values: Mapping[str, Any]) -> str:
    """The name of the algorithm that these settings ask for."""
    return values.get("algo", DEFAULT_ALGORITHM)


def refuse_offline(values: Mapping[str, Any]) -> None:
    if algorithm_in(values) == OFFLINE_ALGORITHM:
        raise CanterError(
            "iql learns from logs, with `canter offline`. To go on from such a run in an "
            "environment, give it with --init-from, and another algo."
        )
