"""The kinds of critic, and which one a run's settings choose. A saved policy has its kind."""

from typing import Any

from canter.config.common import AlgorithmSettings
from canter.config.off_policy import DQNSettings
from canter.config.offline import IQLSettings
from canter.learning.algorithm import Algorithm
from canter.learning.critics.distributional import DistributionalCritics
from canter.learning.critics.group import GroupCritic
from canter.learning.critics.twins import TwinCritics
from canter.learning.critics.value import ValueCritic

_CRITICS = {
    "value": ValueCritic,
    "group": GroupCritic,
    "twins": TwinCritics,
    "distributional": DistributionalCritics,
}


def critic_kind(settings: AlgorithmSettings) -> str:
    if not settings.learns_from_replay:
        return "group" if settings.learns_in_groups else "value"
    if isinstance(settings, IQLSettings):
        return "value"  # It has twins too, and saves only V.
    if isinstance(settings, DQNSettings):
        return "actor"  # The policy's own outputs are Q-values.
    return "distributional" if getattr(settings, "critic_width", None) else "twins"


def critic_of(algorithm: Algorithm) -> Any:
    return _CRITICS[algorithm.architecture.critic_kind](algorithm)
