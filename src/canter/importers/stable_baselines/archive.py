"""Reads a model's .zip: its attributes are JSON in `data`, and its weights are in policy.pth."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.importers.files.opening import Archive, read_bytes
from canter.importers.files.torch import TorchFile
from canter.importers.model import CLONE_IT, ImportOptions, Model, Part, StateDict
from canter.importers.stable_baselines.attributes import Attributes
from canter.importers.stable_baselines.networks import KINDS, UNUSED, Kind, Saved
from canter.importers.stable_baselines.normalizer import Normalizer
from canter.importers.stable_baselines.pairing import Traces, normalizer_for
from canter.importers.stable_baselines.spaces import check_actions, is_image, places_of, read_space
from canter.importers.stable_baselines.zoo import Zoo, check_wrappers, read_zoo
from canter.policy.actions import ActionWriter
from canter.policy.masks import MASK_KEY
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


def read_model(path: Path, given: ImportOptions, console: Console) -> Model:
    archive = Archive(read_bytes(path), path)
    if "parameters" in archive.names:
        raise CanterError(f"{path} is from the first Stable Baselines, in TensorFlow. {CLONE_IT}")
    data = Attributes(archive, path)
    kind, options = _kind_of(data), data["policy_kwargs"]
    (observations, paths), (actions, _) = (
        read_space(data, role, path) for role in ("observation", "action")
    )

    check_wrappers(zoo := read_zoo(path), given.is_registered, given.has_options, console.warn)
    behavior = given.behavior or Behavior(observations, actions, True, (MASK_KEY,) not in paths)
    frames = _frames(given, zoo, console)
    places = places_of(observations, behavior.observation_space, frames)
    check_actions(actions, behavior.action_space)
    if kind.needs_mask and not (behavior.separate_mask or (MASK_KEY,) in paths):
        raise CanterError(
            "The model is a MaskablePPO, but the environment gives no masks. If the wrapper "
            "ActionMasker gave them, give the environment an action_masks method."
        )

    file = TorchFile(archive.read("policy.pth"), path)
    weights = StateDict(file.tensors(file.saved))
    leaves = {own: index for index, (own, _) in enumerate(walk(behavior.observation_space))}
    found = kind.read(Saved(data, options, weights, leaves, ActionWriter(behavior.action_space)))
    weights.check_all_taken(UNUSED)

    normalizer = normalizer_for(path, given.normalizer, zoo, Traces(data, observations), console)
    if unknown := normalizer.statistics.keys() - set(paths):
        raise _other_normalizer(field_name(unknown.pop()))
    parts, saved_leaves = [], dict(walk(observations))
    for own in paths:
        is_divided = is_image(saved_leaves[own]) and options.get("normalize_images", True)
        part = Part(leaves[own], places[own], scale=1 / 255 if is_divided else 1.0)
        if own in normalizer.statistics and (is_divided or part.leaf in found["actor"].cameras):
            raise CanterError(
                f"VecNormalize standardised each pixel of the {field_name(own)}, which Canter "
                f"cannot reproduce. {CLONE_IT}"
            )
        parts.append(_normalized(part, own, saved_leaves[own], normalizer, frames))
    rate = {"learning_rate": zoo.learning_rate} if zoo.learning_rate else {}
    return Model(
        LIBRARY,
        behavior._replace(separate_mask=behavior.separate_mask and kind.needs_mask),
        activation=_activation(options, kind),
        parts=parts,
        settings={"algo": found.pop("algo")} | rate | data.settings(),
        steps=int(data.number("num_timesteps") or 0),
        reward_unit=normalizer.reward_unit,
        frame_stack=frames,
        finds_mask=kind.needs_mask,
        training_return=data.training_return(),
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
            f"and RecurrentPPO. {CLONE_IT}"
        )
    extractor = _class_in(data["policy_kwargs"].get("features_extractor_class", _EXTRACTORS[0]))
    if extractor not in _EXTRACTORS:
        raise CanterError(
            f"The model has the features extractor {extractor!r}, which Canter cannot reproduce. "
            f"{CLONE_IT}"
        )
    return KINDS[module]


def _activation(options: Mapping[str, Any], kind: Kind) -> str:
    if "activation_fn" not in options:
        return kind.activation
    if (name := _class_in(options["activation_fn"])) not in _ACTIVATIONS:
        known = ", ".join(own.rpartition(".")[2] for own in _ACTIVATIONS)
        raise CanterError(
            f"The model has the activation {name!r}, and Canter has {known}. {CLONE_IT}"
        )
    return _ACTIVATIONS[name]


def _frames(given: ImportOptions, zoo: Zoo, console: Console) -> int:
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


def _normalized(plain: Part, path: tuple, leaf: Leaf, normalizer: Normalizer, frames: int) -> Part:
    """`leaf` is the model's own."""
    if path not in normalizer.statistics:
        return plain
    mean, scale = normalizer.statistics[path]
    if mean.shape == leaf.shape:
        return plain._replace(mean=mean, scale=scale, limit=normalizer.limit)
    if frames * mean.size != leaf.size or mean.ndim != len(leaf.shape):
        raise _other_normalizer(f"{field_name(path)} of shape {mean.shape}")
    # VecFrameStack came after it, as in the Zoo. So its blank frames are standardised zeros.
    if leaf.is_whole:
        raise CanterError(
            f"VecFrameStack cut the normalised {field_name(path)} down to whole numbers, which "
            f"Canter cannot reproduce. {CLONE_IT}"
        )
    in_frame = plain.places % mean.size
    return Part(*plain[:2], mean.ravel()[in_frame], scale.ravel()[in_frame], normalizer.limit, mean)


def _other_normalizer(what: str) -> CanterError:
    return CanterError(
        f"The normaliser is for an {what}, which the model does not have. Name the one that was "
        "saved with it, with --normalizer."
    )
