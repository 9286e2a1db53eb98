"""Small environments and helpers that several test files use."""

import csv
import io
import signal
import socket
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import canter
from canter.algorithms import create_algorithm
from canter.cli.main import main
from canter.config.config import build_config, read_settings
from canter.envs.contract import Behavior
from canter.envs.spaces import describe
from canter.native import library
from canter.policy.architecture import Architecture
from canter.policy.blocks.dense import fan_in
from canter.runs.checkpoints import read_checkpoint
from canter.runs.folder import RunFolder

UNIT = spaces.Box(-1.0, 1.0, (1,))
with_and_without_kernels = pytest.mark.parametrize(
    "instruction_set", [None, *library.supported()[-1:]]
)
# On Windows, a SIGTERM from outside ends a process at once.
SIGKILL = getattr(signal, "SIGKILL", signal.SIGTERM)

# A job in the background starts with Ctrl-C ignored.
AS_IN_A_TERMINAL = """
import signal, sys
from canter.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main())
"""

# Compiling is most of a short run. Runs with the same shapes share their compiled code.
TINY = {"preset": False, "hidden": [8], "num_envs": 2, "rollout_steps": 16, "final_episodes": 1}
TINY_TD3 = {"algo": "td3", "warmup_steps": 64, "batch_size": 16, "buffer_size": 32}
SHORT_PENDULUM = {"env": "Pendulum-v1", "max_episode_steps": 20, "noise_color": 1}
TINY_FLAGS = ["--hidden", "8", "--num-envs", "2", "--rollout-steps", "16", "--final-episodes", "1"]
# The words of a small run on the environment in experiments/games.py.
SMALL_MATCH = "games.py:Match --algo a2c --hidden 4 --num-envs 1 --rollout-steps 16"
SMALL_MATCH += " --final-episodes 2"

_OFF_POLICY = {"steps": 2500, "warmup_steps": 500, "batch_size": 32, "tau": 0.05, "gamma": 0.5}
SOLVING = {
    "ppo": {"steps": 5120, "rollout_steps": 16, "batch_size": 64, "epochs": 4},
    "a2c": {"steps": 12800, "rollout_steps": 8},
    "td3": _OFF_POLICY | {"exploration_noise": 0.5},
    "sac": _OFF_POLICY,
    "dqn": _OFF_POLICY | {"rollout_steps": 4, "updates_per_step": 1},
}


class Counter(gymnasium.Env):
    """Counts 0, 1, 2, 3 and ends, with reward 1 a step. It reuses one buffer for observations."""

    observation_space = spaces.Box(0.0, 100.0, (1,))
    action_space = UNIT

    def __init__(self, length=3, terminated=False, truncated=True):
        self.length, self.ending = length, (terminated, truncated)
        self.buffer = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[:] = 0
        return self.buffer, {}

    def step(self, action):
        self.buffer += 1
        ending = self.ending if self.buffer[0] == self.length else (False, False)
        return self.buffer, 1.0, *ending, {}


class OneStep(gymnasium.Env):
    """A random observation, one action, and `reward(observation, action)`."""

    def __init__(self, observation_space, action_space, reward):
        self.observation_space, self.action_space = observation_space, action_space
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation, float(self.reward(self.observation, action)), True, False, {}


def behavior_of(observation_space, action_space):
    return Behavior(
        describe(observation_space, "observation"), describe(action_space, "action"), dense=True
    )


def make_algorithm(algo, observation_space=UNIT, action_space=UNIT, **settings):
    config = build_config({}, read_settings({"algo": algo, **settings}))
    return create_algorithm(config, behavior_of(observation_space, action_space))


def random_policy(observation_space, action_space, head="free_std", seed=0, **options):
    behavior = behavior_of(observation_space, action_space)
    options = {"hidden": (8,), "activation": "tanh", "normalize_observations": True} | options
    architecture = Architecture(*behavior[:2], head=head, **options)
    rng = np.random.default_rng(seed)
    weights = architecture.init(rng, fan_in, fan_in)
    weights["head.weight"] *= 4  # Enough to pass the bounds of actions.
    for name, size in architecture.observations.statistic_sizes.items():
        weights[f"{name}.mean"] = rng.normal(size=size).astype(np.float32)
        weights[f"{name}.scale"] = rng.uniform(0.01, 1, size).astype(np.float32)
    if head == "bounded":
        weights["log_std"] = np.float32([-2])
    return canter.Policy(architecture, weights)


def train_tiny(env, **settings):
    return canter.train(env, **TINY | {"steps": 320} | settings)


def train_to_solve(env, algo, **settings):
    """Train for long enough to solve a task of a step or two."""
    common = {"hidden": [32], "quiet": True, "eval_every": 0, "learning_rate": 5e-3}
    return canter.train(env, algo=algo, **common | SOLVING[algo] | settings)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def weights_of(run_dir, which="last"):
    return canter.load(run_dir, which)._weights


def state_of(run):
    return read_checkpoint(RunFolder.open(run), print)["trainer"]["learners"]["default"]["state"]


def same_weights(first, second):
    first, second = weights_of(first), weights_of(second)
    return first.keys() == second.keys() and all((first[key] == second[key]).all() for key in first)


def train_whole_and_resumed(env, stop_step, **settings):
    def interrupt(row):
        if row["step"] == stop_step:
            raise KeyboardInterrupt

    whole = canter.train(env, out="whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        canter.train(env, out="parts", callback=interrupt, **settings)
    return whole, canter.resume("parts")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run_command(words):
    """Run `canter` in this process. Unlike capsys, this works in a module's fixture."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(words)
    return Outcome(status, out.getvalue(), err.getvalue())


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Crowd(ParallelEnv):
    """walker_0 ends at step 2, and walker_1 is cut off at step 5. A flyer is there from step 2.

    Each is paid 1 for action 0 in the first three steps, and for action 1 after them.
    """

    possible_agents = ("walker_0", "walker_1", "flyer")

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2 if agent == "flyer" else 1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agents):
        return {agent: np.full(self.observation_space(agent).shape, self.time) for agent in agents}

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["walker_0", "walker_1"], 0
        return self.observe(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        rewards = {agent: float(action == (self.time > 2)) for agent, action in actions.items()}
        self.time += 1
        terminated = {agent: agent == "walker_0" and self.time == 2 for agent in actions}
        truncated = dict.fromkeys(actions, self.time == 5)
        self.agents = {2: ["walker_1", "flyer"], 5: []}.get(self.time, self.agents)
        return self.observe({*actions, *self.agents}), rewards, terminated, truncated, {}
