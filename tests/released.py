"""The small runs that each release leaves in tests/runs/fixtures, and the tasks that they had.

To save a release's runs, put its `src` first on PYTHONPATH and run this file with the format's
number. It uses only Canter's public interface. Runs record the paths that they had, so do that in a
copy of the project at /project, with TMPDIR=/project.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pandas
from gymnasium import spaces
from nim import Nim
from support import UNIT, Crowd, OneStep, run_python
from unity_support import BUILDS

import canter

TINY = {"preset": False, "hidden": [4], "num_envs": 2, "rollout_steps": 8, "final_episodes": 1}
REPLAY = {"warmup_steps": 16, "batch_size": 4, "n_step": 2}
SWEEP = TINY | {"algo": "a2c", "seeds": "0-1", "max_episode_steps": 10, "eval_every": 0}
TABLE = spaces.Box(-50.0, 50.0, (20, 20))
SCREEN = spaces.Box(0, 255, (20, 20), np.uint8)
ROWS = spaces.Box(1.0, 2.0, (3, 2))
BASIC = """
behaviors:
  Basic:
    max_steps: {steps}
    summary_freq: 50
    hyperparameters: {{buffer_size: 40, batch_size: 20, learning_rate: 0.01}}
    network_settings: {{hidden_units: 4, num_layers: 1, normalize: true}}
"""


def table():
    return OneStep(TABLE, UNIT, lambda observation, action: action[0] * observation[0, 0])


def screen():
    return OneStep(SCREEN, UNIT, lambda observation, action: action[0])


class Reach(gymnasium.Env):
    """Five steps along a line, towards a goal."""

    observation_space = spaces.Dict(achieved_goal=UNIT, desired_goal=UNIT)
    action_space = UNIT

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.goal = 0, self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return {"achieved_goal": np.zeros(1, np.float32), "desired_goal": self.goal}, {}

    def step(self, action):
        self.steps += 1
        reward = float(self.compute_reward(action, self.goal, {}))
        seen = {"achieved_goal": action, "desired_goal": self.goal}
        return seen, reward, False, self.steps == 5, {}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.abs(achieved - desired).sum(axis=-1) > 0.2)


class Pick(OneStep):
    """Pays the number in the row that the action points at."""

    def __init__(self):
        super().__init__(ROWS, spaces.Discrete(3), lambda seen, action: seen[action, 0])


class Costly(Reach):
    def step(self, action):
        return *super().step(action)[:4], {"cost": float(abs(action[0]))}


class Duel(canter.JaxEnvironment):
    """Two players add 0 or 1 in turn for four moves. The first wins if the total is odd."""

    observation_space, action_space = spaces.Box(0, 4, (2,)), spaces.Discrete(2)
    players, max_episode_steps = 2, 4

    def reset(self, key):
        return jnp.zeros(2), jnp.zeros(2)

    def turn(self, state):
        return state[0].astype(int) % 2

    def step(self, state, action, key):
        state += jnp.array([1, action])
        ended = state[0] == 4
        return state, state, ended * (state[1] % 2 * 2 - 1) * jnp.array([1, -1]), ended


# By folder: the environment, its settings, and an observation space for each policy.
PENDULUM = {"default": gymnasium.make("Pendulum-v1").observation_space}
POLE = {"default": spaces.Box(-1, 1, (4,))}
CROWD = {"walker": Crowd().observation_space("walker_0"), "flyer": spaces.Box(0, 9, (2,))}
ON_HOST = {"env_backend": "gymnasium", "max_episode_steps": 10}
FORMAT_1 = {
    "sac": (
        "Pendulum-v1",
        {"algo": "sac", "env_backend": "gymnasium", "max_episode_steps": 10, **REPLAY},
        PENDULUM,
    ),
    "a2c-table": (
        lambda: table(),
        {"algo": "a2c", "image_encoder": "simple", "shared_trunk": True, "eval_every": 0},
        {"default": TABLE},
    ),
    "image-replay": (
        lambda: screen(),
        {"algo": "td3", "image_encoder": "simple", "frame_stack": 2, "eval_every": 0, **REPLAY},
        {"default": SCREEN},
    ),
    "many-agents": (
        lambda: Crowd(),
        {"algo": "sac", "rollout_steps": 3, **REPLAY, "warmup_steps": 6},
        CROWD,
    ),
}
FORMAT_2 = {
    "memory": (
        "Pendulum-v1",
        {"memory": "lstm", "memory_size": 4, "sequence_length": 4, "batch_size": 16, **ON_HOST},
        PENDULUM,
    ),
    "self-play": (
        lambda: Nim(),
        {"self_play": True, "batch_size": 8, "pool_every": 16, "eval_episodes": 2},
        {"default": Nim().observation_space("player_0")},
    ),
    "poca": (lambda: Crowd(), {"algo": "poca", "batch_size": 8}, CROWD),
    "dqn": ("CartPole-v1", {"algo": "dqn", "max_episode_steps": 10, **REPLAY}, POLE),
    "sac-critics": (
        "Pendulum-v1",
        {"algo": "sac", "critic_width": 4, **ON_HOST, **REPLAY, "batch_size": 32},
        PENDULUM,
    ),
    "hindsight": (
        lambda: Reach(),
        {"algo": "td3", "her": True, **REPLAY, "n_step": 1},
        {"default": Reach.observation_space},
    ),
    "signals": (
        "CartPole-v1",
        {"bonus": "rnd", "gail_weight": 0.5, "demonstrations": "shown.npz", "batch_size": 8}
        | ON_HOST,
        POLE,
    ),
}
FORMAT_3 = {
    "auto-gamma": (
        "Pendulum-v1",
        {"max_episode_steps": 10, "batch_size": 8, "keep_policies": 2},
        PENDULUM,
    ),
    "sac-auto-gamma": (
        "Pendulum-v1",
        {"algo": "sac", "critic_width": 4, **ON_HOST, **REPLAY, "batch_size": 32},
        PENDULUM,
    ),
    "pointer": (lambda: Pick(), {"entities": True, "batch_size": 8}, {"default": ROWS}),
    "limits": (
        lambda: Costly(),
        {"cost_limit": 1, "smoothness": 0.1, "action_repeat": 2, "batch_size": 8},
        {"default": Reach.observation_space},
    ),
    "klent": (
        lambda: Duel(),
        {"algo": "klent", "self_play": True, "batch_size": 8, "eval_episodes": 2},
        {"default": Duel.observation_space},
    ),
    **{name: FORMAT_2[name] for name in ("memory", "self-play", "poca", "hindsight", "signals")},
}
RUNS = {1: FORMAT_1, 2: FORMAT_2, 3: FORMAT_3}


def actions_of(run_dir, observation_spaces):
    """What each policy does on some fixed observations. Seeded samples show the odds of choices."""
    actions = {}
    for name, space in observation_spaces.items():
        for which in ("best", "last"):
            policy = canter.load(run_dir, which, name=name)
            policy.reset(seed=0)
            mask = [1, 1] if isinstance(space, spaces.Discrete) else None  # Nim's.
            actions[f"{name} {which}"] = [
                np.ravel(policy.act(_observation(space, index), mask=mask, **options)).tolist()
                for index in range(8)
                for options in ({}, {"deterministic": False})
            ]
    return actions


def _observation(space, index):
    if isinstance(space, tuple):
        return tuple(_observation(part, index) for part in space)
    if isinstance(space, spaces.Dict):
        return {key: _observation(part, index + len(key)) for key, part in space.items()}
    if isinstance(space, spaces.Discrete):
        return index % space.n
    share = (np.arange(space.low.size).reshape(space.shape) * 7 + index * 3) % 11 / 10
    return (space.low + share * (space.high - space.low)).astype(space.dtype)


def play(agent, steps):
    """Two pendulums take turns, so that the agent's rollouts have edges within episodes."""
    envs = [gymnasium.make("Pendulum-v1", max_episode_steps=7) for _ in range(2)]
    latest = [env.reset(seed=index)[0] for index, env in enumerate(envs)]
    for step in range(steps):
        index = step % 2
        result = envs[index].step(agent.act(latest[index], agent_id=index))
        agent.observe(result[1], result[0], *result[2:4], agent_id=index)
        latest[index] = envs[index].reset()[0] if result[3] else result[0]


def unity_command(steps):
    Path("basic.yaml").write_text(BASIC.format(steps=steps))
    game = ["--env", str(BUILDS / "Basic"), "--seed", "0"]
    return ["unity", "basic.yaml", *game, "--results-dir", ".", "--run-id", "unity"]


def observation_spaces(version):
    others = {"offline": {"default": UNIT}, "imported": PENDULUM, "clone": POLE}
    return {name: own for name, (_, _, own) in RUNS[version].items()} | {
        **(others if version >= 3 else {}),
        "agent": PENDULUM,
        "unity": {"Basic": (spaces.Box(0, 1, (20,)),)},
        "sweep/a2c,seed=1": PENDULUM,
    }


def folder_of(version):
    return Path(__file__).parent / "runs" / "fixtures" / f"format-{version}"


def save_runs_that_did_not_play():
    level, fill = np.random.default_rng(0).random((2, 200))
    table = {"level": level, "fill": fill, "profit": level * fill, "day": np.arange(200) // 10}
    columns = {"observations": "level", "actions": "fill", "reward": "profit", "episode": "day"}
    canter.offline(pandas.DataFrame(table), **columns, hidden=[4], steps=32, out="offline")
    canter.imitate("CartPole-v1", demonstrations="shown.npz", hidden=[4], out="clone")
    model = Path(__file__).parent / "importers" / "fixtures" / "baselines" / "dqn" / "model.zip"
    canter.import_model(model, normalizer=model.with_name("stats.pkl"), out="imported")


def save_all(version):
    seen = np.linspace(-0.1, 0.1, 80).reshape(20, 4)
    np.savez("shown.npz", observations=seen, actions=np.arange(20) % 2)
    for name, (env, settings, _) in RUNS[version].items():
        canter.train(env, steps=32, out=name, **TINY | settings)
    env = gymnasium.make("Pendulum-v1")
    agent = canter.Agent(env.observation_space, env.action_space, hidden=[4], rollout_steps=16)
    play(agent, 38)
    agent.save("agent")
    run_python("-m", "canter", *unity_command(100), check=True)
    canter.sweep("Pendulum-v1", steps=32, out="sweep", **SWEEP)
    if version >= 3:
        save_runs_that_did_not_play()
    actions = {name: actions_of(name, own) for name, own in observation_spaces(version).items()}
    Path("actions.json").write_text(json.dumps(actions))


if __name__ == "__main__":
    os.chdir(scratch := tempfile.mkdtemp())
    save_all(int(sys.argv[1]))
    left_out = shutil.ignore_patterns("curve.png", ".lock", "*.log", "basic.yaml", "shown.npz")
    shutil.copytree(scratch, folder_of(sys.argv[1]), ignore=left_out, dirs_exist_ok=True)
