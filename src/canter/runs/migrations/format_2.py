"""From format 2 to format 3."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.policy.critics import ATOMS, GAMMA, UNIT
from canter.policy.images import channels_come_last, looks_like_image
from canter.policy.spaces import Leaf, map_leaves, space_from_data
from canter.runs.migrations.renaming import renamed
from canter.runs.tensor_files import Snapshot

# The settings that format 2 lacks, with the values that its runs had in effect.
ADDED_SETTINGS: dict[str, Any] = {
    "teams": {},
    "separate_policies": False,
    "long_gae_lambda": 0.98,
    "restart_dead_ends": False,
    "random_play": False,
    "baseline": None,
    "input_penalty": None,
    "entities": None,
    "presence": (),
    "pointer": "auto",
    "max_entities": 64,
    "cost_limit": None,
    "smoothness": None,
    "action_repeat": 1,
    "init_from": None,  # An Agent had none.
}
REMOVED_SETTINGS: tuple[str, ...] = ("image_detection",)

_STATE = {
    "signals": "auxiliary",
    "kl_coefficient": "adapted.kl_coefficient",
    "rate_factor": "adapted.rate_factor",
}
_OVERFLOW = {"transitions.teamwork": "transitions.extras.teamwork"}
_MAY_LACK = ["normalizer.ranges.", "networks.statistics"]  # Those start as in a new run.


def agent_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """With no horizon, a critic's warm-up never ended, and the actor never learned."""
    is_endless = settings.get("critic_warmup") and settings.get("steps") is None
    return settings | {"critic_warmup": None} if is_endless else settings


def checkpoint(saved: Snapshot, settings: Mapping[str, Any]) -> Snapshot:
    scores = saved.get("scores", {})
    for own in [scores] if "architecture" in saved else scores.values():  # An Agent has one.
        _upgrade_critic(own.get("best_critic", {}), settings)
    for learner in saved.get("trainer", {}).get("learners", {}).values():
        learner["state"], learner["may_lack"] = renamed(learner["state"], _STATE), _MAY_LACK
        if settings.get("clip_rewards"):  # Nothing says whether that changed a reward.
            learner["state"]["normalizer.ranges.has_clipped"] = np.asarray(True)
        learner["overflow"] = renamed(learner.get("overflow", {}), _OVERFLOW)
    if "architecture" in saved:  # An Agent's.
        saved["architecture"] = _with_images_marked(saved["architecture"])
    return saved


def policy(saved: Snapshot, settings: Mapping[str, Any]) -> Snapshot:
    """Format 1's policies are alike, but have no critic. Nothing chose how a policy acts."""
    architecture, critic = _with_images_marked(saved["architecture"]), saved.get("critic", {})
    architecture["critic_kind"] = _critic_kind(architecture["head"], critic)
    _upgrade_critic(critic, settings)
    return saved | {"architecture": architecture, "handover": {}}


def _upgrade_critic(critic: Snapshot, settings: Mapping[str, Any]) -> None:
    """It lacked its discount, and its unit ignored how rewards were weighted, mixed or clipped."""
    if UNIT in critic and "gamma" in settings:
        critic[GAMMA] = np.array([float(settings["gamma"])])
    if UNIT in critic and (settings.get("bonus") or settings.get("gail_weight")):
        is_own = settings["task_weight"] and "value.weight" in critic
        critic[UNIT] = critic[UNIT] / (settings["task_weight"] if is_own else np.nan)
    if UNIT in critic and settings.get("clip_rewards"):
        critic[UNIT] = critic[UNIT] * np.nan


def _critic_kind(head: str, weights: Collection[str]) -> str:
    if head == "greedy":
        return "actor"
    kinds = {"value.weight": "value", ATOMS: "distributional", "q1.value.weight": "twins"}
    return next((kind for name, kind in kinds.items() if name in weights), "none")


def _with_images_marked(architecture: Snapshot) -> Snapshot:
    """The rule "shape", which was format 1's only one, took any array with two long sides for an
    image. A leaf now says so itself, where today's rule would not find that."""
    data = dict(architecture)
    if data.pop("image_detection", "shape") != "shape" or data["image_layout"] != "auto":
        return data

    def marked(_: Any, leaf: Leaf) -> Leaf:
        if leaf.kind == "box" and not leaf.sensor and not looks_like_image(leaf):
            with suppress(CanterError):  # Only a mask can have had a shape that is ambiguous.
                if channels_come_last(leaf.shape, "auto") is not None:
                    return replace(leaf, is_image=True)
        return leaf

    space = map_leaves(marked, space_from_data(data["observation_space"]))
    return data | {"observation_space": asdict(space)}
