"""The settings of KLENT, which learns a game in JAX by playing itself."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from canter.config.common import Activation, AlgorithmSettings, Auto
from canter.config.declaration import FRACTION, NOT_NEGATIVE, POSITIVE, setting, up_to
from canter.errors import CanterError
from canter.system.console import Warn

# Of the settings that all algorithms share. Those that turn a feature on are in FEATURES.
UNUSED_BY_KLENT = ("noise_color", "clip_rewards")


@dataclass(frozen=True)
class KLENTSettings(AlgorithmSettings):
    """Self-play with a policy that is regularised by its KL divergence and its entropy."""

    compiles_games = True

    num_envs: int = 256
    rollout_steps: int = 32
    gamma: float | Auto = 0.99
    max_gradient_norm: float | None = None
    hidden: tuple[int, ...] = (512, 256, 256)
    activation: Activation = "relu"

    batch_size: int = setting(512, "Transitions in each gradient step.", POSITIVE)
    epochs: int = setting(1, "Passes over each rollout.", up_to(1_000, POSITIVE))
    gae_lambda: float = setting(0.4, "λ of the returns.", FRACTION)
    entropy_weight: float = setting(0.12, "Weight of the entropy bonus.", NOT_NEGATIVE)
    value_weight: float = setting(4.0, "Weight of the value loss.", NOT_NEGATIVE)
    kl_weight: float = setting(
        0.05, "How closely the policy that plays keeps to the one that has been learned.", POSITIVE
    )

    @property
    def gradient_steps(self) -> float:
        return self.epochs * (self.rollout_size // self.batch_size)

    def reconciled(self, chosen: Collection[str], warn: Warn) -> Self:
        for name in (name for name in UNUSED_BY_KLENT if getattr(self, name)):
            raise CanterError(f"klent has no use for {name}. Leave that out, or change algo.")
        if self.batch_size > self.rollout_size and "batch_size" in chosen:
            raise CanterError(
                f"batch_size is {self.batch_size:,}, but a rollout has only "
                f"{self._rollout_in_words}. Lower batch_size, or raise num_envs or rollout_steps."
            )
        return replace(self, batch_size=min(self.batch_size, self.rollout_size))
