"""Describes what an algorithm learns from besides the environment's reward.

These come from Canter's settings, or from the sections of a Unity config, which can say more.
"""

from typing import Literal, NamedTuple

from canter.config.config import Config

SOURCE = "0"  # Names the demonstrations of a run that has only one set.


class Signal(NamedTuple):
    """A reward that a network of its own gives."""

    kind: Literal["rnd", "curiosity", "gail"]
    weight: float
    gamma: float
    hidden: tuple[int, ...] = (128, 128)
    learning_rate: float = 1e-3
    # Whether to bring it to the size of normalised rewards. Otherwise it is as in ML-Agents.
    is_scaled: bool = True
    reads_actions: bool = True  # For GAIL, as is `source`.
    source: str = SOURCE

    @property
    def is_scaled_bonus(self) -> bool:
        return self.is_scaled and self.kind != "gail"

    @property
    def is_episodic(self) -> bool:
        """A bonus that is always positive must outlast an episode, or it would pay to linger."""
        return self.is_scaled or self.kind == "gail"


class Cloning(NamedTuple):
    weight: float
    share: float  # Of the run, over which the weight falls to 0. It may be infinite.
    source: str = SOURCE


class Guidance(NamedTuple):
    signals: tuple[Signal, ...] = ()
    cloning: Cloning | None = None
    task_weight: float = 1.0

    @property
    def sources(self) -> list[str]:
        """The names of the demonstrations that it needs."""
        users = [*(signal for signal in self.signals if signal.kind == "gail"), self.cloning]
        return sorted({user.source for user in users if user})


NO_GUIDANCE = Guidance()


def guidance_for(config: Config) -> Guidance:
    settings, signals, cloning = config.algorithm, [], None
    if settings.bonus:
        signals.append(Signal(settings.bonus, settings.bonus_weight, settings.gamma))
    if settings.gail_weight:
        signals.append(Signal("gail", settings.gail_weight, settings.gamma))
    if config.run.demonstrations is not None and settings.cloning_weight:
        cloning = Cloning(settings.cloning_weight, settings.cloning_share)
    return Guidance(tuple(signals), cloning, settings.task_weight if signals else 1.0)
