"""Recognises the names and the files of Stable-Baselines3, and says what Canter has instead.

The nearest spelling would mislead here: n_steps is not n_step, and target_kl is not target_noise.
"""

from collections.abc import Mapping
from typing import Any

from canter.errors import CanterError

PAGE = "docs/reference/stable-baselines3.md"

# Each completes "NAME is Stable-Baselines3's name. In Canter, ...".
ANSWERS = {
    "action_noise": "TD3 has exploration_noise, and noise_color 2 resembles Ornstein-Uhlenbeck",
    "activation_fn": "it is activation",
    "clip_range_vf": "clip_value turns that on, with clip_range as its range",
    "create_eval_env": "every run has one, and eval_env names another",
    "ent_coef": "it is entropy_weight. SAC always learns it, from initial_temperature",
    "env_kwargs": "it is env_option",
    "env_wrapper": "wrap the environment in your own function, and name that: my_env.py:make",
    "eval_freq": "it is eval_every, which counts the steps of all copies together",
    "exploration_final_eps": "it is final_epsilon",
    "exploration_fraction": "it is epsilon_steps, as a number of steps",
    "exploration_initial_eps": "it is initial_epsilon",
    "features_extractor_class": "it is encoder=, in JAX",
    "gradient_steps": "it is updates_per_step: gradient_steps / (train_freq × n_envs)",
    "learning_starts": "it is warmup_steps",
    "log_interval": "it is log_every, in steps",
    "log_std_init": "it is initial_std: exp(log_std_init), where the bounds are at ±1",
    "max_grad_norm": "it is max_gradient_norm",
    "n_envs": "it is num_envs",
    "n_epochs": "it is epochs",
    "n_eval_episodes": "it is eval_episodes",
    "n_steps": "it is rollout_steps for PPO and A2C, and n_step for TD3, SAC and DQN",
    "n_timesteps": "it is steps",
    "net_arch": "it is hidden, with critic_hidden for vf or qf",
    "noise_std": "it is exploration_noise",
    "noise_type": "noise_color 0 is normal noise, and 2 resembles Ornstein-Uhlenbeck",
    "norm_obs": "it is normalize_observations",
    "norm_reward": "it is normalize_rewards",
    "normalize": "that is normalize_observations and normalize_rewards, and both are on",
    "normalize_advantage": "it is normalize_advantages",
    "optimize_memory_usage": "replay always stores each frame once, so leave it out",
    "ortho_init": "PPO and A2C always start orthogonal, so leave it out",
    "policy": "the spaces choose the network, so leave it out",
    "policy_kwargs": "each is a setting: hidden, critic_hidden, activation and initial_std",
    "progress_bar": "progress is shown unless you give quiet",
    "reset_num_timesteps": "canter.resume carries a run on, and init_from starts from one",
    "rms_prop_eps": "RMSProp's ε is always 1e-5, so leave it out",
    "save_freq": "it is checkpoint_every, and keep_policies keeps earlier policies",
    "sde_sample_freq": "noise_color makes exploration persist",
    "share_features_extractor": "shared_trunk shares all the hidden layers",
    "stats_window_size": "means are always over 100 episodes, so leave it out",
    "target_entropy": "it is continuous_entropy_target, for each dimension of the action",
    "target_kl": "it is stop_kl: 1.5 × target_kl stops an update at the same point",
    "target_policy_noise": "it is target_noise",
    "target_update_interval": "targets move a little at every gradient step, by tau",
    "tensorboard_log": "every run has a tensorboard folder, inside out",
    "total_timesteps": "it is steps",
    "train_freq": "it is rollout_steps",
    "use_rms_prop": "it is optimizer: rmsprop",
    "use_sde": "noise_color makes exploration persist",
    "vec_env_cls": "workers puts the copies in other processes",
    "verbose": "progress is shown unless you give quiet",
    "vf_coef": "it is value_weight",
}


def answer_for(names: list[str]) -> str:
    """What Canter has for these names, which must all be in ANSWERS."""
    if len(names) == 1:
        text = f"{names[0]} is Stable-Baselines3's name. In Canter, {ANSWERS[names[0]]}. "
    else:
        lines = "".join(f"  {name}: {ANSWERS[name]}.\n" for name in names)
        text = f"These names are Stable-Baselines3's. In Canter:\n{lines}"
    return f"{text}See {PAGE}."


def refuse_foreign_settings(unknown: Mapping[Any, Any], source: str | None) -> None:
    """Raise if these keys, which are not Canter's, come from Stable-Baselines3 or its Zoo."""
    entries = [
        key
        for key, entry in unknown.items()
        if isinstance(entry, Mapping) and entry.keys() & {"n_timesteps", "policy", "n_envs"}
    ]
    if entries:
        raise CanterError(
            f"{source or 'That'} is in the form of the RL Baselines3 Zoo, with an entry for "
            f"{entries[0]}. Canter's configs hold one run, under its own names. {PAGE} has a "
            "table of them, and ports an entry of the Zoo."
        )
    spelled = (str(key).replace("-", "_") for key in unknown)
    if names := [name for name in spelled if name in ANSWERS]:
        raise CanterError(f"{source}: {answer_for(names)}" if source else answer_for(names))


def is_from_stable_baselines(thing: Any, class_name: str) -> bool:
    return any(
        kind.__name__ == class_name and kind.__module__.startswith("stable_baselines")
        for kind in type(thing).__mro__
    )
