"""Every setting. The flags, the Python keywords and the keys of a config file all come from here.

A default of None is worked out from the other settings, or means "off", as the help says.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

from canter.config.declaration import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    POSITIVE_FRACTION,
    Condition,
    Range,
    setting,
    up_to,
)

Schedule = Literal["constant", "linear"]

MOST_EPISODES, MOST_LAYERS = 100_000, 100
EPISODE_COUNT = up_to(MOST_EPISODES, POSITIVE)
_EPOCHS = up_to(1_000, POSITIVE)
_PERIOD = up_to(1_000_000_000, POSITIVE)  # Compiled code counts in 32 bits.

_EVALUATING = Condition("eval_every is not 0", lambda run: run.eval_every != 0)
_CLIPPING = Condition("objective is clip", lambda ppo: ppo.objective == "clip")
_PENALIZING = Condition("objective is penalty", lambda ppo: ppo.objective == "penalty")
_ENTROPY_FALLS = Condition(
    "entropy_schedule is linear", lambda own: own.entropy_schedule == "linear"
)
_CLIP_FALLS = Condition(
    "objective is clip and clip_schedule is linear",
    lambda ppo: ppo.objective == "clip" and ppo.clip_schedule == "linear",
)


@dataclass(frozen=True)
class RunSettings:
    """What to train on, for how long, and where."""

    env: str | None = setting(
        None, "A Gymnasium id, module:Id, my_env.py:make or package.module:make."
    )
    algo: Literal["ppo", "a2c", "td3", "sac"] = setting("ppo", "The algorithm.")
    out: str | None = setting(None, "The run folder. By default, a new one under runs/.")
    force: bool = setting(False, "Replace the run that is already in that folder.")
    init_from: str | None = setting(None, "Start from the best policy of this earlier run.")
    preset: bool = setting(True, "Start from the tuned settings for this environment id, if any.")
    seed: int = setting(0, "Seeds the weights, the exploration and the environments.", NOT_NEGATIVE)
    steps: int | None = setting(
        200_000,
        "Stop after this many steps, rounded up to whole rollouts. "
        "There is no limit if you give episodes alone.",
        POSITIVE,
    )
    episodes: int | None = setting(None, "Stop after this many training episodes.", POSITIVE)
    target_return: float | None = setting(
        None,
        "Stop at the first evaluation that reaches this mean return. With eval_every 0, "
        "when the last 100 training episodes do.",
        Range("a number", lambda _: True, often_thousands=True),
    )
    env_option: dict[str, Any] = setting({}, "A keyword argument for the environment. Repeatable.")
    max_episode_steps: int | None = setting(
        None, "Truncate episodes at this length, in place of the environment's limit.", POSITIVE
    )
    env_backend: Literal["auto", "compiled", "gymnasium", "envpool"] = setting(
        "auto", "Train on the environment's JAX twin, on the environment itself, or on EnvPool's."
    )
    workers: int | None = setting(
        None,
        "Processes that step the environments; 0 steps them in this one. By default, one for each "
        "core on Box2D, MuJoCo and Atari, and otherwise 0.",
        up_to(4_096, NOT_NEGATIVE),
    )
    ray: str | None = setting(
        None, "The address of a Ray cluster to put the workers on, or local to start one."
    )
    env_timeout: float | None = setting(
        300.0,
        "Give up on an environment whose step takes this many seconds; none for off.",
        replace(POSITIVE, often_thousands=True),
    )
    eval_every: int | None = setting(
        None,
        "Steps between evaluations, 0 for off. By default, a twentieth of the run.",
        NOT_NEGATIVE,
    )
    eval_episodes: int | None = setting(
        None,
        "Episodes in each evaluation. By default 10, or 50 on a compiled environment.",
        EPISODE_COUNT,
        _EVALUATING,
    )
    eval_budget: float | None = setting(
        None,
        "Skip evaluations that would take more than this many steps for each training step. "
        "By default 0.1 (0.5 off-policy), or no limit if you give eval_every.",
        POSITIVE,
        _EVALUATING,
    )
    final_episodes: int = setting(20, "Fresh episodes that give the final score.", EPISODE_COUNT)
    log_every: int | None = setting(
        None, "Steps between rows of metrics.csv. By default, about 100 rows a run.", POSITIVE
    )
    checkpoint_every: int | None = setting(
        None, "Steps between checkpoints. By default, every three minutes.", POSITIVE
    )
    device: Literal["auto", "cpu", "gpu"] = setting(
        "auto", "Where to learn. auto takes a GPU, if JAX has one, for large updates."
    )
    threads: int | None = setting(
        None,
        "CPU threads for learning. By default 1, or up to 8 for large updates.",
        up_to(1_024, POSITIVE),
    )
    quiet: bool = setting(False, "Show only warnings, without progress.")


@dataclass(frozen=True)
class AlgorithmSettings:
    """What all algorithms share."""

    num_envs: int = setting(8, "Copies of the environment that run side by side.", POSITIVE)
    rollout_steps: int = setting(128, "Steps that each copy takes between updates.", POSITIVE)
    overlap: bool = setting(
        False,
        "Have workers collect during each update, with the policy from before it.",
    )
    gamma: float = setting(0.99, "The discount.", FRACTION)
    learning_rate: float = setting(1e-3, "The step size of the optimiser.", POSITIVE)
    critic_learning_rate: float | None = setting(
        None, "The critic's step size. By default, learning_rate.", POSITIVE
    )
    learning_rate_schedule: Schedule = setting(
        "linear", "linear takes both step sizes to 0 over the run."
    )
    optimizer: Literal["adam", "rmsprop"] = setting("adam", "The optimiser.")
    max_gradient_norm: float | None = setting(
        0.5, "Scale gradients down to this global norm; none for off.", POSITIVE
    )
    hidden: tuple[int, ...] = setting(
        (64, 64), f"Widths of the hidden layers, of which there may be {MOST_LAYERS}.", POSITIVE
    )
    activation: Literal["tanh", "relu", "swish"] = setting("tanh", "The hidden layers' activation.")
    normalize_observations: bool = setting(
        True, "Standardise observations by their running mean and deviation."
    )
    normalize_rewards: bool = setting(
        True, "Divide rewards by the running size of the discounted return."
    )
    clip_rewards: bool = setting(
        False, "Limit rewards to ±1 for learning. Reports keep the true ones. On for Atari."
    )
    reward_scale: float = setting(
        1.0,
        "Multiply rewards by this for learning. Reports keep the true ones.",
        NOT_NEGATIVE,
        Condition("normalize_rewards is off", lambda own: not own.normalize_rewards),
    )
    frame_stack: int = setting(
        1,
        "Show the policy this many of the latest observations. 4 for Atari.",
        up_to(1_000, POSITIVE),
    )
    image_detection: Literal["auto", "shape"] = setting(
        "auto",
        "How to tell an image from a table of numbers. auto goes by dtype, bounds and size. "
        "shape takes every array with two sides of 5 or more for an image.",
    )
    image_layout: Literal["auto", "channels_first", "channels_last", "flat"] = setting(
        "auto", "How to read observations of several axes. flat treats none of them as an image."
    )
    image_encoder: Literal["auto", "simple", "nature_cnn", "match3"] = setting(
        "auto", "Convolutions that suit the image's size, or those of an ML-Agents encoder."
    )
    goal_conditioning: bool = setting(
        True, "Let a Unity game's goal signals shift the weights of the last hidden layer."
    )
    noise_color: float = setting(
        0.0,
        "Exploration noise has a 1/f^color spectrum: 0 is white, 1 pink, 2 red.",
        Range("from 0 to 2", lambda value: 0 <= value <= 2),
    )

    @property
    def rollout_size(self) -> int:
        return self.num_envs * self.rollout_steps


@dataclass(frozen=True)
class OnPolicySettings(AlgorithmSettings):
    """What PPO and A2C share."""

    gae_lambda: float = setting(0.95, "λ of generalised advantage estimation.", FRACTION)
    time_horizon: int | None = setting(
        None, "Bootstrap advantages after at most this many steps of an episode.", _PERIOD
    )
    entropy_weight: float = setting(0.0, "Weight of the entropy bonus.", NOT_NEGATIVE)
    entropy_schedule: Schedule = setting("constant", "linear goes to final_entropy_weight.")
    final_entropy_weight: float = setting(
        0.0, "entropy_weight at the end of the run.", NOT_NEGATIVE, _ENTROPY_FALLS
    )
    average_entropy: bool = setting(
        False, "Take the mean of the continuous dimensions' entropies, in place of their sum."
    )
    value_weight: float = setting(0.5, "Weight of the value loss.", NOT_NEGATIVE)
    normalize_advantages: bool = setting(True, "Standardise the advantages of each rollout.")
    shared_trunk: bool = setting(False, "Give the actor and the critic the same hidden layers.")
    initial_std: float = setting(
        0.6, "Standard deviation of continuous samples at first.", POSITIVE
    )
    action_scale: float = setting(
        1.0, "Multiply continuous samples by this. After that, the bounds are at ±1.", POSITIVE
    )
    state_dependent_std: bool = setting(
        False, "Have the network give the standard deviation, in place of a free parameter."
    )


@dataclass(frozen=True)
class PPOSettings(OnPolicySettings):
    """Proximal policy optimisation."""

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
        "constant", "linear goes to final_clip_range.", None, _CLIPPING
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
    stop_kl: float | None = setting(
        None, "End the actor's update early once its KL divergence passes this.", POSITIVE
    )


@dataclass(frozen=True)
class A2CSettings(OnPolicySettings):
    """Advantage actor-critic."""

    rollout_steps: int = 8
    learning_rate: float = 2e-3
    normalize_advantages: bool = False
    optimizer: Literal["adam", "rmsprop"] = "rmsprop"


@dataclass(frozen=True)
class OffPolicySettings(AlgorithmSettings):
    """What the algorithms with a replay buffer share."""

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
    layer_norm: bool = setting(False, "Normalise each hidden layer of the actor and the critics.")
    tau: float = setting(0.005, "How far target networks move in each update.", POSITIVE_FRACTION)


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

    initial_temperature: float = setting(0.02, "α, the weight of entropy, at first.", POSITIVE)
    continuous_entropy_target: float = setting(
        -1.0, "The entropy that α aims at, for each continuous dimension."
    )
    discrete_entropy_target: float = setting(
        0.3, "The entropy that α aims at for choices, as a share of the most possible.", FRACTION
    )


ALGORITHM_SETTINGS: dict[str, type[AlgorithmSettings]] = {
    "ppo": PPOSettings,
    "a2c": A2CSettings,
    "td3": TD3Settings,
    "sac": SACSettings,
}

# Those that shape a policy. An `Architecture` has them under the same names.
POLICY_SETTINGS = (
    "hidden",
    "activation",
    "normalize_observations",
    "frame_stack",
    "image_detection",
    "image_layout",
    "image_encoder",
    "goal_conditioning",
    "layer_norm",
    "action_scale",
)

# Those that a resumed run may change.
RESUME_SETTINGS = (
    "steps",
    "checkpoint_every",
    "env_timeout",
    "workers",
    "overlap",
    "ray",
    "threads",
    "device",
    "quiet",
)
