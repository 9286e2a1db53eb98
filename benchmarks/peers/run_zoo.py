"""Trains Stable-Baselines3 or SBX with the RL Zoo's settings, and logs evaluations as Canter does.

Usage: python -m benchmarks.peers.run_zoo LIBRARY ENV STEPS_BETWEEN_EVALUATIONS OPTIONS_AS_JSON
"""

from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.peers.protocol import arguments, prepare


class Recipe(NamedTuple):
    keywords: dict[str, Any]  # Of the algorithm's class.
    falling: tuple[str, ...] = ()  # Keywords that fall linearly to 0.
    copies: int = 1
    steps: int = 1_000_000
    normalize: bool = False
    noise: float = 0.0
    wide: bool = False  # The Zoo's network for PPO on MuJoCo.


# Those stored with the Zoo's trained agents, which earned its published scores. TD3 updated at the
# end of each episode, once for each of its steps.
_TD3 = {"learning_rate": 1e-3, "batch_size": 100, "learning_starts": 10_000, "gradient_steps": -1}
ZOO = {
    ("CartPole-v1", "ppo"): Recipe(
        {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "learning_rate": 1e-3}
        | {"clip_range": 0.2, "gamma": 0.98, "gae_lambda": 0.8},
        falling=("learning_rate", "clip_range"),
        copies=8,
        steps=100_000,
    ),
    ("Pendulum-v1", "td3"): Recipe(
        _TD3 | {"train_freq": 200, "gamma": 0.98, "buffer_size": 200_000}, steps=20_000, noise=0.1
    ),
    ("LunarLander-v3", "ppo"): Recipe(
        {"n_steps": 1024, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01},
        copies=16,
    ),
    ("Hopper-v5", "ppo"): Recipe(
        {"n_steps": 512, "batch_size": 32, "n_epochs": 5, "learning_rate": 9.81e-5, "gamma": 0.999}
        | {"gae_lambda": 0.99, "ent_coef": 0.0023, "vf_coef": 0.84, "max_grad_norm": 0.7},
        normalize=True,
        wide=True,
    ),
    ("HalfCheetah-v5", "sac"): Recipe({"learning_starts": 10_000}),
    ("HalfCheetah-v5", "td3"): Recipe(_TD3 | {"train_freq": 1000}),
}


def network(library: str, algo: str, is_wide: bool) -> dict[str, Any]:
    """Where SBX's defaults differ from Stable-Baselines3's, the latter are given."""
    if not is_wide:
        return {"td3": {"net_arch": [400, 300]}, "ppo": {"ortho_init": True}}.get(algo, {})
    if library == "sb3":
        from torch.nn import ReLU as relu
    else:
        from flax.linen import relu
    return {"net_arch": [256, 256], "activation_fn": relu, "log_std_init": -2, "ortho_init": False}


def train(library: str, env_id: str, interval: int, options: dict[str, Any]) -> None:
    import numpy as np
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.utils import LinearSchedule
    from stable_baselines3.common.vec_env import VecNormalize

    algo, seed, episodes = options["algo"], options["seed"], options["episodes"]
    recipe = ZOO[env_id, algo]
    settings = recipe.keywords | {"policy_kwargs": network(library, algo, recipe.wide)}
    settings |= {name: LinearSchedule(settings[name], 0, 1) for name in recipe.falling}
    env = make_vec_env(env_id, recipe.copies, seed)
    # One copy for each episode: they are played side by side, which is the quickest way.
    test = make_vec_env(env_id, episodes, seed + 1000)
    if recipe.normalize:
        env = VecNormalize(env, gamma=settings["gamma"])
        test = VecNormalize(test, training=False, norm_reward=False)
        test.obs_rms = env.obs_rms
    if recipe.noise:
        zeros = np.zeros(env.action_space.shape)
        settings["action_noise"] = NormalActionNoise(zeros, zeros + recipe.noise)
    module = __import__("stable_baselines3" if library == "sb3" else "sbx")
    model = getattr(module, algo.upper())("MlpPolicy", env, seed=seed, **settings)

    Path("run").mkdir()
    with Path("run/metrics.csv").open("w", buffering=1) as log:
        print("step,eval_return", file=log)

        def evaluate(steps: int) -> None:
            print(f"{steps},{evaluate_policy(model, test, episodes)[0]}", file=log)

        def evaluate_if_due(*_: Any) -> bool:
            # One step into a rollout, when the update before it is done.
            done = model.num_timesteps - env.num_envs
            if done > settings.get("learning_starts", 0) and done % interval == 0:
                evaluate(done)
            return True

        model.learn(recipe.steps, callback=evaluate_if_due)
        evaluate(model.num_timesteps)


if __name__ == "__main__":
    library, env_id, interval, options = arguments()
    prepare(options["switches"])
    train(library, env_id, interval, options)
