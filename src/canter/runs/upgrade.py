"""Brings what an earlier Canter saved up to date: its settings, policies and checkpoints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canter.config.algorithms import ALGORITHMS
from canter.config.config import all_declarations, saved_names
from canter.config.yaml_files import read_yaml
from canter.policy.critics import UNIT
from canter.runs.tensor_files import Snapshot

# Format 1's names for parts of a checkpoint. They also match as prefixes that end at a dot.
_FORMER_KEYS = {"standings": "scores", "standing": "scores", "looked_at": "reported_at"}
_FORMER_STATE = {"owed": "update_remainder"}
_FORMER_COLLECTION = {"copies.observation": "memory.frames", "noise": "memory.noise"}
# Arrays of a learner's state that format 1 lacks. They start as they do in a new run.
ADDED_TO_STATE = ("normalizer.ranges.", "networks.statistics")


def upgraded_settings(settings: Mapping[str, Any], by_agent: bool) -> dict[str, Any]:
    """Add the settings that are newer than the run, with the values that it had in effect."""
    known = all_declarations().values()
    former = {new.name: new.formerly for new in known if new.formerly is not ...}
    in_effect = saved_names({**former, **settings}, by_agent)
    lacking = [name for name in in_effect if name in former and name not in settings]
    return {**settings, **{name: former[name] for name in lacking}}


def upgraded_policy(saved: Snapshot, config: str | None) -> Snapshot:
    """Before format 3, nothing chose how a policy acts, and its unit ignored how its rewards
    had been weighted or clipped."""
    if "handover" in saved:
        return saved
    had = read_yaml(config.encode(), Path("run.json")) if config else {}
    if UNIT in saved.get("critic", ()) and (had.get("bonus") or had.get("gail_weight")):
        is_own = had["task_weight"] and not ALGORITHMS[had["algo"]].learns_from_replay
        saved["critic"][UNIT] = saved["critic"][UNIT] / (had["task_weight"] if is_own else np.nan)
    if UNIT in saved.get("critic", ()) and had.get("clip_rewards"):
        saved["critic"][UNIT] = saved["critic"][UNIT] * np.nan
    return saved | {"handover": {}}


def upgraded_checkpoint(saved: Snapshot) -> Snapshot:
    """Return the checkpoint in the current format. A current checkpoint is unchanged."""
    saved = _renamed(saved, _FORMER_KEYS)
    if "position" in saved:
        saved["position"] = _renamed(saved["position"], _FORMER_KEYS)
    trainer = saved.get("trainer", {})
    if "collection" in trainer:
        trainer["collection"] = _renamed(trainer["collection"], _FORMER_COLLECTION)
    for learner in trainer.get("learners", {}).values():
        state = learner["state"] = _renamed(learner["state"], _FORMER_STATE)
        # Format 1 has the mean and the variance of returns, in place of their root mean square.
        if (variance := state.get("normalizer.returns.variance")) is not None:
            value = np.hypot(np.sqrt(variance), state["normalizer.returns.mean"])
            state["normalizer.returns.value"] = np.asarray(value)
    return saved


def _renamed(saved: Snapshot, names: Mapping[str, str]) -> Snapshot:
    def new_name(key: str) -> str:
        for former, present in names.items():
            if key == former or key.startswith(f"{former}."):
                return present + key.removeprefix(former)
        return key

    return {new_name(key): value for key, value in saved.items()}
