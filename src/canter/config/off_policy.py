"""The settings of TD3, SAC and DQN, and the rules among them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from canter.config.common import OF_THE_POLICY, PERIOD, Activation, AlgorithmSettings, Schedule
from canter.config.declaration import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    POSITIVE_FRACTION,
    Condition,
    Range,
    Tag,
    setting,
    up_to,
)
from canter.errors import CanterError
from canter.system.console import Warn

HINDSIGHT_GOALS = 4  # For each step, as in the paper.
SMALLEST_NORMALIZED_BATCH = 32
_PRIORITIZING = Condition("prioritized_replay is on", lambda settings: settings.prioritized_replay)


@dataclass(frozen=True)
class OffPolicySettings(AlgorithmSettings):
    """What the algorithms with a replay buffer share."""

    learns_from_replay = True

    num_envs: int = 1
    rollout_steps: int = 50
    learning_rate_schedule: Schedule = "constant"
    max_gradient_norm: float | None = None
    hidden: tuple[int, ...] = (128, 128)
    activation: Activation = "relu"

    batch_size: int = setting(128, "Transitions in each gradient step.", POSITIVE)
    buffer_size: int = setting(1_000_000, "Transitions that the replay buffer holds.", POSITIVE)
    warmup_steps: int = setting(
        1_000, "Steps of uniformly random actions before learning starts.", NOT_NEGATIVE
    )
    updates_per_step: float = setting(
        1.0, "Gradient steps for each collected step, whatever num_envs is.", up_to(1_000, POSITIVE)
    )
    n_step: int = setting(
        1,
        "Sum this many rewards in a target before bootstrapping.",
        Range("from 1 to 50", lambda value: 1 <= value <= 50),
    )
    layer_norm: bool = setting(
        False, "Normalise each hidden layer of the actor and the critics.", tags=OF_THE_POLICY
    )
    tau: float = setting(0.005, "How far target networks move in each update.", POSITIVE_FRACTION)
    prioritized_replay: bool = setting(
        False, "Replay a transition more often if its value was badly predicted."
    )
    priority_exponent: float = setting(
        0.6,
        "A priority is the error to this power. 0 is uniform.",
        FRACTION,
        _PRIORITIZING,
    )
    importance_exponent: float = setting(
        0.4,
        "How fully weights undo the bias of priorities at first. It rises to 1 over the run.",
        FRACTION,
        _PRIORITIZING,
    )

    her: bool = setting(
        False, "Also replay each step as if its goal had been one that was reached."
    )

    @property
    def rows_per_step(self) -> int:
        return 1 + HINDSIGHT_GOALS * self.her

    @property
    def gradient_steps(self) -> float:
        return self.rollout_size * self.updates_per_step

    def reconciled(self, chosen: Collection[str], warn: Warn) -> Self:
        if self.buffer_size < self.rollout_size:
            raise CanterError(
                f"buffer_size is {self.buffer_size:,}, which cannot hold one rollout of "
                f"{self._rollout_in_words}. Raise buffer_size, or lower num_envs or rollout_steps."
            )
        fitted = self._in_sequences(self.batch_size, chosen, warn)
        if self.memory and self.n_step > (length := fitted["sequence_length"]):
            warn(f"n_step is now {length}, since rewards are summed within one sequence.")
            fitted["n_step"] = length
        return replace(super().reconciled(chosen, warn), **fitted)

    def for_at_most(self, steps: float) -> Self:
        return replace(self, buffer_size=int(min(self.buffer_size, steps * self.rows_per_step)))


@dataclass(frozen=True)
class TD3Settings(OffPolicySettings):
    """Twin delayed deep deterministic policy gradient."""

    policy_delay: int = setting(2, "Critic updates for each actor and target update.", PERIOD)
    exploration_noise: float = setting(
        0.1, "Standard deviation of the noise on actions; the bounds are at ±1.", NOT_NEGATIVE
    )
    target_noise: float = setting(
        0.2, "Standard deviation of target smoothing; the bounds are at ±1.", NOT_NEGATIVE
    )
    target_noise_clip: float = setting(0.5, "The limit on target smoothing.", NOT_NEGATIVE)


@dataclass(frozen=True)
class SACSettings(OffPolicySettings):
    """Soft actor-critic."""

    learning_rate: float = 1.5e-3
    learning_rate_schedule: Schedule = "linear"
    noise_color: float = 0.5
    tau: float = 0.02

    critic_width: int | None = setting(
        128,
        "Width of the normalised, distributional critics. none gives the paper's critics, which "
        "have the actor's hidden layers.",
        up_to(4_096, POSITIVE),
        tags=Tag.INHERITED,
    )
    input_penalty: float | None = setting(
        None,
        "Shrink the weights of each input by this share of the learning rate, so that unused "
        "inputs fade out.",
        POSITIVE_FRACTION,
    )
    initial_temperature: float = setting(0.01, "α, the weight of entropy, at first.", POSITIVE)
    continuous_entropy_target: float = setting(
        -0.5,
        "The entropy that α aims at, for each continuous dimension.",
        needs="continuous actions",
    )
    discrete_entropy_target: float = setting(
        0.3,
        "The entropy that α aims at for discrete actions, as a share of the maximum.",
        FRACTION,
        needs="discrete actions",
    )

    @property
    def bounds_returns(self) -> bool:
        return self.critic_width is not None

    def reconciled(self, chosen: Collection[str], warn: Warn) -> Self:
        is_asked_for = self.critic_width and "critic_width" in chosen  # A default gives way.
        if is_asked_for and not self.normalize_rewards:
            raise CanterError(
                "critic_width needs normalize_rewards, which brings returns into the range that "
                "those critics can predict. Turn that on, or give critic_width none."
            )
        if is_asked_for and self.batch_size < SMALLEST_NORMALIZED_BATCH:
            raise CanterError(
                f"critic_width needs a batch_size of at least {SMALLEST_NORMALIZED_BATCH}, since "
                "those critics normalise over the batch. Raise it, or give critic_width none."
            )
        return super().reconciled(chosen, warn)


# SAC's defaults when it has the paper's critics, which need smaller steps.
PLAIN_SAC = {
    "critic_width": None,
    "learning_rate": 1e-3,
    "noise_color": 0.0,
    "learning_rate_schedule": "constant",
    "tau": 0.005,
    "initial_temperature": 0.02,
    "continuous_entropy_target": -1.0,
}


@dataclass(frozen=True)
class DQNSettings(OffPolicySettings):
    """Deep Q-learning, with double targets."""

    num_envs: int = 8
    rollout_steps: int = 16
    learning_rate_schedule: Schedule = "linear"
    updates_per_step: float = 0.25
    n_step: int = 3
    layer_norm: bool = True
    tau: float = 0.02

    initial_epsilon: float = setting(1.0, "ε, the chance of a random choice, at first.", FRACTION)
    final_epsilon: float = setting(0.03, "ε once it has stopped falling.", FRACTION)
    epsilon_steps: int = setting(20_000, "Steps over which ε falls, after the warm-up.", PERIOD)

    def reconciled(self, chosen: Collection[str], warn: Warn) -> Self:
        if self.critic_learning_rate is not None:
            raise CanterError(
                "dqn has one network, and no use for critic_learning_rate. Give learning_rate."
            )
        return super().reconciled(chosen, warn)
