"""Canter on a GPU against Canter on the same machine's CPU, from small updates to large ones.

The last column is the device that `--device auto` takes for that work.
"""

import argparse
import json
import subprocess
import tempfile
from typing import Any

from benchmarks.harness.places import TASK_FILES
from benchmarks.harness.processes import child_environment
from benchmarks.peers.libraries import command_for
from canter.config.config import build_config, read_settings
from canter.envs.contract import Behavior
from canter.envs.source import find
from canter.envs.spaces import describe
from canter.planning.plan import plan_hardware

SCREEN = f"{TASK_FILES / 'screen.py'}:Screen"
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


def steps_per_second(env: str, steps: int, settings: dict[str, Any]) -> float:
    command = [*command_for("canter"), "canter", env, str(steps), json.dumps(settings)]
    with tempfile.TemporaryDirectory() as folder:
        printed = subprocess.check_output(command, env=child_environment(), cwd=folder)
    return json.loads(printed.splitlines()[-1])["steps_per_second"]


def automatic_device(env: str, settings: dict[str, Any]) -> str:
    config, copy = build_config({}, read_settings(settings)), find(env).make()
    spaces = describe(copy.observation_space, "observation"), describe(copy.action_space, "action")
    planned = plan_hardware(config, {"default": Behavior(*spaces, True)}, cores=1)
    return "gpu" if planned.suits_gpu else "cpu"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Work | CPU, steps a second | GPU | Ratio | auto |\n" + "|---" * 5 + "|")
    for name, (env, steps, settings) in WORK.items():
        cpu, gpu = (steps_per_second(env, steps, settings | {"device": d}) for d in ("cpu", "gpu"))
        cells = f"{cpu:,.0f}", f"{gpu:,.0f}", f"{gpu / cpu:.1f}x", automatic_device(env, settings)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
