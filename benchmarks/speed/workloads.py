"""The work that every library is given, in Canter's names for the settings."""

from dataclasses import dataclass
from typing import Any

from benchmarks.harness.places import TASK_FILES

_PPO = {
    "algo": "ppo",
    "hidden": [64, 64],
    "activation": "tanh",
    "learning_rate": 3e-4,
    "learning_rate_schedule": "constant",
    "critic_learning_rate": None,
    "kl_limit": None,
    "initial_std": 1.0,
    "std_floor": False,
    "noise_color": 0.0,
}
_PENDULUM_PPO = {"num_envs": 32, "rollout_steps": 128, "batch_size": 256, "epochs": 2, **_PPO}
_TD3 = {
    "algo": "td3",
    "num_envs": 1,
    "rollout_steps": 50,
    "activation": "relu",
    "warmup_steps": 100,
}


@dataclass(frozen=True)
class Workload:
    summary: str
    env: str
    settings: dict[str, Any]
    steps: int  # Canter's: enough for several seconds.
    variants: tuple[str, ...]  # Canter's other rows.
    peers: dict[str, int]  # The steps of each peer.
    bound: str  # What no library could beat: "products" of matrices, or the "environment" alone.
    workers: int | None = None  # Canter's, where its default is not the fastest.


WORKLOADS = {
    "W1": Workload(
        "PPO, Pendulum, compiled",
        "Pendulum-v1",
        _PENDULUM_PPO,
        4096 * 400,
        ("alone", "plain"),
        {"rejax": 4096 * 300},
        bound="products",
    ),
    "W2": Workload(
        "PPO, Pendulum, Python environment",
        "Pendulum-v1",
        _PENDULUM_PPO,
        4096 * 50,
        ("overlap",),
        {"rltools": 4096 * 25, "sb3": 4096 * 12},
        bound="environment",
        workers=2,
    ),
    "W3": Workload(
        "PPO, HalfCheetah",
        "HalfCheetah-v5",
        {"num_envs": 1, "rollout_steps": 2048, "batch_size": 64, "epochs": 10, **_PPO},
        2048 * 16,
        (),
        {"sb3": 2048 * 2, "sbx": 2048 * 2},
        bound="environment",
    ),
    "W4": Workload(
        "TD3, Pendulum, 64×64",
        "Pendulum-v1",
        {"batch_size": 100, "hidden": [64, 64], **_TD3},
        20_000,
        ("alone", "plain"),
        {"rltools": 12_000, "rejax": 12_000, "sb3": 1_000},
        bound="products",
    ),
    "W5": Workload(
        "TD3, HalfCheetah, 256×256",
        "HalfCheetah-v5",
        {"batch_size": 256, "hidden": [256, 256], **_TD3},
        1_500,
        ("bfloat16",),
        {"sbx": 1_000},
        bound="products",
    ),
    "W6": Workload(
        "PPO, Pong",
        "PongNoFrameskip-v4",
        {name: value for name, value in _PPO.items() if "std" not in name}
        | {"num_envs": 8, "rollout_steps": 128, "batch_size": 256, "epochs": 4}
        | {"hidden": [], "shared_trunk": True},
        1024 * 4,
        ("bfloat16",),
        {"sb3": 1024 * 2},
        bound="products",
    ),
    "W8": Workload(
        "PPO, 10×10×4 image",
        f"{TASK_FILES / 'small_image.py'}:Catch",
        {"algo": "ppo", "rollout_steps": 128, "hidden": [64, 64], "activation": "tanh"},
        1024 * 6,
        ("bfloat16", "plain"),
        {},
        bound="products",
    ),
    "W9": Workload(
        "DQN, LunarLander",
        "LunarLander-v3",
        {"algo": "dqn", "num_envs": 8, "rollout_steps": 16, "updates_per_step": 0.25}
        | {"batch_size": 128, "hidden": [128, 128], "layer_norm": False, "n_step": 3}
        | {"warmup_steps": 1024, "epsilon_steps": 1024},
        128 * 400,
        (),
        {"sb3": 128 * 80},
        bound="environment",
        workers=2,
    ),
    "W10": Workload(
        "PPO's defaults, a cheap Python task",
        f"{TASK_FILES / 'cheap.py'}:Thermostat",
        {"algo": "ppo"},
        100_000,
        ("alone",),
        {},
        bound="products",
    ),
    "W11": Workload(
        "SAC's defaults, Walker2d",
        "Walker2d-v5",
        {"algo": "sac", "warmup_steps": 1_000},
        2_500,
        ("alone",),
        {},
        bound="products",
    ),
}
