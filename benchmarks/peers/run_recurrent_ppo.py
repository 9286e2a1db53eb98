"""Prints RecurrentPPO's steps a second, for scores/memory.py. Arguments: seed, steps, threads."""

import sys
import time

import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.tasks.memory_envs import cartpole_without_velocities

if __name__ == "__main__":
    seed, steps, threads = map(int, sys.argv[1:])
    torch.set_num_threads(threads)
    network = {"lstm_hidden_size": 64, "net_arch": [64], "activation_fn": torch.nn.ReLU}
    env = VecNormalize(make_vec_env(cartpole_without_velocities, 8))
    work = {"n_steps": 32, "batch_size": 256, "n_epochs": 20}
    model = RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=network, seed=seed, **work)
    model.learn(256)
    started = time.perf_counter()
    model.learn(steps)
    print(steps / (time.perf_counter() - started))
