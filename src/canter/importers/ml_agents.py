"""Reads a behaviour that mlagents-learn trained, from a checkpoint's state dicts."""

import importlib.util
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from canter.envs.contract import Behavior
from canter.envs.unity.spaces import action_space, floats, pixels
from canter.errors import CanterError, missing_extra
from canter.importers.files.opening import check_count, parsing, read_bytes, read_text_tree
from canter.importers.files.torch import TorchFile
from canter.importers.model import (
    CLONE_IT,
    Body,
    Camera,
    ImportOptions,
    Model,
    Part,
    StateDict,
    stacked_outputs,
)
from canter.policy.critics import TWINS
from canter.policy.spaces import Group, Leaf, Space, leaves_of
from canter.system.console import Console

LIBRARY, CHECKPOINT = "mlagents-learn", "checkpoint.pt"
_LIMIT = 5.0  # Of standardised numbers.
_STRIDES = {(): (), (8, 4): (4, 2), (8, 4, 3): (4, 2, 1), (3, 3): (1, 1)}  # By the kernels.
_PROCESSORS = "network_body.observation_encoder.processors"
_GAUSSIAN, _BRANCHES = (
    "action_model._continuous_distribution",
    "action_model._discrete_distribution.branches",
)
# Its own sizes, a second name for each processor, and a shared critic's other values.
_UNUSED = r"\w+$|network_body\.processors\.|value_heads\."
_REFUSED = {
    r"\.sequential\.": "the resnet encoder",
    r"\.rsa\.": "attention, for a BufferSensor",
    r"\.hypernet\.": "a hypernetwork, for goal signals",
}


def read_model(path: Path, given: ImportOptions, console: Console) -> Model:
    """Without the game, the sensors' shapes come from a model that lies beside the checkpoint."""
    if unused := [name for name in ("normalizer", "frame_stack") if getattr(given, name)]:
        raise CanterError(f"A checkpoint of {LIBRARY} has no use for {unused[0]}. Leave that out.")
    game = given.behavior
    file = TorchFile(read_bytes(path), path)
    weights = StateDict(file.tensors(file.saved["Policy"]))
    for pattern, what in _REFUSED.items():
        if any(re.search(pattern, name) for name in weights.under("")):
            raise CanterError(f"{path} has {what}, which Canter cannot reproduce. {CLONE_IT}")
    if "network_body.linear_encoder.seq_layers.0.weight" in weights:
        raise CanterError(f"{path} is from ML-Agents before release 17. {CLONE_IT}")

    branches = [
        weights.linear(f"{_BRANCHES}.{n}") for n in range(len(weights.under(_BRANCHES)) // 2)
    ]
    means = [weights.linear(f"{_GAUSSIAN}.mu")] if weights.under(_GAUSSIAN) else []
    is_sac = "Optimizer:q_network" in file.saved
    deviations = [weights.linear(f"{_GAUSSIAN}.log_sigma")] if means and is_sac else []
    actions = action_space(
        sum(len(own.bias) for own in means), tuple(len(own.bias) for own in branches)
    )
    if game and game.action_space != actions:
        raise CanterError(
            f"{path} has the actions {actions}, but the game has {game.action_space}."
        )
    behavior = game or Behavior(
        _observations(path, weights, file.saved["Policy"].state), actions, False, bool(branches)
    )
    leaves = leaves_of(behavior.observation_space)
    actor = _body(weights, "", stacked_outputs(*means, *deviations, *branches), len(leaves))
    parts = [_part(weights, index, leaf) for index, leaf in enumerate(leaves)]
    log_std = {"log_std": weights[f"{_GAUSSIAN}.log_sigma"].ravel()} if means and not is_sac else {}
    weights.check_all_taken(_UNUSED)
    _check_fits(path, actor, parts, behavior)
    algo = "sac" if is_sac else "poca" if "Optimizer:adam" in file.saved else "ppo"
    gamma, strength = _reward_signal(path)
    return Model(
        LIBRARY,
        behavior,
        head="squashed" if is_sac else "free_std",
        activation="swish",
        parts=parts,
        actor=actor,
        settings={"algo": algo} | ({"gamma": gamma} if gamma else {}),
        steps=int(sum(own.item() for own in file.tensors(file.saved["global_step"]).values())),
        critics=_critics(file, algo, actor, len(leaves)),
        reward_unit=1 / strength if strength else math.nan,
        head_weights=log_std,
        action_scale=1.0 if is_sac else 1 / 3,
    )


def _body(weights: StateDict, prefix: str, output: Any, leaf_count: int) -> Body:
    cameras = {}
    for leaf in range(leaf_count):
        name = f"{prefix}{_PROCESSORS}.{leaf}"
        if dense := weights.sequence(f"{name}.dense"):
            convolutions = weights.sequence(f"{name}.conv_layers")
            strides = _STRIDES[tuple(layer.weight.shape[-1] for layer in convolutions)]
            cameras[leaf] = Camera(convolutions, strides, dense[0], "leaky_relu")
    # "endoder" is ML-Agents' own spelling.
    layers = weights.sequence(f"{prefix}network_body._body_endoder.seq_layers")
    if cells := weights.lstm(f"{prefix}network_body.lstm.lstm"):
        return Body(cameras, [], output, layers, cells)
    return Body(cameras, layers, output)


def _part(weights: StateDict, index: int, leaf: Leaf) -> Part:
    plain = Part(index, np.arange(leaf.size).reshape(leaf.shape))
    name = f"{_PROCESSORS}.{index}.normalizer"
    if not weights.under(name):
        return plain._replace(scale=1 / 255 if leaf.dtype == "uint8" else 1.0)
    variance = weights[f"{name}.running_variance"] / weights[f"{name}.normalization_steps"]
    return plain._replace(mean=weights[f"{name}.running_mean"], scale=variance**-0.5, limit=_LIMIT)


def _check_fits(path: Path, actor: Body, parts: list[Part], behavior: Behavior) -> None:
    cameras, inputs = actor.cameras, (actor.before_cells or actor.layers)[0].weight.shape[1]
    sizes = (
        len(cameras[own.leaf].dense.bias) if own.leaf in cameras else own.places.size
        for own in parts
    )
    if sum(sizes) != inputs or any(
        (part.leaf in cameras) != (part.places.ndim == 3)
        or np.shape(part.mean) not in ((), part.places.shape)
        for part in parts
    ):
        raise CanterError(
            f"{path} was not trained with the sensors {behavior.observation_space}. Give the game "
            "the sensors that it had then."
        )


def _critics(file: TorchFile, algo: str, actor: Body, leaf_count: int) -> dict[str, Body]:
    """POCA's does not fit Canter's, and nor do SAC's if their memory reads the action."""
    if algo == "poca" or (algo == "sac" and actor.cells):
        return {}
    module = "Optimizer:critic" if algo == "ppo" else "Optimizer:q_network"
    weights, critics = StateDict(file.tensors(file.saved.get(module, {}))), {}
    prefixes = {"trunk": ""} if algo == "ppo" else {twin: f"{twin}_network." for twin in TWINS}
    for name, prefix in prefixes.items():
        output = f"{prefix}value_heads.value_heads.extrinsic"
        if f"{output}.weight" in weights:
            critics[name] = _body(weights, prefix, weights.linear(output), leaf_count)
    return critics


def _observations(checkpoint: Path, weights: StateDict, attributes: Any) -> Space:
    """A camera is taken to be compressed, as it is by default. Its exported model is the same."""
    shapes = _shapes_in_model(checkpoint) or _shapes_in(checkpoint, weights, attributes)
    check_count(sum(math.prod(map(float, shape)) for shape in shapes), checkpoint)
    leaves = tuple(pixels(own) if len(own) == 3 else floats(own, "vector") for own in shapes)
    return Group("tuple", tuple(range(len(leaves))), leaves)


def _shapes_in_model(checkpoint: Path) -> list[tuple[int, ...]]:
    folder = checkpoint.resolve().parent
    near = [
        checkpoint.with_suffix(".onnx"),
        folder.parent / f"{folder.name}.onnx",
        *sorted(folder.glob("*.onnx")),
    ]
    if (path := next(filter(Path.is_file, near), None)) is None:
        return []
    if importlib.util.find_spec("onnx") is None:
        raise missing_extra("Importing from mlagents-learn", "onnx")
    import onnx
    from google.protobuf.message import DecodeError

    with parsing(path, "an ML-Agents model"):
        try:
            ports = onnx.load_model_from_string(read_bytes(path)).graph.input
        except DecodeError as error:
            raise ValueError from error
        shapes = {port.name: port.type.tensor_type.shape.dim[1:] for port in ports}
        count = sum(name.startswith("obs_") for name in shapes)
        return [tuple(side.dim_value for side in shapes[f"obs_{n}"]) for n in range(count or 1)]


def _shapes_in(checkpoint: Path, weights: StateDict, attributes: Any) -> list[tuple[int, ...]]:
    """A state dict's attributes list its modules, and so count the sensors. A normaliser shows a
    sensor's size, and the first layer shows that of them all."""
    modules = (attributes or {}).get("_metadata", ())
    count = sum(bool(re.fullmatch(rf"{_PROCESSORS}\.\d+", name)) for name in modules)
    names = weights.under(_PROCESSORS)
    means = [weights[name].shape for name in names if name.endswith("running_mean")]
    if any(".dense." in name for name in names) or not (means or count == 1):
        raise CanterError(
            f"{checkpoint} does not record the shapes of its sensors. Put the behaviour's .onnx "
            "file beside it, or give the game with --env."
        )
    return means or [weights["network_body._body_endoder.seq_layers.0.weight"].shape[1:]]


def _reward_signal(checkpoint: Path) -> tuple[float | None, float | None]:
    """The gamma, and what rewards were multiplied by, if the run's configuration.yaml is there."""
    folder = checkpoint.resolve().parent
    with suppress(OSError, LookupError, TypeError, ValueError, AttributeError):
        config = read_text_tree(folder.parent / "configuration.yaml")
        section = config.get("behaviors", {}).get(folder.name) or config["default_settings"]
        signal = section["reward_signals"]["extrinsic"]
        return float(signal["gamma"]), float(signal["strength"])
    return None, None
