"""The settings of each algorithm, the rules among them, and the one table of algorithms.

They are kept apart from the algorithms themselves so that reading settings needs no JAX.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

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

Schedule = Literal["constant", "linear", "cosine"]

MOST_LAYERS = 100
HINDSIGHT_GOALS = 4  # For each step, as in the paper.
SMALLEST_NORMALIZED_BATCH = 32
_EPOCHS = up_to(1_000, POSITIVE)
_PERIOD = up_to(1_000_000_000, POSITIVE)  # Compiled code counts in 32 bits.
_OF_THE_POLICY = Tag.SHAPES_POLICY | Tag.INHERITED

_CLIPPING = Condition("objective is clip", lambda ppo: ppo.objective == "clip")
_PENALIZING = Condition("objective is penalty", lambda ppo: ppo.objective == "penalty")
_ENTROPY_FALLS = Condition(
    "entropy_schedule is linear or cosine", lambda settings: settings.entropy_schedule != "constant"
)
_REMEMBERING = Condition("memory is on", lambda settings: settings.memory is not None)
_PRIORITIZING = Condition("prioritized_replay is on", lambda settings: settings.prioritized_replay)
_CLIP_FALLS = Condition(
    "objective is clip and clip_schedule is linear or cosine",
    lambda ppo: ppo.objective == "clip" and ppo.clip_schedule != "constant",
)


@dataclass(frozen=True)
class AlgorithmSettings:
    """What all algorithms share."""

    learns_from_replay: ClassVar[bool] = False
    learns_in_groups: ClassVar[bool] = False

    num_envs: int = setting(8, "Copies of the environment that run side by side.", POSITIVE)
    rollout_steps: int = setting(128, "Steps that each copy takes between updates.", POSITIVE)
    overlap: bool = setting(
        False,
        "Have workers collect during each update, with the policy from before the update.",
        tags=Tag.RESUMABLE,
        needs="workers",
        formerly=False,
    )
    gamma: float = setting(0.99, "The discount.", FRACTION)
    learning_rate: float = setting(1e-3, "The step size of the optimiser.", POSITIVE)
    critic_learning_rate: float | None = setting(
        None, "The critic's step size. If you give learning_rate alone, it is the same.", POSITIVE
    )
    learning_rate_schedule: Schedule = setting(
        "linear", "linear and cosine take both learning rates to 0 over the run."
    )
    optimizer: Literal["adam", "rmsprop"] = setting("adam", "The optimiser.")
    max_gradient_norm: float | None = setting(
        0.5, "Scale gradients down to this global norm; none for off.", POSITIVE
    )
    hidden: tuple[int, ...] = setting(
        (64, 64),
        f"Widths of the hidden layers. At most {MOST_LAYERS} layers.",
        POSITIVE,
        tags=_OF_THE_POLICY,
    )
    critic_hidden: tuple[int, ...] | None = setting(
        None,
        "Widths of the critic's hidden layers. By default, hidden.",
        POSITIVE,
        tags=Tag.INHERITED,
        formerly=None,
    )
    critic_observations: tuple[str, ...] = setting(
        (),
        "Keys of a Dict observation that only the critic sees. The trained policy needs none.",
        tags=_OF_THE_POLICY,
        formerly=(),
        metavar="KEY",
    )
    activation: Literal["tanh", "relu", "swish"] = setting(
        "tanh", "The hidden layers' activation.", tags=_OF_THE_POLICY
    )
    normalize_observations: bool = setting(
        True, "Standardise observations by their running mean and deviation.", tags=_OF_THE_POLICY
    )
    sparse_scaling: bool = setting(
        True,
        "Scale a number that is usually exactly 0 by the size of its other values.",
        only=Condition("normalize_observations is on", lambda own: own.normalize_observations),
        tags=Tag.INHERITED,
        formerly=False,
    )
    normalize_rewards: bool = setting(
        True, "Divide rewards by the running size of the discounted return."
    )
    clip_rewards: bool = setting(
        False, "Limit rewards to ±1 for learning. Reports show true rewards. On for Atari."
    )
    reward_scale: float = setting(
        1.0,
        "Multiply rewards by this for learning. Reports show true rewards.",
        NOT_NEGATIVE,
        Condition("normalize_rewards is off", lambda settings: not settings.normalize_rewards),
    )
    frame_stack: int = setting(
        1,
        "Show the policy this many of the latest observations. 4 for Atari.",
        up_to(1_000, POSITIVE),
        tags=_OF_THE_POLICY,
    )
    memory: Literal["gru", "lstm"] | None = setting(
        None,
        "Give the policy a recurrent cell, for tasks where it must recall earlier steps.",
        tags=_OF_THE_POLICY,
        formerly=None,
    )
    memory_size: int = setting(
        64,
        "Numbers in each agent's memory. An LSTM has half as many units.",
        up_to(4_096, POSITIVE),
        _REMEMBERING,
        tags=_OF_THE_POLICY,
        formerly=64,
    )
    sequence_length: int = setting(
        32,
        "Steps in a row that the memory learns from. It can recall for longer than that.",
        up_to(10_000, POSITIVE),
        _REMEMBERING,
        formerly=32,
    )
    image_detection: Literal["auto", "shape"] = setting(
        "auto",
        "How to tell an image from a table of numbers. auto goes by dtype, bounds and size. "
        "shape takes every array with two sides of 5 or more for an image.",
        tags=_OF_THE_POLICY,
        formerly="shape",
    )
    image_layout: Literal["auto", "channels_first", "channels_last", "flat"] = setting(
        "auto",
        "How to read observations of several axes. flat treats none of them as an image.",
        tags=_OF_THE_POLICY,
    )
    image_encoder: Literal["auto", "simple", "nature_cnn", "match3"] = setting(
        "auto",
        "The convolutions that read images. auto picks by size; the others are ML-Agents'.",
        tags=_OF_THE_POLICY,
        needs="images",
    )
    goal_conditioning: bool = setting(
        True,
        "Let a Unity game's goal signals shift the weights of the last hidden layer.",
        tags=_OF_THE_POLICY,
    )
    noise_color: float = setting(
        0.0,
        "Exploration noise has a 1/f^color spectrum: 0 is white, 1 pink, 2 red.",
        Range("from 0 to 2", lambda value: 0 <= value <= 2),
    )

    bonus: Literal["rnd", "curiosity"] | None = setting(
        None, "Reward the agent for what is new to it, in a task that seldom pays.", formerly=None
    )
    bonus_weight: float = setting(
        1.0,
        "The size of that bonus at first. It fades out over the run.",
        NOT_NEGATIVE,
        Condition("bonus is on", lambda own: own.bonus is not None),
        formerly=1.0,
    )
    cloning_weight: float = setting(
        1.0,
        "Weight of the loss for acting unlike the demonstrations, at first.",
        NOT_NEGATIVE,
        needs="demonstrations",
        formerly=1.0,
    )
    cloning_share: float = setting(
        0.5,
        "The share of the run over which that loss fades out.",
        POSITIVE_FRACTION,
        needs="demonstrations",
        formerly=0.5,
    )
    gail_weight: float = setting(
        0.0,
        "Weight of GAIL's reward, for steps that pass for the demonstrations.",
        NOT_NEGATIVE,
        needs="demonstrations",
        formerly=0.0,
    )
    task_weight: float = setting(
        1.0,
        "Weight of the environment's own reward beside those. Reports show true rewards.",
        NOT_NEGATIVE,
        Condition("bonus or gail_weight is on", lambda own: own.learns_rewards),
        formerly=1.0,
    )
    critic_warmup: float | None = setting(
        None,
        "The share of the run in which only the critic learns. 0.1 after imitation.",
        Range("above 0 and at most 0.5", lambda value: 0 < value <= 0.5),
        formerly=None,
    )

    @property
    def learns_rewards(self) -> bool:
        return self.bonus is not None or self.gail_weight > 0

    @property
    def rows_per_step(self) -> int:
        """How many transitions it learns from for each step of the environment."""
        return 1

    @property
    def rollout_size(self) -> int:
        return self.num_envs * self.rollout_steps

    @property
    def batch_rows(self) -> int:
        """The number of transitions in each gradient step."""
        return getattr(self, "batch_size", self.rollout_size)

    @property
    def gradient_steps(self) -> float:
        """The number of gradient steps in each update."""
        return 1

    @property
    def bounds_returns(self) -> bool:
        """Whether the critic can predict only returns within a fixed range."""
        return False

    def reconciled(self, chosen: Collection[str], warn: Warn) -> Self:
        """Raise if settings conflict. A default is adjusted to suit the settings in `chosen`."""
        if self.memory == "lstm" and self.memory_size % 2:
            raise CanterError(
                f"memory_size is {self.memory_size}, and an LSTM needs an even number, since each "
                f"of its units keeps two. Give {self.memory_size + 1}."
            )
        return self

    def for_at_most(self, steps: float) -> Self:
        """Settings that learn the same in a run of at most `steps`, but may need less memory."""
        return self

    def _in_sequences(self, batch_size: int, chosen: Collection[str], warn: Warn) -> dict[str, Any]:
        """The settings that make a batch of about this size a whole number of sequences."""
        length = self.sequence_length
        if not self.memory:
            return {"batch_size": batch_size}
        if length > batch_size and "sequence_length" in chosen:
            limit = "batch_size" if "batch_size" in chosen else "rollout_steps"
            raise CanterError(
                f"sequence_length is {length:,}, but a batch has only {batch_size:,} steps. Lower "
                f"sequence_length, or raise {limit}."
            )
        if length > batch_size:
            warn(f"sequence_length is now {batch_size:,}, since a batch has only that many steps.")
        length = min(length, batch_size)
        whole = batch_size - batch_size % length
        if whole != batch_size and "batch_size" in chosen:
            warn(f"batch_size is now {whole:,}, a whole number of sequences of {length:,} steps.")
        return {"batch_size": whole, "sequence_length": length}

    def _refuse_own_critic(self, reason: str) -> None:
        """Raise if a setting describes a critic that is apart from the actor."""
        for name in ("critic_hidden", "critic_observations"):
            if getattr(self, name) != getattr(AlgorithmSettings, name):
                raise CanterError(f"{name} needs a critic with layers of its own, and {reason}")

    @property
    def _rollout_in_words(self) -> str:
        return f"{self.rollout_size:,} steps (num_envs × rollout_steps)"


@dataclass(frozen=True)
class OnPolicySettings(AlgorithmSettings):
    """What PPO and A2C share."""

    gae_lambda: float = setting(0.92, "λ of generalised advantage estimation.", FRACTION)
    time_horizon: int | None = setting(
        None, "Bootstrap advantages after at most this many steps of an episode.", _PERIOD
    )
    entropy_weight: float = setting(0.0, "Weight of the entropy bonus.", NOT_NEGATIVE)
    entropy_schedule: Schedule = setting(
        "constant", "linear and cosine go to final_entropy_weight."
    )
    final_entropy_weight: float = setting(
        0.0, "entropy_weight at the end of the run.", NOT_NEGATIVE, _ENTROPY_FALLS
    )
    average_entropy: bool = setting(
        False,
        "Take the mean of the continuous dimensions' entropies, in place of their sum.",
        needs="continuous actions",
    )
    value_weight: float = setting(0.5, "Weight of the value loss.", NOT_NEGATIVE)
    normalize_advantages: bool = setting(True, "Standardise the advantages of each rollout.")
    shared_trunk: bool = setting(
        False, "Give the actor and the critic the same hidden layers.", tags=Tag.INHERITED
    )
    initial_std: float = setting(
        0.6,
        "Standard deviation of continuous samples at first.",
        POSITIVE,
        needs="continuous actions",
    )
    std_floor: bool = setting(
        True,
        "Keep the deviation above a floor, which falls from initial_std to 0 over the run.",
        only=Condition("state_dependent_std is off", lambda own: not own.state_dependent_std),
        needs="continuous actions",
        formerly=False,
    )
    action_scale: float = setting(
        1.0,
        "Multiply continuous samples by this. After that, the bounds are at ±1.",
        POSITIVE,
        tags=_OF_THE_POLICY,
        needs="continuous actions",
    )
    state_dependent_std: bool = setting(
        False,
        "Have the network give the standard deviation, in place of a free parameter.",
        tags=Tag.INHERITED,
        needs="continuous actions",
    )

    def reconciled(self, chosen: Collection[str], warn: Warn) -> Self:
        if self.shared_trunk:
            self._refuse_own_critic("shared_trunk gives it the actor's. Add --no-shared-trunk.")
        is_cut_short = self.memory and self.sequence_length > self.rollout_steps
        if is_cut_short and ("sequence_length" in chosen or "rollout_steps" in chosen):
            warn(
                f"sequence_length is {self.sequence_length:,}, but no sequence can be longer than "
                f"rollout_steps, which is {self.rollout_steps:,}. Raise rollout_steps."
            )
        return super().reconciled(chosen, warn)


@dataclass(frozen=True)
class PPOSettings(OnPolicySettings):
    """Proximal policy optimisation."""

    hidden: tuple[int, ...] = (128, 128)

    batch_size: int = setting(128, "Transitions in each gradient step.", POSITIVE)
    epochs: int = setting(10, "Passes over each rollout.", _EPOCHS)
    critic_epochs: int | None = setting(
        None, "The critic's passes over each rollout. By default, epochs.", _EPOCHS
    )
    objective: Literal["clip", "penalty"] = setting(
        "clip", "The clipped ratio, or the adaptive KL penalty."
    )
    clip_range: float = setting(0.2, "ε of the clipped objective.", POSITIVE, _CLIPPING)
    clip_schedule: Schedule = setting(
        "constant", "linear and cosine go to final_clip_range.", None, _CLIPPING
    )
    final_clip_range: float = setting(0.0, "ε at the end of the run.", NOT_NEGATIVE, _CLIP_FALLS)
    clip_separately: bool = setting(
        False, "Clip a ratio for each dimension or choice, not their product.", None, _CLIPPING
    )
    clip_value: bool = setting(
        False, "Keep the value within ε of its estimate before the update.", None, _CLIPPING
    )
    kl_target: float = setting(
        0.01, "The KL divergence that the penalty aims at for each update.", POSITIVE, _PENALIZING
    )
    kl_coefficient: float = setting(
        1.0,
        "β of the KL penalty at first.",
        Range("from 0.0001 to 10000", lambda value: 1e-4 <= value <= 1e4),
        _PENALIZING,
    )
    kl_limit: float | None = setting(
        0.025,
        "Lower the actor's learning rate while updates exceed this KL divergence; none for off.",
        POSITIVE,
        _CLIPPING,
        formerly=None,
    )
    stop_kl: float | None = setting(
        None, "End the actor's update early once its KL divergence passes this.", POSITIVE
    )

    @property
    def minibatches(self) -> int:
        """The number of minibatches in each epoch. A random remainder of rows is left out."""
        return self.rollout_size // self.batch_size

    @property
    def most_epochs(self) -> int:
        """The larger of the actor's and the critic's numbers of epochs."""
        return max(self.epochs, self.critic_epochs or 0)

    @property
    def gradient_steps(self) -> float:
        return self.most_epochs * self.minibatches

    def reconciled(self, chosen: Collection[str], warn: Warn) -> Self:
        size, batch_size = self.rollout_size, self.batch_size
        if "batch_size" not in chosen:
            # The nearest batch size that leaves out less than one row for each minibatch.
            batch_size = size // max(1, round(size / batch_size))
        elif batch_size > size:
            raise CanterError(
                f"batch_size is {batch_size:,}, but a rollout has only {self._rollout_in_words}. "
                "Lower batch_size, or raise num_envs or rollout_steps."
            )
        elif remainder := size % batch_size:
            warn(
                f"batch_size {batch_size} does not divide a rollout of {self._rollout_in_words}, "
                f"so each epoch leaves out {remainder} of them at random."
            )
        if self.shared_trunk and self.critic_epochs not in (None, self.epochs):
            raise CanterError(
                "critic_epochs cannot differ from epochs with shared_trunk, where training the "
                "critic moves the actor. Leave out critic_epochs or shared_trunk."
            )
        fitted = self._in_sequences(batch_size, chosen, warn)
        return replace(super().reconciled(chosen, warn), **fitted)


@dataclass(frozen=True)
class POCASettings(PPOSettings):
    """PPO with posthumous credit assignment, for agents that work in groups."""

    learns_in_groups = True

    def reconciled(self, chosen: Collection[str], warn: Warn) -> Self:
        if self.shared_trunk:
            raise CanterError(
                "poca's critic reads the whole group, so it cannot share the actor's layers. Leave "
                "out shared_trunk."
            )
        return super().reconciled(chosen, warn)


@dataclass(frozen=True)
class A2CSettings(OnPolicySettings):
    """Advantage actor-critic."""

    rollout_steps: int = 8
    critic_learning_rate: float | None = 4e-3
    normalize_advantages: bool = False


@dataclass(frozen=True)
class OffPolicySettings(AlgorithmSettings):
    """What the algorithms with a replay buffer share."""

    learns_from_replay = True

    num_envs: int = 1
    rollout_steps: int = 50
    learning_rate_schedule: Schedule = "constant"
    max_gradient_norm: float | None = None
    hidden: tuple[int, ...] = (128, 128)
    activation: Literal["tanh", "relu", "swish"] = "relu"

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
        False, "Normalise each hidden layer of the actor and the critics.", tags=_OF_THE_POLICY
    )
    tau: float = setting(0.005, "How far target networks move in each update.", POSITIVE_FRACTION)
    prioritized_replay: bool = setting(
        False, "Replay a transition more often if its value was badly predicted.", formerly=False
    )
    priority_exponent: float = setting(
        0.6,
        "A priority is the error to this power. 0 is uniform.",
        FRACTION,
        _PRIORITIZING,
        formerly=0.6,
    )
    importance_exponent: float = setting(
        0.4,
        "How fully weights undo the bias of priorities at first. It rises to 1 over the run.",
        FRACTION,
        _PRIORITIZING,
        formerly=0.4,
    )

    her: bool = setting(
        False, "Also replay each step as if its goal had been one that was reached.", formerly=False
    )

    @property
    def rows_per_step(self) -> int:
        return 1 + HINDSIGHT_GOALS * self.her

    @property
    def gradient_steps(self) -> float:
        return self.rollout_size * self.updates_per_step

    def reconciled(self, chosen: Collection[str], warn: Warn) -> Self:
        if self.n_step > 1 and (self.her or self.learns_rewards):
            raise CanterError(
                f"n_step is {self.n_step}, but her, bonus and gail_weight work out the reward of one "
                "step at a time. Leave out n_step."
            )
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

    policy_delay: int = setting(2, "Critic updates for each actor and target update.", _PERIOD)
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
        formerly=None,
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
        if is_asked_for and self.critic_hidden is not None:
            raise CanterError(
                "critic_width and critic_hidden each describe another kind of critic. Keep one."
            )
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

    initial_epsilon: float = setting(
        1.0, "ε, the chance of a random choice, at first.", FRACTION, formerly=1.0
    )
    final_epsilon: float = setting(0.03, "ε once it has stopped falling.", FRACTION, formerly=0.03)
    epsilon_steps: int = setting(
        20_000, "Steps over which ε falls, after the warm-up.", _PERIOD, formerly=20_000
    )

    def reconciled(self, chosen: Collection[str], warn: Warn) -> Self:
        if self.critic_learning_rate is not None:
            raise CanterError(
                "dqn has one network, and no use for critic_learning_rate. Give learning_rate."
            )
        if self.critic_warmup is not None:
            raise CanterError("dqn has one network, and no use for critic_warmup. Leave it out.")
        self._refuse_own_critic("dqn has one network. Leave it out, or use sac or ppo.")
        return super().reconciled(chosen, warn)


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
