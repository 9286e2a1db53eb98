"""The schema of an ML-Agents trainer configuration, with the names and defaults that it has there.

Each class is one section of the YAML. The game's sections are in envs/unity/settings.py.
"""

from dataclasses import dataclass
from typing import Literal

from canter.config.declaration import FRACTION, NOT_NEGATIVE, POSITIVE, Range, setting, up_to

Schedule = Literal["constant", "linear"]  # Those that ML-Agents has.


@dataclass(frozen=True)
class CheckpointSettings:
    run_id: str = setting("ppo", "The name of the run's folder.", metavar="ID")
    results_dir: str = setting("results", "Where that folder is.")
    resume: bool = setting(False, "Carry on from the run's checkpoints.")
    force: bool = setting(False, "Replace the run that has this id.")
    initialize_from: str | None = setting(
        None, "Start from the policies of the run with this id.", metavar="ID"
    )
    inference: bool = setting(False, "Play the run's policies until Ctrl-C, and learn nothing.")


@dataclass(frozen=True)
class TrainerSettings:
    """The keys directly under a behaviour, without its nested sections."""

    trainer_type: Literal["ppo", "sac", "poca", "td3", "a2c", "dqn"] = setting(
        "ppo", "The algorithm."
    )
    max_steps: int = setting(500_000, "Decisions to learn from.", POSITIVE)
    time_horizon: int = setting(
        64, "Steps after which advantages bootstrap.", up_to(1_000_000_000, POSITIVE)
    )
    summary_freq: int = setting(50_000, "Steps between reports.", POSITIVE)
    checkpoint_interval: int = setting(500_000, "Steps between numbered models.", POSITIVE)
    keep_checkpoints: int = setting(5, "How many numbered models are kept; 0 or less for all.")
    even_checkpoints: bool = setting(False, "Spread the numbered models evenly over the run.")
    init_path: str | None = setting(None, "A behaviour's folder or checkpoint, to start from.")
    threaded: bool = setting(False, "Keep stepping the game during updates.")


@dataclass(frozen=True)
class NetworkSettings:
    normalize: bool = setting(False, "Standardise observations.")
    hidden_units: int = setting(128, "The width of each hidden layer.", POSITIVE)
    num_layers: int = setting(2, "Hidden layers.", Range("from 0 to 100", lambda x: 0 <= x <= 100))
    vis_encode_type: Literal["simple", "nature_cnn", "match3", "resnet", "fully_connected"] = (
        setting("simple", "The encoder of images.")
    )
    goal_conditioning_type: Literal["hyper", "none"] = setting("hyper", "How goals are read.")
    deterministic: bool = setting(False, "Take the likeliest action in inference and the model.")


@dataclass(frozen=True)
class MemorySettings:
    sequence_length: int = setting(64, "Steps in a row to learn from.", up_to(10_000, POSITIVE))
    memory_size: int = setting(128, "Numbers in each agent's memory.", up_to(4_096, POSITIVE))


@dataclass(frozen=True)
class SelfPlaySettings:
    save_steps: int = setting(20_000, "Steps between the policies that join the pool.", POSITIVE)
    team_change: int | None = setting(None, "Steps in a team's turn; 5 × save_steps.", POSITIVE)
    swap_steps: int = setting(2_000, "Opponents' steps between draws from the pool.", POSITIVE)
    window: int = setting(10, "The policies in the pool.", up_to(1_000, POSITIVE))
    play_against_latest_model_ratio: float = setting(0.5, "The chance of that draw.", FRACTION)
    initial_elo: float = setting(1200.0, "The first rating.")


@dataclass(frozen=True)
class RewardSettings:
    gamma: float = setting(0.99, "The discount.", FRACTION)
    strength: float = setting(1.0, "Multiplies rewards.", NOT_NEGATIVE)


@dataclass(frozen=True)
class CuriositySettings(RewardSettings):
    learning_rate: float = setting(3e-4, "The step size of the signal's own network.", NOT_NEGATIVE)
    encoding_size: int | None = setting(None, "An older name for its hidden_units.", POSITIVE)


@dataclass(frozen=True)
class RNDSettings(CuriositySettings):
    learning_rate: float = 1e-4


@dataclass(frozen=True)
class GAILSettings(CuriositySettings):
    demo_path: str | None = setting(None, "A .demo or .npz file, or a folder of them.")
    use_actions: bool = setting(False, "Show the discriminator the actions too.")
    use_vail: bool = setting(False, "Canter has no variational bottleneck.")


SIGNALS = {"curiosity": CuriositySettings, "rnd": RNDSettings, "gail": GAILSettings}


@dataclass(frozen=True)
class CloningSettings:
    demo_path: str | None = setting(None, "A .demo or .npz file, or a folder of them.")
    steps: int = setting(0, "Steps over which cloning fades out; 0 for never.", NOT_NEGATIVE)
    strength: float = setting(1.0, "The weight of the cloning loss.", NOT_NEGATIVE)
    samples_per_update: int = setting(0, "It has no effect in Canter.", NOT_NEGATIVE)
    num_epoch: int | None = setting(None, "It has no effect in Canter.", POSITIVE)
    batch_size: int | None = setting(None, "It has no effect in Canter.", POSITIVE)


@dataclass(frozen=True)
class Hyperparameters:
    buffer_size: int = setting(10_240, "Steps in each update, or in replay.", POSITIVE)
    learning_rate: float = setting(3e-4, "Adam's step size.", NOT_NEGATIVE)
    learning_rate_schedule: Schedule = setting("linear", "linear reaches 0 at max_steps.")


@dataclass(frozen=True)
class OnPolicyHyperparameters(Hyperparameters):
    beta: float = setting(0.005, "Weight of the entropy bonus.", NOT_NEGATIVE)
    beta_schedule: Schedule | None = setting(None, "By default, learning_rate_schedule.")
    lambd: float = setting(0.95, "λ of generalised advantage estimation.", FRACTION)
    shared_critic: bool = setting(False, "One body for the actor and the critic.")


@dataclass(frozen=True)
class PPOHyperparameters(OnPolicyHyperparameters):
    batch_size: int = setting(1024, "Steps in each gradient step.", POSITIVE)
    epsilon: float = setting(0.2, "The clip range.", NOT_NEGATIVE)
    epsilon_schedule: Schedule | None = setting(None, "By default, learning_rate_schedule.")
    num_epoch: int = setting(3, "Passes over the buffer.", up_to(1_000, POSITIVE))


@dataclass(frozen=True)
class A2CHyperparameters(OnPolicyHyperparameters):
    buffer_size: int = 256


@dataclass(frozen=True)
class OffPolicyHyperparameters(Hyperparameters):
    buffer_size: int = 50_000
    learning_rate_schedule: Schedule = "constant"

    batch_size: int = setting(128, "Steps in each gradient step.", POSITIVE)
    buffer_init_steps: int = setting(0, "Steps before the first update.", NOT_NEGATIVE)
    tau: float = setting(0.005, "How far target networks move.", FRACTION)
    steps_per_update: float = setting(1.0, "Steps collected for each gradient step.", POSITIVE)
    save_replay_buffer: bool = setting(False, "Keep replay for resuming.")
    reward_signal_steps_per_update: float | None = setting(None, "For learned rewards.")


@dataclass(frozen=True)
class SACHyperparameters(OffPolicyHyperparameters):
    init_entcoef: float = setting(1.0, "The weight of entropy at first.", NOT_NEGATIVE)


@dataclass(frozen=True)
class TD3Hyperparameters(OffPolicyHyperparameters):
    policy_delay: int = setting(
        2, "Critic updates for each actor update.", up_to(1_000_000_000, POSITIVE)
    )
    exploration_noise: float = setting(0.1, "Deviation of the noise on actions.", NOT_NEGATIVE)
    target_noise: float = setting(0.2, "Deviation of target smoothing.", NOT_NEGATIVE)
    target_noise_clip: float = setting(0.5, "The limit on target smoothing.", NOT_NEGATIVE)


@dataclass(frozen=True)
class DQNHyperparameters(OffPolicyHyperparameters):
    """The keys of the DQN in ML-Agents' example plugin."""

    exploration_initial_eps: float = setting(0.1, "The chance of a random choice.", FRACTION)
    exploration_final_eps: float = setting(0.05, "That chance after 20,000 steps.", FRACTION)
    exploration_schedule: Schedule = setting("linear", "constant keeps the first chance.")
    gamma: float | None = setting(None, "The plugin never reads it.", FRACTION)
    target_update_interval: int | None = setting(None, "The plugin never reads it.")


HYPERPARAMETERS: dict[str, type[Hyperparameters]] = {
    "ppo": PPOHyperparameters,
    "poca": PPOHyperparameters,
    "a2c": A2CHyperparameters,
    "sac": SACHyperparameters,
    "td3": TD3Hyperparameters,
    "dqn": DQNHyperparameters,
}


@dataclass(frozen=True)
class CompletionCriteria:
    behavior: str = setting("", "The behaviour whose measure ends the lesson.")
    measure: Literal["reward", "progress"] = setting("reward", "Mean return, or steps / max_steps.")
    threshold: float = setting(0.0, "The lesson ends when the measure is above this.")
    min_lesson_length: int = setting(0, "The fewest episodes in the lesson.")
    signal_smoothing: bool = setting(True, "Blend the mean return with the one before.")
    require_reset: bool = setting(False, "Reset the games when the lesson ends.")
