"""The settings that all algorithms share, and the rules among them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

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
Auto = Literal["auto"]
Activation = Literal[
    "tanh", "relu", "swish", "leaky_relu", "elu", "selu", "gelu", "sigmoid", "softplus", "mish"
]

USUAL_GAMMA = 0.99  # What auto takes, unless the rewards speak against it.
MOST_LAYERS = 100
PERIOD = up_to(1_000_000_000, POSITIVE)  # Compiled code counts in 32 bits.
OF_THE_POLICY = Tag.SHAPES_POLICY | Tag.INHERITED

_REMEMBERING = Condition("memory is on", lambda settings: settings.memory is not None)


@dataclass(frozen=True)
class AlgorithmSettings:
    """What all algorithms share."""

    learns_from_replay: ClassVar[bool] = False
    learns_in_groups: ClassVar[bool] = False
    compiles_games: ClassVar[bool] = False  # Whether it is for self-play on games in JAX alone.

    num_envs: int = setting(8, "Copies of the environment that run side by side.", POSITIVE)
    rollout_steps: int = setting(128, "Steps that each copy takes between updates.", POSITIVE)
    overlap: bool = setting(
        False,
        "Have workers collect during each update, with the policy from before the update.",
        tags=Tag.RESUMABLE,
        needs="workers",
    )
    gamma: float | Auto = setting(
        "auto", "The discount. auto chooses it during the run, by when the rewards come.", FRACTION
    )
    learning_rate: float = setting(1e-3, "The step size of the optimiser.", POSITIVE)
    critic_learning_rate: float | None = setting(
        None, "The critic's step size. With none, it is learning_rate.", POSITIVE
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
        tags=OF_THE_POLICY,
    )
    critic_hidden: tuple[int, ...] | None = setting(
        None,
        "Widths of the critic's hidden layers. By default, hidden.",
        POSITIVE,
        tags=Tag.INHERITED,
    )
    critic_observations: tuple[str, ...] = setting(
        (),
        "Keys of a Dict observation that only the critic sees. The trained policy needs none.",
        tags=OF_THE_POLICY,
        metavar="KEY",
    )
    activation: Activation = setting(
        "tanh", "The hidden layers' activation. The first three are quickest.", tags=OF_THE_POLICY
    )
    normalize_observations: bool = setting(
        True, "Standardise observations by their running mean and deviation.", tags=OF_THE_POLICY
    )
    sparse_scaling: bool = setting(
        True,
        "Scale a number that is usually exactly 0 by the size of its other values.",
        only=Condition("normalize_observations is on", lambda own: own.normalize_observations),
        tags=Tag.INHERITED,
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
        tags=OF_THE_POLICY,
    )
    memory: Literal["gru", "lstm"] | None = setting(
        None,
        "Give the policy a recurrent cell, for tasks where it must recall earlier steps.",
        tags=OF_THE_POLICY,
    )
    memory_size: int = setting(
        64,
        "Numbers in each agent's memory. An LSTM has half as many units.",
        up_to(4_096, POSITIVE),
        _REMEMBERING,
        tags=OF_THE_POLICY,
    )
    sequence_length: int = setting(
        32,
        "Steps in a row that the memory learns from. It can recall for longer than that.",
        up_to(10_000, POSITIVE),
        _REMEMBERING,
    )
    image_layout: Literal["auto", "channels_first", "channels_last", "flat"] = setting(
        "auto",
        "How to read observations of several axes. flat treats none of them as an image.",
        tags=OF_THE_POLICY,
    )
    image_encoder: Literal["auto", "small", "simple", "nature_cnn", "match3"] = setting(
        "auto",
        "The convolutions that read images. auto picks by size, and small has only one. The "
        "others are ML-Agents'.",
        tags=OF_THE_POLICY,
        needs="images",
    )
    entities: tuple[str, ...] | None = setting(
        None,
        "Keys of tables whose rows are a set, in no order. With no key, the whole observation. "
        "KEY+KEY joins arrays into one set.",
        tags=OF_THE_POLICY,
        metavar="KEY",
    )
    presence: tuple[str | int, ...] = setting(
        (),
        "For each of those sets, the column or the key that is 0 in a row of padding. By default, "
        "padding is rows of zeros. none says that there is no padding.",
        tags=OF_THE_POLICY,
        metavar="COLUMN|KEY",
    )
    pointer: str = setting(
        "auto",
        "The set whose rows a Discrete action picks from, or none. auto tells from the sizes, "
        "and from random play.",
        tags=OF_THE_POLICY,
        metavar="[ACTION=]SET",
        needs="sets",
    )
    max_entities: int = setting(
        64,
        "The most entities in a Sequence, or nodes in a Graph, during training.",
        up_to(1_024, POSITIVE),
        tags=Tag.INHERITED | Tag.RESUMABLE,
        needs="a Sequence or a Graph",
    )
    goal_conditioning: bool = setting(
        True,
        "Let a Unity game's goal signals shift the weights of the last hidden layer.",
        tags=OF_THE_POLICY | Tag.ML_AGENTS,
    )
    noise_color: float = setting(
        0.0,
        "Exploration noise has a 1/f^color spectrum: 0 is white, 1 pink, 2 red.",
        Range("from 0 to 2", lambda value: 0 <= value <= 2),
    )

    cost_limit: float | None = setting(
        None,
        'Keep the mean cost of an episode at or under this. A step\'s cost is info["cost"].',
        Range("a number", lambda _: True, often_thousands=True),
        tags=Tag.INHERITED | Tag.DEFINES_SCORE,
    )
    smoothness: float | None = setting(
        None,
        "Keep the mean change of continuous actions, from one step to the next, at or under this "
        "share of their range.",
        POSITIVE_FRACTION,
        tags=Tag.INHERITED | Tag.DEFINES_SCORE,
    )
    action_repeat: int = setting(
        1,
        "Hold each action for this many steps of the environment, which count as one.",
        up_to(1_000, POSITIVE),
        tags=OF_THE_POLICY,
    )

    bonus: Literal["rnd", "curiosity"] | None = setting(
        None, "Reward the agent for what is new to it, in a task that seldom pays."
    )
    bonus_weight: float = setting(
        1.0,
        "The size of that bonus at first. It fades out over the run.",
        NOT_NEGATIVE,
        Condition("bonus is on", lambda own: own.bonus is not None),
    )
    cloning_weight: float = setting(
        1.0,
        "Weight of the loss for acting unlike the demonstrations, at first.",
        NOT_NEGATIVE,
        needs="demonstrations",
    )
    cloning_share: float = setting(
        0.5,
        "The share of the run over which that loss fades out.",
        POSITIVE_FRACTION,
        needs="demonstrations",
    )
    gail_weight: float = setting(
        0.0,
        "Weight of GAIL's reward, for steps that pass for the demonstrations.",
        NOT_NEGATIVE,
        needs="demonstrations",
    )
    task_weight: float = setting(
        1.0,
        "Weight of the environment's own reward beside those. Reports show true rewards.",
        NOT_NEGATIVE,
        Condition("bonus or gail_weight is on", lambda own: own.learns_rewards),
    )
    critic_warmup: float | None = setting(
        None,
        "The share of the run in which only the critic learns. 0.1 after imitation.",
        Range("above 0 and at most 0.5", lambda value: 0 < value <= 0.5),
    )

    @property
    def discount(self) -> float:
        """`gamma` as a number. In an update, it is the value that auto has chosen."""
        return USUAL_GAMMA if isinstance(self.gamma, str) else self.gamma

    @property
    def learns_rewards(self) -> bool:
        return self.bonus is not None or self.gail_weight > 0

    @property
    def has_limits(self) -> bool:
        return self.cost_limit is not None or self.smoothness is not None

    @property
    def replays_demonstrations(self) -> bool:
        """They have no costs, and would teach that their steps are free."""
        return self.learns_from_replay and self.cost_limit is None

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

    @property
    def _rollout_in_words(self) -> str:
        return f"{self.rollout_size:,} steps (num_envs × rollout_steps)"
