"""The actor and the critics in each of Stable-Baselines3's kinds of policy."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from canter.importers.model import Body, Camera, Linear, StateDict, stacked_outputs
from canter.importers.stable_baselines.attributes import Attributes
from canter.policy.actions import ActionWriter
from canter.policy.critics import TWINS

_STRIDES = (4, 2, 1)  # NatureCNN's.


class Saved(NamedTuple):
    data: Attributes
    options: Mapping[str, Any]  # Its policy_kwargs.
    weights: StateDict
    leaves: Mapping[tuple, int]  # The index of each leaf of the observation, by its path.
    actions: ActionWriter


def _cameras(saved: Saved, extractor: str) -> dict[int, Camera]:
    cameras, weights = {}, saved.weights
    for path, leaf in saved.leaves.items():
        name = ".".join([extractor, *(f"extractors.{key}" for key in path)])
        if convolutions := weights.sequence(f"{name}.cnn"):
            cameras[leaf] = Camera(
                convolutions, _STRIDES, weights.linear(f"{name}.linear.0"), "relu"
            )
    return cameras


def _whole(saved: Saved, extractor: str, name: str) -> Body:
    """A network that is one `nn.Sequential`."""
    *layers, output = saved.weights.sequence(name)
    return Body(_cameras(saved, extractor), layers, output)


def _twins(saved: Saved) -> dict[str, Body]:
    """DDPG has one critic, which then stands for both."""
    names = "critic.qf0", f"critic.qf{int('critic.qf1.0.weight' in saved.weights)}"
    bodies = (_whole(saved, "critic.features_extractor", name) for name in names)
    return dict(zip(TWINS, bodies, strict=True))


def _std_by_feature(saved: Saved, name: str, size: int) -> np.ndarray:
    log_std = saved.weights[name].T.astype(np.float64)
    std = np.exp(log_std)
    if saved.options.get("use_expln"):
        std = np.where(log_std > 0, np.log1p(np.abs(log_std)) + 1, std)
    return np.broadcast_to(std, (size, std.shape[1]))


def _with_blank_std(means: Linear) -> Linear:
    return stacked_outputs(means, Linear(*map(np.zeros_like, means)))


def _actor_critic(saved: Saved) -> dict[str, Any]:
    weights, actions = saved.weights, saved.actions
    shared = weights.sequence("mlp_extractor.shared_net")  # Before version 1.8.

    def body(role: str, network: str, output: Linear, lstm: str) -> Body:
        own = f"{role}_features_extractor"
        cameras = _cameras(saved, own if weights.under(own) else "features_extractor")
        layers = shared + weights.sequence(f"mlp_extractor.{network}")
        return Body(cameras, layers, output, cells=weights.lstm(lstm))

    output, found = weights.linear("action_net"), dict[str, Any](head="free_std")
    if size := actions.continuous_size:
        # Before version 2, `squash_output` without gSDE only scaled the means to the bounds.
        found["scales_actions"] = bool(saved.options.get("squash_output"))
        if not saved.data.get("use_sde"):
            found["head_weights"] = {"log_std": weights["log_std"]}
        else:
            found["std_by_feature"] = _std_by_feature(saved, "log_std", size)
            if found["scales_actions"]:
                found["head"], output = "squashed", _with_blank_std(output)
    elif len(output.bias) < sum(actions.branches):  # MultiBinary: one logit, for 1 against 0.
        pairs = (np.stack([np.zeros_like(own), own], axis=1) for own in output)
        output = Linear(*(own.reshape(-1, *own.shape[2:]) for own in pairs))
    actor = body("pi", "policy_net", output, "lstm_actor")
    critic = body("vf", "value_net", weights.linear("value_net"), "lstm_critic")
    fits = len(critic.cells) == len(actor.cells) and found["head"] == "free_std"
    algo = (
        "sac" if found["head"] == "squashed" else "a2c" if "batch_size" not in saved.data else "ppo"
    )
    return found | {"actor": actor, "critics": {"trunk": critic} if fits else {}, "algo": algo}


def _dqn(saved: Saved) -> dict[str, Any]:
    actor = _whole(saved, "q_net.features_extractor", "q_net.q_net")
    epsilon = np.array([saved.data.number("exploration_final_eps") or 0.0])
    return {"algo": "dqn", "head": "greedy", "actor": actor, "head_weights": {"epsilon": epsilon}}


def _td3(saved: Saved) -> dict[str, Any]:
    actor = _whole(saved, "actor.features_extractor", "actor.mu")
    found = {"algo": "td3", "head": "bounded", "actor": actor, "critics": _twins(saved)}
    return found | {"head_weights": {"log_std": np.log([0.1])}}  # Canter's own exploration.


def _sac(saved: Saved) -> dict[str, Any]:
    weights, found = saved.weights, dict[str, Any](algo="sac", head="squashed")
    if saved.data.get("use_sde"):
        if is_clipped := "actor.mu.0.weight" in weights:
            found["mean_limit"] = float(saved.options.get("clip_mean", 2.0))
        output = _with_blank_std(weights.linear("actor.mu.0" if is_clipped else "actor.mu"))
        size = saved.actions.continuous_size
        found["std_by_feature"] = _std_by_feature(saved, "actor.log_std", size)
    else:
        output = stacked_outputs(weights.linear("actor.mu"), weights.linear("actor.log_std"))
    cameras = _cameras(saved, "actor.features_extractor")
    actor = Body(cameras, weights.sequence("actor.latent_pi"), output)
    return found | {"actor": actor, "critics": _twins(saved)}


class Kind(NamedTuple):
    read: Callable[[Saved], dict[str, Any]]  # Gives "algo", and fields of a `Model`.
    activation: str  # Its default.
    needs_mask: bool = False


# By the module of the policy's class.
KINDS = {
    "stable_baselines3.common.policies": Kind(_actor_critic, "tanh"),
    "stable_baselines3.dqn.policies": Kind(_dqn, "relu"),
    "stable_baselines3.td3.policies": Kind(_td3, "relu"),
    "stable_baselines3.sac.policies": Kind(_sac, "relu"),
    "sb3_contrib.common.maskable.policies": Kind(_actor_critic, "tanh", needs_mask=True),
    "sb3_contrib.common.recurrent.policies": Kind(_actor_critic, "tanh"),
}
# The weights that neither acting nor Canter's critics need.
UNUSED = (
    r"(features_extractor|(actor\.)?sde_features_extractor|critic|(q_net|actor|critic)_target)\."
)
