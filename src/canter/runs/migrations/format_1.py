"""From format 1 to format 2."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from canter.runs.migrations.renaming import renamed
from canter.runs.tensor_files import Snapshot

# The settings that format 1 lacks, with the values that its runs had in effect.
ADDED_SETTINGS: dict[str, Any] = {
    "demonstrations": None,
    "ignore_observations": (),
    "hook": None,
    "self_play": False,
    "opponent": None,
    "pool_size": 10,
    "pool_every": None,
    "latest_share": 0.5,
    "averaging": 0.0,
    "eval_env": None,
    "eval_env_option": {},
    "keep_policies": 0,
    "tracker": None,
    "kernels": False,
    "instruction_set": "auto",
    "precision": "float32",
    "overlap": False,
    "critic_hidden": None,
    "critic_observations": (),
    "sparse_scaling": False,
    "memory": None,
    "memory_size": 64,
    "sequence_length": 32,
    "bonus": None,
    "bonus_weight": 1.0,
    "cloning_weight": 1.0,
    "cloning_share": 0.5,
    "gail_weight": 0.0,
    "task_weight": 1.0,
    "critic_warmup": None,
    "std_floor": False,
    "kl_limit": None,
    "prioritized_replay": False,
    "priority_exponent": 0.6,
    "importance_exponent": 0.4,
    "her": False,
    "critic_width": None,
    "initial_epsilon": 1.0,
    "final_epsilon": 0.03,
    "epsilon_steps": 20000,
}
REMOVED_SETTINGS: tuple[str, ...] = ()

_KEYS = {"standings": "scores", "standing": "scores", "looked_at": "reported_at"}
_COLLECTION = {"copies.observation": "memory.frames", "noise": "memory.noise"}


def checkpoint(saved: Snapshot, settings: Mapping[str, Any]) -> Snapshot:
    saved = renamed(saved, _KEYS)
    if "position" in saved:
        saved["position"] = renamed(saved["position"], _KEYS)
    trainer = saved.get("trainer", {})
    if "collection" in trainer:
        trainer["collection"] = renamed(trainer["collection"], _COLLECTION)
    for learner in trainer.get("learners", {}).values():
        state = learner["state"] = renamed(learner["state"], {"owed": "update_remainder"})
        # It has the mean and the variance of returns, in place of their root mean square.
        if (variance := state.get("normalizer.returns.variance")) is not None:
            value = np.hypot(np.sqrt(variance), state["normalizer.returns.mean"])
            state["normalizer.returns.value"] = np.asarray(value)
    return saved
