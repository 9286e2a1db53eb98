"""Turns a behaviour's ML-Agents config into Canter's settings, and says what still differs."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from canter.config.config import Config, build_config
from canter.learning.auxiliary.base import Auxiliary
from canter.learning.auxiliary.cloning_loss import Cloning
from canter.learning.auxiliary.ml_agents import (
    UnityCuriosity,
    UnityDiscriminator,
    UnityDistillation,
)
from canter.learning.auxiliary.objectives import Objectives
from canter.policy.architecture import Architecture
from canter.policy.blocks.images import NAMED_ENCODERS
from canter.unity.read_behavior import BehaviorConfig
from canter.unity.schema import (
    DQNHyperparameters,
    OffPolicyHyperparameters,
    OnPolicyHyperparameters,
    PPOHyperparameters,
    SACHyperparameters,
    TD3Hyperparameters,
)

_STEPS_BETWEEN_REPLAY_UPDATES = 100
_SIGNALS = {"rnd": UnityDistillation, "curiosity": UnityCuriosity, "gail": UnityDiscriminator}
_NEARLY_ZERO = 1e-30  # Stands in for a 0 that ML-Agents allows and Canter does not.


def config_for(behavior: BehaviorConfig, **run: Any) -> Config:
    """`run` has settings of the run, such as its seed."""
    network, hyperparameters = behavior.network, behavior.hyperparameters
    encoder = network.vis_encode_type
    settings: dict[str, Any] = {
        "algo": behavior.settings.trainer_type,
        "preset": False,
        "steps": behavior.settings.max_steps,
        "log_every": behavior.settings.summary_freq,
        "eval_every": 0,
        "env_timeout": None,
        "workers": 0,
        "num_envs": 1,  # The agents of all games share one rollout.
        "gamma": behavior.teaching.reward.gamma,
        "reward_scale": behavior.teaching.reward.strength,
        "normalize_rewards": False,
        "learning_rate": hyperparameters.learning_rate or _NEARLY_ZERO,
        "learning_rate_schedule": hyperparameters.learning_rate_schedule,
        "critic_learning_rate": None,
        "noise_color": 0.0,
        "optimizer": "adam",
        "max_gradient_norm": None,
        "hidden": (network.hidden_units,) * network.num_layers,
        "activation": "swish",
        "normalize_observations": network.normalize,
        "sparse_scaling": False,
        "image_encoder": encoder if encoder in NAMED_ENCODERS else "auto",
        "goal_conditioning": network.goal_conditioning_type == "hyper",
        "image_layout": "flat" if encoder == "fully_connected" else "auto",
    }
    if isinstance(hyperparameters, OnPolicyHyperparameters):
        settings |= _on_policy(hyperparameters) | {"time_horizon": behavior.settings.time_horizon}
    if isinstance(hyperparameters, OffPolicyHyperparameters):
        settings |= _off_policy(hyperparameters)
    if memory := behavior.memory:
        settings |= {"memory": "gru", **vars(memory)}
        if "batch_size" in settings:  # As in mlagents-learn, a batch has only whole sequences.
            settings["batch_size"] -= settings["batch_size"] % memory.sequence_length
    if given := behavior.self_play:
        settings |= {
            "self_play": True,
            "pool_size": given.window,
            "pool_every": given.save_steps,
            "latest_share": given.play_against_latest_model_ratio,
            "averaging": 0.0,
        }
    return build_config(settings | run, {})


def objectives_for(behavior: BehaviorConfig, architecture: Architecture) -> Objectives:
    """A set of demonstrations is named by its index in `demo_paths`."""
    teaching, members = behavior.teaching, list[Auxiliary]()
    sources = {path: str(index) for index, path in enumerate(teaching.demo_paths)}
    for kind, (given, network) in teaching.signals.items():
        own: dict[str, Any] = {"hidden": (network.hidden_units,) * max(1, network.num_layers)}
        own["learning_rate"] = given.learning_rate
        if kind == "gail":
            own |= {"reads_actions": given.use_actions, "source": sources[given.demo_path]}
        members.append(_SIGNALS[kind](architecture, given.strength, given.gamma, **own))
    if given := teaching.cloning:
        share = given.steps / behavior.settings.max_steps or math.inf
        source = sources[str(given.demo_path)]
        members.append(Cloning(architecture, given.strength, source=source, share=share))
    return Objectives(tuple(members))


def _on_policy(given: OnPolicyHyperparameters) -> dict[str, Any]:
    settings = {
        "rollout_steps": given.buffer_size,
        "gae_lambda": given.lambd,
        "normalize_advantages": True,
        "shared_trunk": given.shared_critic,
        "entropy_weight": given.beta,
        "entropy_schedule": given.beta_schedule,
        "final_entropy_weight": 1e-5,
        "average_entropy": True,
        "initial_std": 1.0,
        "std_floor": False,
        "restart_dead_ends": False,
        "action_scale": 1 / 3,
    }
    if isinstance(given, PPOHyperparameters):
        settings |= {
            "batch_size": given.batch_size,
            "epochs": given.num_epoch,
            "clip_range": given.epsilon or _NEARLY_ZERO,
            "clip_schedule": given.epsilon_schedule,
            "final_clip_range": 0.1,
            "clip_separately": True,
            "clip_value": True,
            "kl_limit": None,
        }
    return settings


def _off_policy(given: OffPolicyHyperparameters) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "rollout_steps": min(given.buffer_size, _STEPS_BETWEEN_REPLAY_UPDATES),
        "batch_size": given.batch_size,
        "buffer_size": given.buffer_size,
        "warmup_steps": max(given.buffer_init_steps, given.batch_size),
        "updates_per_step": 1 / given.steps_per_update,
        "tau": given.tau or _NEARLY_ZERO,
        "n_step": 1,
        "layer_norm": False,
    }
    if isinstance(given, SACHyperparameters):
        settings |= {
            "initial_temperature": given.init_entcoef or _NEARLY_ZERO,
            "continuous_entropy_target": -1.0,
            "discrete_entropy_target": 0.2,
            "critic_width": None,
        }
    if isinstance(given, TD3Hyperparameters):
        names = ("policy_delay", "exploration_noise", "target_noise", "target_noise_clip")
        settings |= {name: getattr(given, name) for name in names}
    if isinstance(given, DQNHyperparameters):
        falls = given.exploration_schedule == "linear"
        first = given.exploration_initial_eps
        last = given.exploration_final_eps if falls else first
        settings |= {"initial_epsilon": first, "final_epsilon": last, "epsilon_steps": 20_000}
    return settings


def describe(name: str, behavior: BehaviorConfig, sensors: Sequence[str] | None) -> str:
    """Summarise the training, and how it differs from mlagents-learn's. `sensors` lists the kinds
    that the behaviour has ("image", "entities", "goal"), or is None if no game is running."""
    settings, network = behavior.settings, behavior.network
    hyperparameters = behavior.hyperparameters
    batch_size = getattr(hyperparameters, "batch_size", hyperparameters.buffer_size)
    return (
        f"{name}: {settings.trainer_type.upper()} for {settings.max_steps:,} steps, "
        f"{network.num_layers} × {network.hidden_units} hidden units, "
        f"buffer {hyperparameters.buffer_size:,}, batch {batch_size:,}, "
        f"learning rate {hyperparameters.learning_rate:g}.\n"
        "  Unlike mlagents-learn:\n"
    ) + "\n".join(f"  - {text}" for text in _differences(behavior, sensors))


def _differences(behavior: BehaviorConfig, sensors: Sequence[str] | None) -> Iterator[str]:
    settings, network = behavior.settings, behavior.network
    yield "Weights start from other random distributions."
    if network.normalize:
        yield "Normalisation changes only at updates, clips at ±10 (not 5) and covers images too."
    if isinstance(behavior.hyperparameters, OnPolicyHyperparameters):
        yield "An update takes exactly buffer_size steps, and cuts unfinished trajectories there."
        yield "Adam's epsilon is 1e-5 (not 1e-8)."
    else:
        yield (
            f"Updates come every {_STEPS_BETWEEN_REPLAY_UPDATES} steps, whatever time_horizon is, "
            "after buffer_init_steps of random actions."
        )
        yield "Replay drops its oldest steps one by one, and is always saved for --resume."
    if settings.trainer_type == "sac":
        yield "SAC has no value network, and one entropy weight for all discrete branches."
    if isinstance(given := behavior.hyperparameters, DQNHyperparameters):
        yield "DQN keeps to action masks, takes several branches, and minimises the squared error."
        if given.gamma is not None or given.target_update_interval is not None:
            yield (
                "hyperparameters.gamma and target_update_interval have no effect, as in ML-Agents' "
                "plugin. The reward signal's gamma applies, and tau."
            )
    if settings.trainer_type == "poca":
        yield "POCA's critic lets only the agent itself attend to its mates, and to 15 at most."
        yield "An agent that dies is credited with the rewards that its group then really earns."
    if behavior.self_play:
        yield "A new opponent takes over at an agent's next episode, not in the middle of one."
        yield "When a behaviour meets its latest self, it learns from both teams' steps."
        yield "team_change does not reset the game. The pool and the turn survive --resume."
    yield from _differences_in_teaching(behavior)
    if behavior.memory:
        yield "The memory is a GRU before the hidden layers, not an LSTM after them."
        yield "Sequences have no padding, and time_horizon does not cut them."
    if behavior.memory and isinstance(behavior.hyperparameters, OffPolicyHyperparameters):
        yield "Each replayed sequence has a burn-in of half its length."
    if network.num_layers == 0:
        yield "num_layers 0 gives no hidden layer (not one)."
    if settings.threaded:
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


def _differences_in_teaching(behavior: BehaviorConfig) -> Iterator[str]:
    teaching, trainer = behavior.teaching, behavior.settings.trainer_type
    if teaching.signals:
        yield (
            "A signal's network normalises observations, and reads images, as the behaviour's does."
        )
    if teaching.signals and trainer in ("td3", "dqn"):
        yield "All signals share one value, with the gamma of extrinsic."
    if teaching.signals and isinstance(behavior.hyperparameters, OffPolicyHyperparameters):
        yield "Signals learn once in 32 steps, whatever reward_signal_steps_per_update is."
    if "gail" in teaching.signals:
        yield (
            "GAIL pays nothing for putting off an episode's end: a last step's reward lasts "
            "for ever."
        )
    if teaching.cloning:
        yield (
            "Cloning is a term in the loss, weighted by strength. Its num_epoch, batch_size and "
            "samples_per_update have no effect."
        )
    if teaching.demo_paths:
        yield "A demonstrated action goes with the observation that it answered, at its full size."
    if teaching.demo_paths and isinstance(behavior.hyperparameters, OffPolicyHyperparameters):
        yield "Replay starts with the demonstrations."
