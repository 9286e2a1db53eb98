"""The settings of IQL, which learns from logs alone."""

from dataclasses import dataclass

from canter.config.common import USUAL_GAMMA, Auto, Schedule
from canter.config.declaration import NOT_NEGATIVE, Range, Tag, setting
from canter.config.off_policy import OffPolicySettings


@dataclass(frozen=True)
class IQLSettings(OffPolicySettings):
    """Implicit Q-learning."""

    gamma: float | Auto = USUAL_GAMMA
    learning_rate_schedule: Schedule = "cosine"
    batch_size: int = 256
    tau: float = 0.02

    expectile: float = setting(
        0.8,
        "How far a state's value leans towards the best logged actions. 0.5 is their mean.",
        Range("at least 0.5 and under 1", lambda value: 0.5 <= value < 1),
        tags=Tag.OFFLINE,
    )
    inverse_temperature: float = setting(
        2.0,
        "How strongly the policy prefers the better logged actions. 0 clones them all alike.",
        NOT_NEGATIVE,
        tags=Tag.OFFLINE,
    )
