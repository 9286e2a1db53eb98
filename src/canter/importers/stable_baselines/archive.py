"""Reads a model's .zip: its attributes are JSON in `data`, and its weights are in policy.pth."""

import base64
import io
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canter.config.on_policy import PPOSettings
from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.importers.files.opening import Archive, read_bytes
from canter.importers.files.pickles import NUMPY_NAMES, as_array, read_pickle
from canter.importers.files.torch import TorchFile
from canter.importers.model import Model, Part, StateDict
from canter.importers.stable_baselines import surroundings
from canter.importers.stable_baselines.networks import KINDS, UNUSED, Kind, Saved
from canter.importers.stable_baselines.normalizer import Normalizer, read_normalizer
from canter.importers.stable_baselines.spaces import check_actions, is_image, places_of, read_space
from canter.policy.actions import ActionWriter
from canter.policy.spaces import Leaf, field_name, walk
from canter.system.console import Console

LIBRARY = "Stable-Baselines3"
_ACTIVATIONS = {
    f"torch.nn.modules.activation.{theirs}": ours
    for theirs, ours in {
        **{name: name.lower() for name in ("Tanh", "ReLU", "ELU", "SELU", "GELU", "Sigmoid")},
        **{"Softplus": "softplus", "Mish": "mish", "SiLU": "swish", "LeakyReLU": "leaky_relu"},
    }.items()
}
_EXTRACTORS = [
    f"stable_baselines3.common.torch_layers.{name}"
    for name in ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
]
_CLONE_IT = "To bring it over, record its episodes, and clone them with `canter imitate`."


class Surroundings(NamedTuple):
    """What the user gave besides the model."""

    behavior: Behavior | None = None  # The environment's.
    is_registered: bool = False  # Whether that was given by its id.
    has_options: bool = False
    normalizer: str | None = None  # A path, or "none".
    frame_stack: int | None = None


def read_model(path: Path, given: Surroundings, console: Console) -> Model:
    archive = Archive(read_bytes(path), path)
    if "parameters" in archive.names:
        raise CanterError(f"{path} is from the first Stable Baselines, in TensorFlow. {_CLONE_IT}")
    data = json.loads(archive.read("data"))
    kind, options = _kind_of(data), data["policy_kwargs"]
    observations, paths = read_space(data["observation_space"], "observation", path)
    actions, _ = read_space(data["action_space"], "action", path)

    zoo = surroundings.read_zoo(path)
    surroundings.check_wrappers(zoo, given.is_registered, given.has_options, console.warn)
    behavior = given.behavior or Behavior(observations, actions, True, kind.needs_mask)
    frames = _frames(given, zoo, console)
    places = places_of(observations, behavior.observation_space, frames)
    check_actions(actions, behavior.action_space)
    if kind.needs_mask and not (behavior.separate_mask or ("action_mask",) in places):
        raise CanterError(
            "The model is a MaskablePPO, but the environment gives no masks. If the wrapper "
            "ActionMasker gave them, give the environment an action_masks method."
        )

    file = TorchFile(archive.read("policy.pth"), path)
    weights = StateDict(file.tensors(file.saved))
    leaves = {own: index for index, (own, _) in enumerate(walk(behavior.observation_space))}
    found = kind.read(Saved(data, options, weights, leaves, ActionWriter(behavior.action_space)))
    weights.check_all_taken(UNUSED, _CLONE_IT)

    normalizer = _normalizer(path, given.normalizer, zoo, data, console)
    if unknown := normalizer.statistics.keys() - set(paths):
        raise _other_normalizer(field_name(unknown.pop()))
    saved_leaves, cameras = dict(walk(observations)), found["actor"].cameras
    parts = [
        _part(
            own,
            saved_leaves[own],
            Part(leaves[own], places[own]),
            normalizer,
            options,
            cameras,
            frames,
        )
        for own in paths
    ]
    settings = {"algo": found.pop("algo")} | _settings(data, archive, path)
    return Model(
        LIBRARY,
        behavior._replace(separate_mask=behavior.separate_mask and kind.needs_mask),
        activation=_activation(options, kind),
        parts=parts,
        settings=settings,
        steps=int(data["num_timesteps"]),
        reward_unit=normalizer.reward_unit,
        frame_stack=frames,
        training_return=_training_return(data, path),
        **found,
    )


def _class_in(text: Any) -> str:
    """The name in "<class 'name'>", or else the text itself, without any address."""
    return re.sub(r"^<class '(.*)'>$| at 0x\w+", r"\1", str(text)[:200])


def _kind_of(data: Mapping[str, Any]) -> Kind:
    if (module := data["policy_class"]["__module__"]) not in KINDS:
        raise CanterError(
            f"The model's policy is a class from {str(module)[:200]!r}, which Canter cannot "
            "reproduce. It imports the standard policies of PPO, A2C, DQN, TD3, SAC, MaskablePPO "
            f"and RecurrentPPO. {_CLONE_IT}"
        )
    extractor = _class_in(data["policy_kwargs"].get("features_extractor_class", _EXTRACTORS[0]))
    if extractor not in _EXTRACTORS:
        raise CanterError(
            f"The model has the features extractor {extractor!r}, which Canter cannot reproduce. "
            f"{_CLONE_IT}"
        )
    return KINDS[module]


def _activation(options: Mapping[str, Any], kind: Kind) -> str:
    if "activation_fn" not in options:
        return kind.activation
    if (name := _class_in(options["activation_fn"])) not in _ACTIVATIONS:
        known = ", ".join(own.rpartition(".")[2] for own in _ACTIVATIONS)
        raise CanterError(
            f"The model has the activation {name!r}, and Canter has {known}. {_CLONE_IT}"
        )
    return _ACTIVATIONS[name]


def _frames(given: Surroundings, zoo: surroundings.Zoo, console: Console) -> int:
    if given.behavior:
        return given.frame_stack or zoo.frame_stack or 1
    if given.frame_stack:
        raise CanterError("To stack frames, Canter needs to see one. Give --env too.")
    if zoo.frame_stack:
        console.warn(
            f"{zoo.file} has frame_stack, so the policy takes frames as VecFrameStack gives them. "
            "With --env, it would stack them itself."
        )
    return 1


def _normalizer(
    model: Path, named: str | None, zoo: surroundings.Zoo, data: Mapping[str, Any], console: Console
) -> Normalizer:
    if named is not None:
        return (
            Normalizer({}) if named.lower() == "none" else read_normalizer(Path(named).expanduser())
        )
    # PPO and A2C keep a raw observation only if they were given a VecNormalize.
    can_tell = "gae_lambda" in data and data.get("_last_obs") and "_last_original_obs" in data
    had_one = data["_last_original_obs"] is not None if can_tell else None
    if (file := surroundings.find_normalizer(model, zoo, had_one)) is None:
        return Normalizer({})
    console.warn(f"Using the normaliser {file}. --normalizer names another file, or none.")
    return read_normalizer(file)


def _part(
    path: tuple,
    leaf: Leaf,
    plain: Part,
    normalizer: Normalizer,
    options: Mapping[str, Any],
    cameras: Mapping[int, Any],
    frames: int,
) -> Part:
    """`leaf` is the model's own."""
    divisor = 255 if is_image(leaf) and options.get("normalize_images", True) else 1
    if path not in normalizer.statistics:
        return plain._replace(scale=1 / divisor)
    mean, scale = normalizer.statistics[path]
    if plain.leaf in cameras or divisor > 1:
        raise CanterError(
            f"VecNormalize standardised each pixel of the {field_name(path)}, which Canter cannot "
            f"reproduce. {_CLONE_IT}"
        )
    if mean.shape == leaf.shape:
        return plain._replace(mean=mean, scale=scale, limit=normalizer.limit)
    if frames == 1 or mean.shape != (*leaf.shape[:-1], leaf.shape[-1] // frames):
        raise _other_normalizer(f"{field_name(path)} of shape {mean.shape}")
    # VecFrameStack came after it, as in the Zoo. So its blank frames are standardised zeros.
    return Part(*plain[:2], np.tile(mean, frames), np.tile(scale, frames), normalizer.limit, mean)


def _other_normalizer(what: str) -> CanterError:
    return CanterError(
        f"The normaliser is for an {what}, which the model does not have. Name the one that was "
        "saved with it, with --normalizer."
    )


def _settings(data: Mapping[str, Any], archive: Archive, path: Path) -> dict[str, Any]:
    settings = {"gamma": float(data["gamma"])}
    if isinstance(rate := data.get("learning_rate"), float) and rate > 0:  # Not a schedule.
        settings["learning_rate"] = rate
    settings["noise_color"] = 0.0  # It has learned to cope with its own kind of noise.
    if "gae_lambda" in data:
        settings |= {"gae_lambda": float(data["gae_lambda"]), "std_floor": False}
        settings["max_gradient_norm"] = float(data["max_grad_norm"])
    if "n_epochs" in data:  # Many epochs on much smaller rollouts would shake a good policy.
        size = int(data["n_steps"]) * int(data["n_envs"]) // PPOSettings.num_envs
        settings["rollout_steps"] = min(max(size, 128), 256)
    if "target_entropy" in data:
        temperature = data["ent_coef"]
        for name in {"pytorch_variables.pth", "tensors.pth"} & set(archive.names):
            file = TorchFile(archive.read(name), path)
            if (log_alpha := file.tensors(file.saved).get("log_ent_coef")) is not None:
                temperature = math.exp(log_alpha.item())
        settings["initial_temperature"] = max(float(temperature), 1e-8)
    return settings


def _training_return(data: Mapping[str, Any], path: Path) -> float | None:
    """Monitor's record of the latest episodes. It only serves a hint, so it may be of any form."""
    with suppress(CanterError, LookupError, TypeError, ValueError, AttributeError):
        content = io.BytesIO(base64.b64decode(data["ep_info_buffer"][":serialized:"]))
        episodes = read_pickle(content, NUMPY_NAMES, path)
        return float(np.mean([as_array(own["r"]) for own in episodes])) if episodes else None
    return None
