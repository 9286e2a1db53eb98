"""Scores on tasks that need memory, and speed beside sb3-contrib's RecurrentPPO.

Usage: python -m benchmarks.scores.memory TRIAL ...

Keep the machine idle for `speed`.
"""

import subprocess
from functools import partial
from typing import Any

from benchmarks.harness.processes import child_environment
from benchmarks.harness.trials import main, summary, train
from benchmarks.peers.libraries import command_for
from benchmarks.tasks import memory_envs as envs

# The RL Zoo's shape for its tasks without velocities: an LSTM of 64 and a layer of 64.
SAME_WORK = {"num_envs": 8, "rollout_steps": 32, "batch_size": 256, "epochs": 20, "hidden": [64]}
TIMED_STEPS = 10_240


def score(env: Any, steps: int, seed: int, **settings: Any) -> str:
    settings = {"memory": "gru", "final_episodes": 100} | settings
    return summary(train(env, seed, steps=steps, **settings))


def speed(seed: int) -> str:
    command = [*command_for("sb3", "run_recurrent_ppo"), str(seed), str(TIMED_STEPS)]
    output_of = partial(subprocess.check_output, env=child_environment())
    theirs = max(float(output_of([*command, threads])) for threads in "12")
    settings = SAME_WORK | {"memory": "lstm", "memory_size": 128, "activation": "relu"}
    env, steps = envs.cartpole_without_velocities, 3 * TIMED_STEPS
    ours = train(env, seed, steps=steps, eval_every=0, **settings).steps_per_second
    return f"Canter {ours:,.0f} steps a second, RecurrentPPO {theirs:,.0f}: {ours / theirs:.1f}x"


TRIALS = {
    "cartpole": partial(score, envs.cartpole_without_velocities, 99_000),
    "pendulum": partial(score, envs.pendulum_without_velocity, 299_000),
    "pendulum-sac": partial(score, envs.pendulum_without_velocity, 15_000, algo="sac"),
    "pendulum-td3": partial(score, envs.pendulum_without_velocity, 15_000, algo="td3"),
    "repeat": partial(score, envs.repeat_previous, 200_000),
    "cue": partial(score, envs.Cue, 100_000),
    "cue-lstm": partial(score, envs.Cue, 100_000, memory="lstm"),
    "cue-without-memory": partial(score, envs.Cue, 100_000, memory=None),
    "speed": speed,
}

if __name__ == "__main__":
    main(TRIALS, __doc__)
