"""Trains and exports each official config that needs memory, groups, self-play or signals, briefly.

Usage: python -m benchmarks.scores.unity_configs DATA [CONFIG ...]

DATA has the folders `config` and `demos` of ML-Agents. CONFIG is such as poca/SoccerTwos. Only
max_steps and the demonstrations' paths are changed.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import onnxruntime
import yaml

import canter
from benchmarks.harness.places import UNITY_EXAMPLES
from benchmarks.harness.trials import new_path

BUILDS = UNITY_EXAMPLES / "builds"
CONFIGS = """ppo/Hallway sac/Hallway imitation/Hallway ppo/Pyramids ppo/PyramidsRND sac/Pyramids
imitation/Pyramids imitation/PushBlock imitation/Crawler poca/PushBlockCollab poca/DungeonEscape
poca/SoccerTwos poca/StrikersVsGoalie""".split()  # noqa: SIM905
# Games without a stand-in borrow another's, with a demo that fits it.
BORROWED = {"PushBlock": "Basic", "Crawler": "3DBall", "PyramidsRND": "Pyramids"}
DEMOS = {"Pyramids": "ExpertPyramid", "Basic": "ExpertBasic", "3DBall": "Expert3DBall"}


def demonstrations(data: Path, build: str) -> Path:
    if build in DEMOS:
        return data / "demos" / f"{DEMOS[build]}.demo"
    game, file = canter.UnityEnv(BUILDS / build), new_path("shown.npz")
    canter.evaluate(
        canter.train(game, steps=2048, out=new_path(), quiet=True).policy, game, record=file
    )
    return file


def train(data: Path, name: str) -> str:
    config, game = yaml.safe_load((data / "config" / f"{name}.yaml").read_bytes()), Path(name).name
    build, file = BORROWED.get(game, game), new_path("config.yaml")
    for behavior in config["behaviors"].values():
        is_sac = behavior["trainer_type"] == "sac"
        behavior["max_steps"] = 3_000 if is_sac else 2 * behavior["hyperparameters"]["buffer_size"]
        for section in (behavior.get("behavioral_cloning"), behavior["reward_signals"].get("gail")):
            if section:
                section["demo_path"] = str(demonstrations(data, build))
    file.write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "canter", "unity", file, "--env", BUILDS / build, "--json"]
    command += ["--results-dir", file.parent, "--quiet", "--seed", "0"]
    command += ["--env-args", "--behavior-name", game] if game in ("PushBlock", "Crawler") else []
    behaviors = json.loads(subprocess.check_output(command))["behaviors"]
    for result in behaviors.values():
        onnxruntime.InferenceSession(result["model"])
    return ", ".join(
        f"{key} exported after {own['steps']:,} steps" for key, own in behaviors.items()
    )


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        raise SystemExit(__doc__)
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for config_name in sys.argv[2:] or CONFIGS:
        print(f"{config_name}: {train(Path(sys.argv[1]).resolve(), config_name)}", flush=True)
