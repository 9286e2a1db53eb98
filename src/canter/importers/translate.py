"""Turns another library's policy into Canter's, which gives the same actions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate

import numpy as np

from canter.errors import CanterError
from canter.importers.model import Body, Camera, Cell, Linear, Model, Part
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.blocks.base import Network
from canter.policy.blocks.dense import fan_in
from canter.policy.blocks.images import ImageEncoder
from canter.policy.blocks.recurrent import Recurrent
from canter.policy.critics import GAMMA, TWINS, UNIT, twin_networks
from canter.policy.departures import Departures
from canter.policy.heads import LOG_STD_LIMITS
from canter.policy.observations import MEAN, SCALE
from canter.policy.policy import Policy
from canter.policy.probes import varied_observations
from canter.policy.spaces import Leaf, leaves_of, map_leaves, walk

_GATE_ORDER = [1, 0, 3, 2]  # Canter's keep, write, show and content, among PyTorch's.


def to_policy(model: Model) -> Policy:
    architecture = _architecture(model)
    weights = _statistics(model, architecture)
    layout = _Layout(model, architecture, weights)
    weights |= layout.weights(architecture.trunk, model.actor, "trunk", "head")
    weights |= {name: own.astype(np.float32) for name, own in model.head_weights.items()}
    if model.std_by_feature is not None:
        weights = _with_typical_std(architecture, weights, model.std_by_feature)
    _check_shapes(architecture.init(np.random.default_rng(0), fan_in, fan_in), weights)
    critic: Parameters = {UNIT: np.full(1, model.reward_unit, np.float32)}
    if "gamma" in model.settings:
        critic[GAMMA] = np.array([model.settings["gamma"]])
    networks = {"trunk": architecture.critic.trunk}
    networks |= twin_networks(architecture) if TWINS[0] in model.critics else {}
    for name, body in model.critics.items():
        output = "value" if name == "trunk" else f"{name}.value"
        critic |= layout.weights(networks[name], body, name, output)
        _check_shapes(networks[name].init(np.random.default_rng(0), fan_in), critic)
    return Policy(architecture, weights, critic)


def _architecture(model: Model) -> Architecture:
    actor, behavior, critic = model.actor, model.behavior, next(iter(model.critics.values()), None)
    paths = [path for path, _ in walk(behavior.observation_space)]
    parts = {paths[part.leaf]: part for part in model.parts}

    def marked(path: tuple, leaf: Leaf) -> Leaf:
        is_image = parts[path].leaf in actor.cameras
        is_open = leaf.kind == "box" and len(leaf.shape) + (model.frame_stack > 1) > 1
        offset = _offset(leaf, parts[path])
        return replace(
            leaf, is_image=is_image if is_open and not leaf.sensor else None, offset=offset
        )

    hidden = _widths(actor.layers)
    plain = [part for part in model.parts if part.leaf not in actor.cameras]
    architecture = Architecture(
        map_leaves(marked, behavior.observation_space),
        behavior.action_space,
        hidden=hidden,
        activation=model.activation,
        normalize_observations=any(
            np.any(part.scale != 1) or part.limit < np.inf for part in plain
        ),
        head=model.head,
        frame_stack=model.frame_stack,
        separate_mask=behavior.separate_mask,
        action_scale=model.action_scale,
        goal_conditioning=False,
        unity_package=behavior.unity_package,
        critic_hidden=own if critic and (own := _widths(critic.layers)) != hidden else None,
        memory="lstm" if actor.cells else None,
        memory_size=sum(2 * cell.recurrent.shape[1] for cell in actor.cells) or 64,
        critic_kind=_critic_kind(model),
        teams=behavior.teams,
        departures=Departures(finds_mask=model.finds_mask, scales_actions=model.scales_actions),
    )
    architecture = _with_its_images(architecture, model)
    limits = {part.leaf: float(part.limit) for part in model.parts}
    departures = replace(
        architecture.departures,
        number_limits=tuple(limits[leaf] for leaf, _ in architecture.observations.number_parts),
        blank_frames=tuple(_blank_frames(model, architecture)) if model.frame_stack > 1 else (),
        memory_layers=_widths(actor.before_cells),
        memory_depth=len(actor.cells) or 1,
        memory_is_bypassed=False,
        remembers_action=False,
        limits_pixels=False,
        adapts_statistics=False,  # It may have had none for some leaves.
        mean_limit=model.mean_limit,
    )
    if camera := next(iter(actor.cameras.values()), None):  # All of a model's are alike.
        shapes = (layer.weight.shape for layer in camera.convolutions)
        departures = replace(
            departures,
            convolutions=tuple(
                (filters, kernel, stride)
                for (filters, _, kernel, _), stride in zip(shapes, camera.strides, strict=True)
            ),
            image_features=len(camera.dense.bias),
            image_activation=camera.activation,
        )
    return replace(architecture, departures=departures)


def _offset(leaf: Leaf, part: Part) -> tuple[float, ...]:
    """The leaf's `offset`. If the environment has shown none, the library's mean serves as one
    wherever float32 would round away a thousandth of a deviation."""
    if np.isinf(part.limit):  # It is not standardised, so there is no mean to add an offset back.
        return ()
    if leaf.offset or leaf.dtype != "float64":
        return leaf.offset
    offset = np.zeros(part.places.size)
    is_whole = np.abs(part.mean - np.round(part.mean)) < 1e-4  # A constant, which floats hold.
    offset[part.places] = np.where((np.abs(part.mean * part.scale) > 2e4) & ~is_whole, part.mean, 0)
    return tuple(offset[-leaf.size :].tolist()) if offset[-leaf.size :].any() else ()


def _blank_frames(model: Model, architecture: Architecture) -> Iterator[tuple[float, ...]]:
    parts = sorted(model.parts, key=lambda part: part.leaf)
    for part, leaf in zip(parts, leaves_of(architecture.observation_space), strict=True):
        yield tuple(np.ravel(part.blank - (leaf.offsets if leaf.offset else 0)).tolist())


def _widths(layers: Sequence[Linear]) -> tuple[int, ...]:
    return tuple(len(layer.bias) for layer in layers)


def _critic_kind(model: Model) -> str:
    if model.head == "greedy":
        return "actor"
    return "twins" if TWINS[0] in model.critics else "value" if model.critics else "none"


def _with_its_images(architecture: Architecture, model: Model) -> Architecture:
    """With the `image_layout` that takes the same leaves for images, the same way round."""
    wanted = {part.leaf: part.places for part in model.parts if part.leaf in model.actor.cameras}
    for layout in ("auto", "channels_first", "channels_last"):
        with suppress(CanterError):  # Auto may be unable to tell.
            candidate = replace(architecture, image_layout=layout)
            found = {
                image.index: image.arrange(np.arange(np.prod(image.shape)))[0].transpose(2, 0, 1)
                for image in candidate.observations.images
            }
            if found.keys() == wanted.keys() and all(
                np.array_equal(found[leaf], wanted[leaf]) for leaf in found
            ):
                return candidate
    raise CanterError(
        "Canter cannot read this model's images as it did: one has a side of under 5 pixels, or "
        "they have their channels on different axes. Give all of them their channels first."
    )


def _statistics(model: Model, architecture: Architecture) -> Parameters:
    """Canter brings an image's bounds to 0 and 1. Its first layer makes up any difference."""
    reader, statistics = architecture.observations, dict[str, np.ndarray]()
    if not reader.normalize:
        return statistics
    parts, means, scales = {part.leaf: part for part in model.parts}, [], []
    for leaf, size in reader.number_parts:
        part, mean, scale = parts[leaf], np.zeros(size), np.zeros(size)
        mean[part.places], scale[part.places] = part.mean, part.scale
        means.append(mean - reader.leaves[leaf].offsets.ravel())
        scales.append(scale)
    statistics |= {MEAN: np.concatenate(means), SCALE: np.concatenate(scales)} if means else {}
    for image in reader.images:
        mean, scale = replace(reader, normalize=False).image_statistics({}, image)
        statistics |= {f"{image.name}.mean": mean, f"{image.name}.scale": scale}
    return {name: own.astype(np.float32) for name, own in statistics.items()}


class _Layout:
    """Puts the weights of an actor or a critic under Canter's names, and in Canter's order."""

    def __init__(self, model: Model, architecture: Architecture, statistics: Parameters) -> None:
        self._parts = {part.leaf: part for part in model.parts}
        self._reader, self._statistics = architecture.observations, dict(statistics)

    def weights(self, network: Network, body: Body, name: str, output: str) -> Parameters:
        (first, *_), found = network.encoders, dict[str, np.ndarray]()
        memory = first if isinstance(first, Recurrent) else None
        encoders = memory.encoders if memory else network.encoders
        images = [encoder for encoder in encoders if isinstance(encoder, ImageEncoder)]
        for encoder in images:
            found |= self._camera(encoder, body.cameras[encoder.image.index])
        layers: list[tuple[str, Linear]] = []
        if memory:
            layers += zip((own.name for own in memory.layers[:-1]), body.before_cells, strict=True)
            for level, cell in enumerate(map(_in_canters_order, body.cells)):
                layers.append((memory.gates(level).name, cell.inputs))
                found[f"{memory.cell_name(level)}.weight"] = cell.recurrent.T
        layers += [(f"{name}.{index}", layer) for index, layer in enumerate(body.layers)]
        columns = np.concatenate(list(self._columns(images)))
        for index, (own, (weight, bias)) in enumerate([*layers, (output, body.output)]):
            rows = weight.T.copy()
            if not index:  # A critic's action follows the features, and stays where it is.
                rows[columns] = weight.T[: len(columns)]
            found |= {f"{own}.weight": rows, f"{own}.bias": bias}
        return {own: np.ascontiguousarray(array, np.float32) for own, array in found.items()}

    def _columns(self, images: list[ImageEncoder]) -> Iterator[np.ndarray]:
        """For each of the library's features in turn, where it is among Canter's."""
        reader = self._reader
        sizes = dict(reader.number_parts)
        sizes |= {leaf: len(columns) for leaf, columns, _ in reader.one_hot_tables}
        sizes |= {encoder.image.index: encoder.size for encoder in images}
        starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        for leaf, part in self._parts.items():
            is_plain = leaf in dict(reader.number_parts)
            yield starts[leaf] + (part.places.ravel() if is_plain else np.arange(sizes[leaf]))

    def _camera(self, encoder: ImageEncoder, camera: Camera) -> Parameters:
        found, (_, height, width) = {}, self._parts[encoder.image.index].places.shape
        dense = camera.dense
        for index, (layer, stride) in enumerate(
            zip(camera.convolutions, camera.strides, strict=True)
        ):
            weight, bias = layer if index else self._for_pixels(encoder, layer)
            filters, channels, kernel, _ = weight.shape
            blocks = weight.reshape(
                filters, channels, kernel // stride, stride, kernel // stride, stride
            )
            found[f"{encoder.name}.{index}.weight"] = blocks.transpose(2, 4, 3, 5, 1, 0).reshape(
                -1, filters
            )
            found[f"{encoder.name}.{index}.bias"] = bias
            height, width = ((side - kernel) // stride + 1 for side in (height, width))
        dense = Linear(dense.weight.reshape(len(dense.bias), -1, height, width), dense.bias)
        weight, bias = dense if camera.convolutions else self._for_pixels(encoder, dense)
        # Canter pads an image, and so may have a further row and column. They get no weight.
        rows = np.zeros((*encoder.layer_shapes()[-1], encoder.size))
        rows[:height, :width] = weight.transpose(2, 3, 1, 0)
        name = f"{encoder.name}.dense"
        return found | {f"{name}.weight": rows.reshape(-1, encoder.size), f"{name}.bias": bias}

    def _for_pixels(self, encoder: ImageEncoder, layer: Linear) -> Linear:
        """A layer that read x × factor, changed to read Canter's (x - mean) × scale."""
        mean, scale = self._reader.image_statistics(self._statistics, encoder.image)
        weight = layer.weight * np.float64(self._parts[encoder.image.index].scale)
        shift = (weight * mean[:, None, None]).sum(axis=(1, 2, 3))
        return Linear(weight / scale[:, None, None], layer.bias + shift)


def _in_canters_order(cell: Cell) -> Cell:
    def reordered(array: np.ndarray) -> np.ndarray:
        return array.reshape(4, -1, *array.shape[1:])[_GATE_ORDER].reshape(array.shape)

    return Cell(Linear(*map(reordered, cell.inputs)), reordered(cell.recurrent))


def _with_typical_std(
    architecture: Architecture, weights: Parameters, by_feature: np.ndarray
) -> Parameters:
    """Canter has no gSDE, so exploring gets the deviation that gSDE gives a typical observation."""
    observation = varied_observations(architecture, weights, 64, np.random.default_rng(0))
    state = np.zeros((64, architecture.recurrent_size), np.float32)
    features = architecture.trunk.apply(weights, architecture.read(weights, observation, state))
    if features.shape[1] != by_feature.shape[1]:  # Before version 1.3, gSDE could have its own.
        features = np.full((1, by_feature.shape[1]), 0.5)
    std = np.sqrt(np.median(features**2 @ by_feature.T**2, axis=0))
    most = 1 if architecture.output.squashes_sample else np.inf  # More would saturate its tanh.
    log_std = np.log(np.clip(std, np.exp(LOG_STD_LIMITS[0]), most)).astype(np.float32)
    if not architecture.output.learns_std_by_state:
        return weights | {"log_std": log_std}
    bias = weights["head.bias"].copy()
    bias[architecture.output.columns[1]] = log_std
    return weights | {"head.bias": bias}


def _check_shapes(wanted: Parameters, found: Parameters) -> None:
    for name, array in wanted.items():
        if found[name].shape != array.shape:
            raise CanterError(
                f"The model's layers do not fit these observations and actions: {name} is "
                f"{found[name].shape}, where {array.shape} is needed. Give the environment that it "
                "was trained on."
            )
