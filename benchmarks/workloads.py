"""The work that every library is given, in Canter's names for the settings."""

from dataclasses import dataclass
from typing import Any

_PPO = {
    "algo": "ppo",
    "hidden": [64, 64],
    "activation": "tanh",
    "learning_rate": 3e-4,
    "learning_rate_schedule": "constant",
    "initial_std": 1.0,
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
    steps: dict[str, int]  # For each library that takes part: enough for several seconds.
    target: float  # Canter's speed, as a multiple of the fastest of `against`.
    against: tuple[str, ...]


WORKLOADS = {
    "W1": Workload(
        "PPO, Pendulum, compiled",
        "Pendulum-v1",
        {**_PENDULUM_PPO, "env_backend": "compiled"},
        {"canter": 4096 * 400, "sb3": 4096 * 20},
        target=15,
        against=("sb3",),
    ),
    "W2": Workload(
        "PPO, Pendulum, Python environment",
        "Pendulum-v1",
        {**_PENDULUM_PPO, "env_backend": "gymnasium"},
        {"canter": 4096 * 40, "sb3": 4096 * 20},
        target=1.5,
        against=("sb3",),
    ),
    "W3": Workload(
        "PPO, HalfCheetah",
        "HalfCheetah-v5",
        {"num_envs": 1, "rollout_steps": 2048, "batch_size": 64, "epochs": 10, **_PPO},
        {"canter": 2048 * 20, "sb3": 2048 * 4, "sbx": 2048 * 4},
        target=5,
        against=("sb3", "sbx"),
    ),
    "W4": Workload(
        "TD3, Pendulum, 64×64",
        "Pendulum-v1",
        {"batch_size": 100, "hidden": [64, 64], **_TD3},
        {"canter": 25_000, "sb3": 1_500},
        target=10,
        against=("sb3",),
    ),
    "W6": Workload(
        "PPO, Pong",
        "PongNoFrameskip-v4",
        _PPO
        | {"num_envs": 8, "rollout_steps": 128, "batch_size": 256, "epochs": 4}
        | {"hidden": [], "shared_trunk": True, "threads": 2},
        {"canter": 1024 * 4, "sb3": 1024 * 3},
        target=1,
        against=("sb3",),
    ),
}
