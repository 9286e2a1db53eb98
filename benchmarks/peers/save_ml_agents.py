"""Has mlagents-learn's own trainers save a tiny behaviour of each kind, without a game.

Usage, under the peer's interpreter: python -m benchmarks.peers.save_ml_agents FOLDER [KIND ...]
"""

import sys
from pathlib import Path

import torch
import yaml
from mlagents.plugins.trainer_type import register_trainer_plugins
from mlagents.trainers.behavior_id_utils import BehaviorIdentifiers
from mlagents.trainers.settings import RunOptions
from mlagents_envs import base_env
from mlagents_envs.base_env import DimensionProperty as Axis

MEMORY = {"memory": {"memory_size": 6, "sequence_length": 4}}
STRENGTH = 2.0
CAMERA = (2, 23, 21)
# The trainer, the sensors' shapes, the continuous actions, the branches and network_settings.
KINDS = {
    "Ball": ("ppo", [(8,)], 2, (), {"normalize": True}),
    "Plain": ("ppo", [(3,), (2,)], 0, (3,), {"num_layers": 1}),
    "Hybrid": ("ppo", [(3,), CAMERA, (2,)], 2, (3, 2), {"normalize": True, **MEMORY}),
    "Shared": ("ppo", [(3,)], 1, (), {"normalize": True, **MEMORY}),
    "Nature": ("ppo", [(1, 40, 37), (3, 36, 36)], 1, (3,), {"vis_encode_type": "nature_cnn"}),
    "Board": ("ppo", [(2, 6, 7)], 1, (4,), {"vis_encode_type": "match3"}),
    "Flat": ("ppo", [(2,), (2, 6, 7)], 1, (), {"vis_encode_type": "fully_connected"}),
    "Soft": ("sac", [(3,), (2,)], 2, (3,), {"normalize": True}),
    "SoftCamera": ("sac", [CAMERA], 2, (), {}),
    "SoftMemory": ("sac", [(3,)], 0, (3, 2), MEMORY),
    "Team": ("poca", [(3,)], 1, (3,), {"normalize": True}),
    "TeamMemory": ("poca", [(3,), CAMERA], 1, (3,), MEMORY),
    "Buffer": ("ppo", [(3,), (4, 2)], 1, (), {}),
    "Resnet": ("ppo", [CAMERA], 1, (), {"vis_encode_type": "resnet"}),
}
AXES = {
    1: (Axis.NONE,),
    2: (Axis.VARIABLE_SIZE, Axis.NONE),
    3: (Axis.NONE, Axis.TRANSLATIONAL_EQUIVARIANCE, Axis.TRANSLATIONAL_EQUIVARIANCE),
}


def save(name: str, results: Path, trainers: dict[str, type]) -> None:
    kind, shapes, continuous, branches, network = KINDS[name]
    section = {"trainer_type": kind, "network_settings": {"hidden_units": 8} | network}
    section["reward_signals"] = {"extrinsic": {"gamma": 0.95, "strength": STRENGTH}}
    section |= {"hyperparameters": {"shared_critic": True}} if name == "Shared" else {}
    options = RunOptions.from_dict({"behaviors": {name: section}})
    settings, folder = options.behaviors[name], results / name.lower()
    trainer = trainers[kind](name, 1, settings, True, False, 0, str(folder / name))
    sensors = [
        base_env.ObservationSpec(shape, AXES[len(shape)], base_env.ObservationType.DEFAULT, "")
        for shape in shapes
    ]
    spec = base_env.BehaviorSpec(sensors, base_env.ActionSpec(continuous, branches))
    identifiers = BehaviorIdentifiers.from_name_behavior_id(f"{name}?team=0")
    trainer.add_policy(identifiers, policy := trainer.create_policy(identifiers, spec))
    torch.manual_seed(0)
    with torch.no_grad():
        for module in trainer.model_saver.modules.values():
            for weight in module.parameters() if isinstance(module, torch.nn.Module) else ():
                if weight.requires_grad:  # A few different values compress well.
                    size = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.2
                    weight.copy_(torch.randint(-1, 2, weight.shape) * size * 2)
            for part in module.modules() if isinstance(module, torch.nn.Module) else ():
                if hasattr(part, "running_mean"):
                    part.update(
                        torch.linspace(-0.2, 0.6, 20)[:, None]
                        * (1 + torch.arange(len(part.running_mean)))
                    )
    policy.set_step(1_000)
    trainer.save_model()
    if kind == "ppo":  # The first value of an episode, in which every reading is 0.2.
        given = [torch.full((1, *shape), 0.2) for shape in shapes]
        memory = torch.zeros(1, 1, policy.m_size)
        value = trainer.optimizer.critic.critic_pass(given, memory)[0]["extrinsic"].item()
        (folder / "value.txt").write_text(f"{value / STRENGTH}\n")
    for numbered in (folder / name).glob(f"{name}-*"):
        numbered.unlink()
    (folder / "configuration.yaml").write_text(
        yaml.dump({"behaviors": options.as_dict()["behaviors"]})
    )


if __name__ == "__main__":
    types, _ = register_trainer_plugins()
    for behavior in sys.argv[2:] or KINDS:
        save(behavior, Path(sys.argv[1]), types)
