"""Scores with demonstrations, exploration bonuses and hindsight.

Usage: python -m benchmarks.scores.sparse TRIAL ...

The trials of Unity's demos read them from the folder that CANTER_UNITY_DATA names.
"""

import os
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import canter
from benchmarks.harness.places import UNITY_EXAMPLES
from benchmarks.harness.processes import KERNELS
from benchmarks.harness.trials import main, new_path, summary, train
from benchmarks.tasks import sparse_envs as envs
from canter.demonstrations.npz import write_npz
from canter.demonstrations.unity import read_demo
from canter.envs.contract import Behavior
from canter.envs.spaces import describe
from canter.policy.arrays import take

TEACHERS = {
    "Hopper-v5": 300_000,
    "HalfCheetah-v5": 300_000,
    "CartPole-v1": 100_000,
    "Pendulum-v1": 200_000,
}
BUILDS = UNITY_EXAMPLES / "builds"
FOLDS = 5
DEMO_SPACES = {
    "3DBall": (spaces.Box(-np.inf, np.inf, (8,)), spaces.Box(-1, 1, (2,))),
    "Basic": (spaces.Box(0, 1, (20,)), spaces.Discrete(3)),
    "GridWorld": (spaces.Box(0, 255, (3, 64, 84), np.uint8), spaces.Discrete(5)),
}


@cache
def teacher(name: str) -> tuple[Path, float]:
    """A file with 20 episodes of a policy that PPO has trained, and its mean return on others."""
    policy, file = train(name, 0, steps=TEACHERS[name]).policy, new_path("teacher.npz")
    canter.evaluate(policy, name, episodes=20, record=file, quiet=True)
    return file, canter.evaluate(policy, name, episodes=50, seed=1, quiet=True).mean_return


def imitate(env: Any, file: Path, seed: int, **settings: Any) -> canter.Run:
    usual = {"seed": seed, "threads": 1, "quiet": True, "out": new_path(), **KERNELS}
    return canter.imitate(env, file, **usual | settings)


def clone(name: str, seed: int, algo: str = "ppo", **settings: Any) -> str:
    """Then it goes on with reinforcement learning, whose worst evaluation shows any harm."""
    file, score = teacher(name)
    run = imitate(name, file, seed, algo=algo, final_episodes=50)
    settings = {"steps": 50_000, "eval_every": 5_000, "eval_episodes": 3} | settings
    further = train(name, seed, algo=algo, init_from=run.run_dir, **settings)
    worst = np.nanmin(further.metrics["eval_return"])
    return (
        f"the clone has {run.mean_return:,.0f}, which is {run.mean_return / score:.0%} of "
        f"{score:,.0f}, in {run.seconds:.0f} s. Going on, it has at least {worst:,.0f}, and "
        f"{summary(further)}"
    )


def gail(name: str, random_score: float, usual_steps: int, seed: int, **settings: Any) -> str:
    """The last policy is scored, since choosing the best would use the task's reward."""
    file, score = teacher(name)
    settings = {
        "steps": usual_steps,
        "gail_weight": 1,
        "cloning_weight": 0,
        "eval_every": 0,
    } | settings
    run = train(partial(envs.unpaid, name), seed, demonstrations=file, **settings)
    own = canter.evaluate(run.policy, name, episodes=50, seed=1).mean_return
    share = (own - random_score) / (score - random_score)
    return f"{own:.0f}, which is {share:.0%} of the way to {score:.0f}, in {run.seconds:.0f} s"


class Spaces(gymnasium.Env):
    """Has the spaces of a game that is not at hand, and nothing to play."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> Any:
        return self.observation_space.sample(), 0.0, True, False, {}


def unity_demo(game: str, seed: int, **settings: Any) -> str:
    """Cross-validation: each fifth of the demo is predicted by a clone that has seen none of it,
    not even to tell when to stop. One more clone, of the whole demo, plays the stand-in."""
    file = Path(os.environ["CANTER_UNITY_DATA"], "demos", f"Expert{game}.demo")
    env = partial(Spaces, *DEMO_SPACES[game])
    behavior = Behavior(*map(describe, DEMO_SPACES[game], ("observation", "action")), dense=True)
    steps, predicted = read_demo(file, behavior)._replace(mask=None, next_mask=None), []
    for rows in np.array_split(np.arange(len(steps.ended)), FOLDS):
        write_npz(
            part := new_path("part.npz"),
            behavior,
            take(steps, np.setdiff1d(range(len(steps.ended)), rows)),
        )
        policy = imitate(env, part, seed, **settings).policy
        predicted.extend(policy.act_batch(steps.observation[0][rows]))
    actions = steps.action[0]
    if game == "3DBall":
        errors = (
            np.mean((guess - actions) ** 2) ** 0.5 for guess in (predicted, actions.mean(axis=0))
        )
        text = "error {:.2f}, and a constant's {:.2f}".format(*errors)
    else:
        shares = np.mean(predicted == actions), np.bincount(actions).max() / len(actions)
        text = "accuracy {:.0%}, and a constant's {:.0%}".format(*shares)
    if game == "GridWorld":  # The demo is from before that game had a goal signal.
        return text
    run = imitate(canter.UnityEnv(BUILDS / game), file, seed, final_episodes=12)
    return f"{text}. It returns {run.mean_return:.2f}"


def explore(env: Any, usual_steps: int, bonus: str | None, seed: int, **settings: Any) -> str:
    run = train(
        env, seed, **{"steps": usual_steps, "bonus": bonus, "final_episodes": 50} | settings
    )
    curve = [round(float(part[-1]), 2) for part in np.array_split(run.metrics["mean_return"], 4)]
    return f"{summary(run)}. Training returns by quarter: {curve}"


def hindsight(env: Any, algo: str, usual_steps: int, seed: int, **settings: Any) -> str:
    settings = {"steps": usual_steps, "her": True, "gamma": 0.95, "final_episodes": 100} | settings
    run = train(env, seed, algo=algo, **settings)
    return f"success {run.success_rate:.0%}, return {summary(run)}"


TRIALS: dict[str, Any] = {
    "hopper": partial(clone, "Hopper-v5"),
    "cheetah": partial(clone, "HalfCheetah-v5"),
    "gail-cartpole": partial(gail, "CartPole-v1", 22, 100_000),
    "gail-pendulum": partial(gail, "Pendulum-v1", -1230, 200_000),
    **{f"demo-{game}": partial(unity_demo, game) for game in DEMO_SPACES},
    **{
        f"{name}-{bonus or 'plain'}": partial(explore, env, steps, bonus)
        for name, env, steps in (
            ("corridor", envs.Corridor, 100_000),
            ("rooms", envs.rooms, 300_000),
        )
        for bonus in ("rnd", "curiosity", None)
    },
    "bits": partial(hindsight, envs.BitFlipping, "dqn", 100_000),
    "bits-plain": partial(hindsight, envs.BitFlipping, "dqn", 100_000, her=False),
    "reach": partial(hindsight, envs.Reach, "sac", 10_000),
    "reach-plain": partial(hindsight, envs.Reach, "sac", 10_000, her=False),
}

if __name__ == "__main__":
    main(TRIALS, __doc__)
