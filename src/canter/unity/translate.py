"""Turns an ML-Agents trainer into Canter's settings, and says what still differs."""

from collections.abc import Iterator, Sequence
from typing import Any

from canter.config.config import Config, build_config
from canter.policy.blocks.images import NAMED_ENCODERS
from canter.unity.read_behavior import BehaviorConfig
from canter.unity.schema import (
    OffPolicyHyperparameters,
    OnPolicyHyperparameters,
    PPOHyperparameters,
    SACHyperparameters,
    TD3Hyperparameters,
)

_STEPS_BETWEEN_REPLAY_UPDATES = 100
_NEARLY_ZERO = 1e-30  # For a 0 that ML-Agents allows, where Canter's own setting must be above it.


def config_for(trainer: BehaviorConfig, **run: Any) -> Config:
    """`run` has settings of the run, such as its seed."""
    own, network, hyperparameters = trainer.settings, trainer.network, trainer.hyperparameters
    encoder = network.vis_encode_type
    settings = {
        "algo": own.trainer_type,
        "preset": False,
        "steps": own.max_steps,
        "log_every": own.summary_freq,
        "eval_every": 0,
        "env_timeout": None,
        "workers": 0,
        "num_envs": 1,  # The agents of all games share one rollout.
        "gamma": trainer.reward.gamma,
        "reward_scale": trainer.reward.strength,
        "normalize_rewards": False,
        "learning_rate": hyperparameters.learning_rate or _NEARLY_ZERO,
        "learning_rate_schedule": hyperparameters.learning_rate_schedule,
        "optimizer": "adam",
        "max_gradient_norm": None,
        "hidden": (network.hidden_units,) * network.num_layers,
        "activation": "swish",
        "normalize_observations": network.normalize,
        "image_encoder": encoder if encoder in NAMED_ENCODERS else "auto",
        "goal_conditioning": network.goal_conditioning_type == "hyper",
        "image_detection": "shape",  # Sensors say what they are. This is what older runs have.
        "image_layout": "flat" if encoder == "fully_connected" else "auto",
    }
    if isinstance(hyperparameters, OnPolicyHyperparameters):
        settings |= _on_policy(hyperparameters) | {"time_horizon": own.time_horizon}
    if isinstance(hyperparameters, OffPolicyHyperparameters):
        settings |= _off_policy(hyperparameters)
    return build_config(settings | run, {})


def _on_policy(own: OnPolicyHyperparameters) -> dict[str, Any]:
    settings = {
        "rollout_steps": own.buffer_size,
        "gae_lambda": own.lambd,
        "normalize_advantages": True,
        "shared_trunk": own.shared_critic,
        "entropy_weight": own.beta,
        "entropy_schedule": own.beta_schedule,
        "final_entropy_weight": 1e-5,
        "average_entropy": True,
        "initial_std": 1.0,
        "action_scale": 1 / 3,
    }
    if isinstance(own, PPOHyperparameters):
        settings |= {
            "batch_size": own.batch_size,
            "epochs": own.num_epoch,
            "clip_range": own.epsilon or _NEARLY_ZERO,
            "clip_schedule": own.epsilon_schedule,
            "final_clip_range": 0.1,
            "clip_separately": True,
            "clip_value": True,
        }
    return settings


def _off_policy(own: OffPolicyHyperparameters) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "rollout_steps": min(own.buffer_size, _STEPS_BETWEEN_REPLAY_UPDATES),
        "batch_size": own.batch_size,
        "buffer_size": own.buffer_size,
        "warmup_steps": max(own.buffer_init_steps, own.batch_size),
        "updates_per_step": 1 / own.steps_per_update,
        "tau": own.tau or _NEARLY_ZERO,
    }
    if isinstance(own, SACHyperparameters):
        settings |= {
            "initial_temperature": own.init_entcoef or _NEARLY_ZERO,
            "discrete_entropy_target": 0.2,
        }
    if isinstance(own, TD3Hyperparameters):
        names = ("policy_delay", "exploration_noise", "target_noise", "target_noise_clip")
        settings |= {name: getattr(own, name) for name in names}
    return settings


def describe(name: str, trainer: BehaviorConfig, sensors: Sequence[str] | None) -> str:
    """`sensors` has "image", "entities" and "goal" where the behaviour has such a sensor. It is
    None where there is no game to ask."""
    own, network, hyperparameters = trainer.settings, trainer.network, trainer.hyperparameters
    batch_size = getattr(hyperparameters, "batch_size", hyperparameters.buffer_size)
    return (
        f"{name}: {own.trainer_type.upper()} for {own.max_steps:,} steps, {network.num_layers} × "
        f"{network.hidden_units} hidden units, buffer {hyperparameters.buffer_size:,}, batch "
        f"{batch_size:,}, learning rate {hyperparameters.learning_rate:g}.\n"
        "  Unlike mlagents-learn:\n"
    ) + "\n".join(f"  - {text}" for text in _differences(trainer, sensors))


def _differences(trainer: BehaviorConfig, sensors: Sequence[str] | None) -> Iterator[str]:
    own, network = trainer.settings, trainer.network
    yield "Weights start from other random distributions."
    if network.normalize:
        yield "Normalisation changes only at updates, clips at ±10 (not 5) and covers images too."
    if isinstance(trainer.hyperparameters, OnPolicyHyperparameters):
        yield "An update takes exactly buffer_size steps, and cuts unfinished trajectories there."
        yield "Adam's epsilon is 1e-5 (not 1e-8)."
    else:
        yield (
            f"Updates come every {_STEPS_BETWEEN_REPLAY_UPDATES} steps, whatever time_horizon is, "
            "after buffer_init_steps of random actions."
        )
        yield "Replay drops its oldest steps one by one, and is always saved for --resume."
    if own.trainer_type == "sac":
        yield "SAC has no value network, and one entropy weight for all discrete branches."
    if network.num_layers == 0:
        yield "num_layers 0 gives no hidden layer (not one)."
    if own.threaded:
        yield "threaded has no effect: the game waits during updates."
    if network.deterministic:
        yield "deterministic holds for the model and --inference. Training still explores."

    encoder = {
        "resnet": "Images go through a plain convolutional network, not a resnet.",
        "fully_connected": "Images join the other numbers, with no layer of their own.",
    }.get(
        network.vis_encode_type,
        "Images get an encoder with layer normalisation, plain ReLU and padding.",
    )
    by_sensor = {
        "image": encoder,
        "entities": "Variable-length observations get one attention head, of 64 features.",
    }
    if network.goal_conditioning_type == "hyper":
        by_sensor["goal"] = "Goal signals get a linear hypernetwork, which reads only vectors."
    if sensors is None:
        yield from (f"{text[:-1]} (if the game has any)." for text in by_sensor.values())
    else:
        yield from (text for kind, text in by_sensor.items() if kind in sensors)
