"""The settings as typed keywords, for editors and type checkers.

docs/update_settings.py writes this file from the settings' declarations.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from canter.config.common import Activation

Count = int | float  # Such as 500_000 or 1e6.


class _Shared(TypedDict, total=False):
    init_from: str | PathLike[str] | None
    demonstrations: str | PathLike[str] | None
    seed: int
    steps: Count | None
    ignore_observations: Sequence[str]
    device: Literal["auto", "cpu", "gpu"]
    threads: int | None
    kernels: bool
    instruction_set: Literal["auto", "neon", "avx2", "avx512", "avx512_bf16", "amx"]
    precision: Literal["auto", "float32", "bfloat16"]
    num_envs: int
    rollout_steps: Count
    gamma: float | Literal["auto"]
    learning_rate: float
    critic_learning_rate: float | None
    learning_rate_schedule: Literal["constant", "linear", "cosine"]
    optimizer: Literal["adam", "rmsprop"]
    max_gradient_norm: float | None
    hidden: Sequence[int]
    critic_hidden: Sequence[int] | None
    critic_observations: Sequence[str]
    activation: Activation
    normalize_observations: bool
    sparse_scaling: bool
    normalize_rewards: bool
    clip_rewards: bool
    reward_scale: float
    frame_stack: int
    memory: Literal["gru", "lstm"] | None
    memory_size: int
    sequence_length: int
    image_layout: Literal["auto", "channels_first", "channels_last", "flat"]
    image_encoder: Literal["auto", "small", "simple", "nature_cnn", "match3"]
    entities: Sequence[str] | bool | None
    presence: Sequence[str | int]
    pointer: str
    max_entities: int
    goal_conditioning: bool
    noise_color: float
    cost_limit: float | None
    smoothness: float | None
    bonus: Literal["rnd", "curiosity"] | None
    bonus_weight: float
    cloning_weight: float
    cloning_share: float
    gail_weight: float
    task_weight: float
    critic_warmup: float | None
    gae_lambda: float
    long_gae_lambda: float
    time_horizon: int | None
    entropy_weight: float
    entropy_schedule: Literal["constant", "linear", "cosine"]
    final_entropy_weight: float
    average_entropy: bool
    restart_dead_ends: bool
    value_weight: float
    normalize_advantages: bool
    shared_trunk: bool
    initial_std: float
    std_floor: bool
    action_scale: float
    state_dependent_std: bool
    batch_size: int
    epochs: int
    critic_epochs: int | None
    objective: Literal["clip", "penalty"]
    clip_range: float
    clip_schedule: Literal["constant", "linear", "cosine"]
    final_clip_range: float
    clip_separately: bool
    clip_value: bool
    kl_target: float
    kl_coefficient: float
    kl_limit: float | None
    stop_kl: float | None
    buffer_size: Count
    warmup_steps: Count
    updates_per_step: float
    n_step: int
    layer_norm: bool
    tau: float
    prioritized_replay: bool
    priority_exponent: float
    importance_exponent: float
    policy_delay: int
    exploration_noise: float
    target_noise: float
    target_noise_clip: float
    critic_width: int | None
    input_penalty: float | None
    initial_temperature: float
    continuous_entropy_target: float
    discrete_entropy_target: float
    initial_epsilon: float
    final_epsilon: float
    epsilon_steps: Count
    kl_weight: float


class AgentSettings(_Shared, total=False):
    algo: Literal["ppo", "a2c", "td3", "sac", "dqn", "poca", "klent", "iql"]


class SweepSettings(_Shared, total=False):
    out: str | PathLike[str] | None
    force: bool
    preset: bool
    episodes: Count | None
    target_return: float | None
    env_option: Mapping[str, Any]
    max_episode_steps: Count | None
    hook: Callable[..., Any] | str | None
    self_play: bool
    opponent: Any
    teams: Mapping[str, Sequence[str]] | Sequence[Sequence[str]]
    separate_policies: bool | None
    pool_size: int
    pool_every: Count | None
    latest_share: float
    averaging: float
    env_backend: Literal["auto", "compiled", "gymnasium", "envpool"]
    workers: int | None
    ray: str | None
    env_timeout: float | None
    eval_env: Any
    eval_env_option: Mapping[str, Any]
    eval_every: Count | None
    eval_episodes: int | None
    eval_budget: float | None
    final_episodes: int
    random_play: bool | None
    baseline: Any
    log_every: Count | None
    checkpoint_every: Count | None
    keep_policies: int
    tracker: Literal["wandb", "mlflow"] | None
    quiet: bool
    expectile: float
    inverse_temperature: float
    overlap: bool
    her: bool
    action_repeat: int


class TrainSettings(SweepSettings, total=False):
    algo: Literal["ppo", "a2c", "td3", "sac", "dqn", "poca", "klent", "iql"]


class ResumeSettings(TypedDict, total=False):
    hook: Callable[..., Any] | str | None
    opponent: Any
    workers: int | None
    ray: str | None
    env_timeout: float | None
    eval_env: Any
    random_play: bool | None
    baseline: Any
    checkpoint_every: Count | None
    keep_policies: int
    tracker: Literal["wandb", "mlflow"] | None
    device: Literal["auto", "cpu", "gpu"]
    threads: int | None
    kernels: bool
    instruction_set: Literal["auto", "neon", "avx2", "avx512", "avx512_bf16", "amx"]
    precision: Literal["auto", "float32", "bfloat16"]
    quiet: bool
    overlap: bool
    max_entities: int
