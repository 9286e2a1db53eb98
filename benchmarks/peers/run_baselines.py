"""Times Stable-Baselines3 or SBX on one workload."""

import time
from typing import Any

from benchmarks.peers.protocol import SUBPROCESSES, arguments, finish, prepare, watch_jax_compile


def build(library: str, env_id: str, settings: dict[str, Any]) -> Any:
    import numpy as np
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

    module = __import__("stable_baselines3" if library == "sb3" else "sbx")
    is_atari = "NoFrameskip" in env_id
    if is_atari:
        options = {
            "vec_env_cls": SubprocVecEnv if SUBPROCESSES in settings["switches"] else None,
            "wrapper_kwargs": {"terminal_on_life_loss": False},  # As in Canter.
        }
        env = VecFrameStack(
            make_atari_env(f"ale_py:{env_id}", settings["num_envs"], 0, **options), 4
        )
    else:
        env = make_vec_env(env_id, settings["num_envs"], seed=0)
    # Their default activations are the workloads': tanh for PPO and ReLU for the others.
    shared = {
        "batch_size": settings["batch_size"],
        "policy_kwargs": {"net_arch": settings["hidden"]},
        "seed": 0,
    }
    if settings["algo"] == "ppo":
        own = {"n_steps": settings["rollout_steps"], "n_epochs": settings["epochs"]}
        return module.PPO("CnnPolicy" if is_atari else "MlpPolicy", env, **shared, **own)
    if settings["algo"] == "dqn":
        return module.DQN(
            "MlpPolicy",
            env,
            learning_starts=settings["warmup_steps"],
            train_freq=settings["rollout_steps"],
            gradient_steps=round(
                settings["num_envs"] * settings["rollout_steps"] * settings["updates_per_step"]
            ),
            n_steps=settings["n_step"],
            **shared,
        )
    zeros = np.zeros(env.action_space.shape)
    return module.TD3(
        "MlpPolicy",
        env,
        learning_starts=settings["warmup_steps"],
        train_freq=settings["rollout_steps"],
        gradient_steps=settings["rollout_steps"],
        action_noise=NormalActionNoise(zeros, zeros + 0.1),
        **shared,
    )


if __name__ == "__main__":
    library, env_id, steps, settings = arguments()
    prepare(settings["switches"])
    compiling = watch_jax_compile() if library == "sbx" else []
    model = build(library, env_id, settings)
    # Past the warm-up and the first updates, in which SBX compiles.
    rollout = settings["num_envs"] * settings["rollout_steps"]
    model.learn(settings.get("warmup_steps", 0) + (1 + (library == "sbx")) * rollout)
    before, started = model.num_timesteps, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    finish(model.num_timesteps - before, time.perf_counter() - started, sum(compiling))
