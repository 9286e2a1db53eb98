"""Imports the models of the real Stable-Baselines3 and mlagents-learn.

Usage: python -m benchmarks.scores.imports kinds
       python -m benchmarks.scores.imports zoo FOLDER

`kinds` has each library save a model of every kind, and compares their actions with Canter's. `zoo`
scores agents of DLR-RM/rl-trained-agents, and trains on from them. FOLDER has one folder for each,
such as ppo-CartPole-v1, with its model.zip, its config.yml and any vecnormalize.pkl.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import canter
from benchmarks.harness import replaying
from benchmarks.harness.places import ROOT
from benchmarks.harness.trials import SEEDS, new_path, train
from benchmarks.peers.libraries import command_for
from benchmarks.scores.unity import STOCK, stock_command

STEPS = {"ppo": 100_000, "a2c": 100_000, "dqn": 50_000, "sac": 20_000}


def kinds() -> None:
    subprocess.run(
        [*command_for("sb3", "save_baselines"), saved := new_path()], check=True, cwd=ROOT
    )
    for folder in sorted(saved.iterdir()):
        policy = replaying.import_baselines(folder, new_path()).policy
        print(folder.name, *replaying.baselines_errors(folder, policy), flush=True)
    stock_command()
    save = STOCK / "bin" / "python", "-m", "benchmarks.peers.save_ml_agents"
    subprocess.run([*save, saved := new_path()], check=True, cwd=ROOT)
    for theirs in sorted(saved.glob("*/*.onnx")):
        try:
            run = canter.import_model(theirs.with_suffix(""), out=new_path(), quiet=True)
        except canter.CanterError as error:
            print(theirs.stem, error)
            continue
        ours = canter.export(run.policy, new_path("ours.onnx"))
        print(theirs.stem, replaying.ml_agents_error(theirs, ours, "Soft" in theirs.stem))


def zoo(agents: Path) -> None:
    for model in sorted(agents.glob("*/model.zip")):
        algo, _, env = model.parent.name.partition("-")
        env = env.replace("-v3", "-v4")  # Gymnasium no longer has version 3 of MuJoCo's tasks.
        try:
            run = canter.import_model(model, env, out=new_path(), final_episodes=100, quiet=True)
        except canter.CanterError as error:
            print(model.parent.name, error)
            continue
        lowest, steps = [], STEPS[algo]
        for seed in SEEDS:
            often = {"steps": steps, "eval_every": steps // 10, "eval_episodes": 20}
            scores = train(env, seed, algo=algo, init_from=run.run_dir, **often).metrics
            lowest.append(f"{np.nanmin(scores['eval_return']):,.0f}")
        score = f"{run.mean_return:,.0f} ± {run.std_return:,.0f}"
        print(f"| {model.parent.name} | {score} | {'; '.join(lowest)} |", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["kinds"]:
            kinds()
        case ["zoo", folder]:
            zoo(Path(folder))
        case _:
            raise SystemExit(__doc__)
