"""Has Stable-Baselines3 save a tiny model of each kind, beside what its own `predict` does.

Usage, under the peer's interpreter: python -m benchmarks.peers.save_baselines FOLDER [KIND ...]
"""

import io
import json
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

from benchmarks.tasks.noise_envs import Noise

LSTM = {"lstm_hidden_size": 5}
FEATURES = {"features_extractor_kwargs": {"features_dim": 7}}
MIXED = {"features_extractor_kwargs": {"cnn_output_dim": 7}}
# The algorithm, its policy, the spaces, policy_kwargs, and wrappers from the inside out.
KINDS = {
    "ppo": (PPO, "Mlp", "amounts", {"net_arch": {"pi": [6, 5], "vf": [4]}}, "normalize"),
    "ppo_linear": (PPO, "Mlp", "choices", {"net_arch": []}, ""),
    "ppo_bits": (PPO, "Mlp", "bits", {"activation_fn": nn.ELU}, "normalize"),
    "ppo_sde": (PPO, "Mlp", "amounts", {"activation_fn": nn.SiLU}, "normalize sde"),
    "ppo_squashed": (PPO, "Mlp", "amounts", {"squash_output": True, "full_std": False}, "sde"),
    "ppo_stack_first": (PPO, "Mlp", "choice", {"activation_fn": nn.GELU}, "stack normalize"),
    "ppo_stack_last": (PPO, "Mlp", "amounts", {"activation_fn": nn.Mish}, "normalize stack"),
    "ppo_thumbnail": (PPO, "Mlp", "thumbnail", {"activation_fn": nn.SELU}, "stack"),
    "ppo_floats": (PPO, "Cnn", "floats", FEATURES | {"normalize_images": False}, ""),
    "ppo_all": (PPO, "MultiInput", "all", MIXED, "normalize"),
    "a2c": (A2C, "Mlp", "choice", {"activation_fn": nn.LeakyReLU}, ""),
    "a2c_parts": (A2C, "MultiInput", "parts", {"activation_fn": nn.Sigmoid}, "normalize"),
    "a2c_colour": (A2C, "Cnn", "colour", FEATURES | {"share_features_extractor": False}, "stack"),
    "dqn": (DQN, "Mlp", "choice", {"activation_fn": nn.Softplus}, "normalize"),
    "dqn_picture": (DQN, "Cnn", "picture", FEATURES, "stack"),
    "td3": (TD3, "Mlp", "amounts", {"net_arch": {"pi": [5], "qf": [4, 4]}}, "normalize"),
    "td3_all": (TD3, "MultiInput", "all", MIXED, ""),
    "ddpg": (DDPG, "Mlp", "amounts", {}, ""),
    "sac": (SAC, "MultiInput", "parts", {}, "normalize"),
    "sac_sde": (SAC, "Mlp", "amounts", {"use_expln": True}, "sde"),
    "sac_colour": (SAC, "Cnn", "colour", FEATURES | {"share_features_extractor": True}, ""),
    "maskable": (MaskablePPO, "Mlp", "choices", {}, ""),
    "maskable_bits": (MaskablePPO, "Mlp", "bits", {}, "normalize"),
    "recurrent": (RecurrentPPO, "MlpLstm", "amounts", LSTM | {"n_lstm_layers": 2}, "normalize"),
    "recurrent_shared": (
        RecurrentPPO,
        "MultiInputLstm",
        "all",
        LSTM | MIXED | {"shared_lstm": True, "enable_critic_lstm": False},
        "normalize",
    ),
    "recurrent_picture": (
        RecurrentPPO,
        "CnnLstm",
        "picture",
        LSTM | FEATURES | {"enable_critic_lstm": False},
        "",
    ),
}
FRAMES, STEPS = 3, 16


def save(kind: str, folder: Path) -> None:
    algorithm, policy, task, options, wrappers = KINDS[kind]
    env_options = {"kind": task, "masks": algorithm is MaskablePPO}
    env, normalizer = make_vec_env(Noise, env_kwargs=env_options, seed=0), None
    for wrapper in wrappers.split():
        if wrapper == "stack":
            env = VecFrameStack(env, FRAMES)
        if wrapper == "normalize":
            keys = ["speed"] if policy.startswith("Multi") else None
            env = normalizer = VecNormalize(env, clip_obs=1.5, epsilon=1e-2, norm_obs_keys=keys)
    settings = {"buffer_size": 64, "learning_starts": 16, "batch_size": 8}
    if algorithm not in (DQN, TD3, DDPG, SAC):
        settings = {"n_steps": 16} | ({} if algorithm is A2C else {"batch_size": 16})
    settings |= {"use_sde": True} if "sde" in wrappers else {}
    options = {"net_arch": [6, 5]} | options
    model = algorithm(f"{policy}Policy", env, policy_kwargs=options, seed=0, **settings).learn(32)
    with torch.no_grad():
        for name, weight in model.policy.named_parameters():
            size = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.2
            # A few different values, so that the files are small once they are compressed.
            weight.copy_(torch.randint(-1, 2, weight.shape) * size * (1.5 - ("log_std" in name)))
    folder.mkdir(parents=True, exist_ok=True)
    optimizers = [name for name in model._get_torch_save_params()[0] if "optimizer" in name]
    model.save(
        folder / "model.zip",
        exclude=[*optimizers, "lr_schedule", "clip_range", "exploration_schedule"],
    )
    compress(folder / "model.zip", model if kind == "td3" else None)
    if normalizer:
        normalizer.training = False
        normalizer.save(folder / "stats.pkl")
    settings = {"env_option": env_options} | (
        {"frame_stack": FRAMES} if "stack" in wrappers else {}
    )
    record = {"settings": settings} | play(model, env, normalizer)
    (folder / "expected.json").write_text(json.dumps(record) + "\n")


def compress(path: Path, in_old_format: Any) -> None:
    """Given a model, it also writes its weights as PyTorch did before 1.6."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if in_old_format:
        weights, old = in_old_format.policy.state_dict(), io.BytesIO()
        torch.save(weights, old, _use_new_zipfile_serialization=False)
        members["policy.pth"] = old.getvalue()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in members.keys() - {"system_info.txt"}:
            archive.writestr(name, members[name])


def play(model: Any, env: Any, normalizer: VecNormalize | None) -> dict[str, list]:
    """The episodes are those of `Noise`, after a reset with the seed 1."""
    env.seed(1)
    observation, done, state, actions, values = env.reset(), np.ones(1, bool), None, [], []
    unit = np.sqrt(normalizer.ret_rms.var + normalizer.epsilon) if normalizer else 1
    for _ in range(STEPS):
        masks = (
            {"action_masks": env.env_method("action_masks")[0]}
            if isinstance(model, MaskablePPO)
            else {}
        )
        action, state = model.predict(observation, state, done, deterministic=True, **masks)
        if not isinstance(model, RecurrentPPO):
            values.append(float(unit * value_of(model, observation, action)))
        actions.append(np.ravel(action).tolist())
        observation, _, done, _ = env.step(action)
    return {"actions": actions, "values": values}


@torch.no_grad()
def value_of(model: Any, observation: Any, action: np.ndarray) -> float:
    given = model.policy.obs_to_tensor(observation)[0]
    if isinstance(model, DQN):
        return model.q_net(given).max().item()
    if isinstance(model, TD3 | SAC):
        scaled = torch.as_tensor(model.policy.scale_action(action))
        return min(q.item() for q in model.critic(given, scaled))
    return model.policy.predict_values(given).item()


if __name__ == "__main__":
    for name in sys.argv[2:] or KINDS:
        save(name, Path(sys.argv[1], name))
