"""Canter on a GPU against Canter on the same machine's CPU, from small updates to large ones.

The last column is the device that `--device auto` takes for that work.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from canter.config.config import build_config, read_settings
from canter.envs.contract import Behavior
from canter.envs.source import find
from canter.envs.spaces import describe
from canter.planning.plan import plan_hardware

HERE = Path(__file__).resolve().parent
SCREEN = f"{HERE / 'gpu.py'}:Screen"
WORK: dict[str, tuple[str, int, dict[str, Any]]] = {
    "PPO, 64×64, batch 256": (
        "Pendulum-v1",
        4096 * 40,
        {"num_envs": 32, "batch_size": 256, "epochs": 2},
    ),
    "TD3, 256×256, batch 256": (
        "Pendulum-v1",
        2000,
        {"algo": "td3", "hidden": [256, 256], "batch_size": 256, "warmup_steps": 100},
    ),
    "PPO, 256×256, batch 8,192": (
        "Pendulum-v1",
        65536 * 5,
        {"num_envs": 2048, "rollout_steps": 32, "batch_size": 8192, "hidden": [256, 256]},
    ),
    "PPO, four 84×84 frames, batch 256": (
        SCREEN,
        1024 * 4,
        {"batch_size": 256, "epochs": 4, "hidden": [], "shared_trunk": True},
    ),
}


class Screen(gymnasium.Env):
    """Atari's shapes, in a Python environment that costs almost nothing."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.picture = self.np_random.integers(256, size=(4, 84, 84), dtype=np.uint8)
        return self.picture, {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        return self.picture, float(action == 0), self.np_random.random() < 0.02, False, {}


def steps_per_second(env: str, steps: int, settings: dict[str, Any]) -> float:
    command = [sys.executable, HERE / "run_canter.py", "canter", env, str(steps)]
    with tempfile.TemporaryDirectory() as folder:
        printed = subprocess.check_output([*command, json.dumps(settings)], cwd=folder)
    return json.loads(printed.splitlines()[-1])["steps_per_second"]


def automatic_device(env: str, settings: dict[str, Any]) -> str:
    config, copy = build_config({}, read_settings(settings)), find(env).make()
    spaces = describe(copy.observation_space, "observation"), describe(copy.action_space, "action")
    planned = plan_hardware(config, {"default": Behavior(*spaces, True)}, cores=1)
    return "gpu" if planned.suits_gpu else "cpu"


def main() -> None:
    print("| Work | CPU, steps a second | GPU | Ratio | auto |\n" + "|---" * 5 + "|")
    for name, (env, steps, settings) in WORK.items():
        cpu, gpu = (steps_per_second(env, steps, settings | {"device": d}) for d in ("cpu", "gpu"))
        cells = f"{cpu:,.0f}", f"{gpu:,.0f}", f"{gpu / cpu:.1f}x", automatic_device(env, settings)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
