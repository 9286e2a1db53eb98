"""Another library's policy, as each importer describes it. Weights are in PyTorch's layouts."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.policy.heads import HeadKind

CLONE_IT = "To bring it over, record its episodes, and clone those."


class ImportOptions(NamedTuple):
    """What the user gave besides the model."""

    behavior: Behavior | None = None  # The environment's.
    is_registered: bool = False  # Whether that was given by its id.
    has_options: bool = False
    normalizer: str | None = None  # A path, or "none".
    frame_stack: int | None = None


class Linear(NamedTuple):
    # [outputs, inputs], or for a convolution [filters, channels, rows, columns].
    weight: np.ndarray
    bias: np.ndarray


class Camera(NamedTuple):
    """Convolutions without padding, and then a dense layer. An activation follows each."""

    convolutions: list[Linear]
    strides: tuple[int, ...]
    dense: Linear
    activation: str


class Cell(NamedTuple):
    """One layer of an LSTM, with its gates in the order input, forget, cell, output."""

    inputs: Linear
    recurrent: np.ndarray


class Body(NamedTuple):
    """The parts of an observation are joined, and pass through these in turn."""

    cameras: dict[int, Camera]  # By the index of the leaf that each reads.
    layers: list[Linear]
    output: Linear
    before_cells: Sequence[Linear] = ()
    cells: Sequence[Cell] = ()


class Part(NamedTuple):
    """How the library read one leaf of the observation: as clip((x - mean) * scale, ±limit)."""

    leaf: int  # Its index among the environment's leaves.
    # In the library's own shape, the flat index of each number in Canter's stack of frames.
    places: np.ndarray
    mean: Any = 0.0
    scale: Any = 1.0
    limit: float = math.inf
    blank: Any = 0.0  # One frame, with which a stack is filled at the start of an episode.


@dataclass
class Model:
    library: str
    behavior: Behavior  # Its spaces, and whether it needs a mask.
    head: HeadKind
    activation: str
    parts: list[Part]  # In the order in which the library joins them.
    actor: Body  # Its output has the columns of Canter's head.
    # The algorithm to train on with, and what it needs to go on as the library would have.
    settings: dict[str, Any]
    steps: int  # That it trained for.
    critics: dict[str, Body] = field(default_factory=dict)  # "trunk", or "q1" and "q2".
    reward_unit: float = 1.0  # What a value of 1 is worth, or NaN if that is unknown.
    head_weights: dict[str, np.ndarray] = field(default_factory=dict)  # "log_std" or "epsilon".
    # gSDE: [actions, features], the deviation that each feature of the last layer adds.
    std_by_feature: np.ndarray | None = None
    frame_stack: int = 1
    action_scale: float = 1.0
    mean_limit: float | None = None
    scales_actions: bool = True  # If not, its means are in the environment's own units.
    finds_mask: bool = True  # Whether it obeys an "action_mask" in its observation.
    training_return: float | None = None  # The mean of its latest episodes.


class StateDict:
    """A module's tensors. It notes which are taken, so that no layer is left out in silence."""

    def __init__(self, tensors: dict[str, np.ndarray]) -> None:
        self._tensors, self._taken = tensors, set[str]()

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> np.ndarray:
        self._taken.add(name)
        if not np.isfinite(tensor := self._tensors[name]).all():
            raise CanterError(
                f"The model's {name} holds NaN or infinity, so its training had diverged. Import "
                "an earlier checkpoint."
            )
        return tensor

    def under(self, prefix: str) -> list[str]:
        return [name for name in self._tensors if name.startswith(prefix)]

    def linear(self, name: str) -> Linear:
        return Linear(self[f"{name}.weight"], self[f"{name}.bias"])

    def sequence(self, name: str) -> list[Linear]:
        """The layers of an `nn.Sequential` in which an activation follows each."""
        layers: list[Linear] = []
        while f"{name}.{2 * len(layers)}.weight" in self:
            layers.append(self.linear(f"{name}.{2 * len(layers)}"))
        return layers

    def lstm(self, name: str) -> list[Cell]:
        cells: list[Cell] = []
        while f"{name}.weight_ih_l{(level := len(cells))}" in self:
            weight, recurrent = (self[f"{name}.weight_{kind}_l{level}"] for kind in ("ih", "hh"))
            biases = (f"{name}.bias_{kind}_l{level}" for kind in ("ih", "hh"))
            bias = sum((self[own] for own in biases if own in self), np.zeros(len(weight)))
            cells.append(Cell(Linear(weight, bias), recurrent))
        return cells

    def check_all_taken(self, ignored: str) -> None:
        """`ignored` is a pattern of the names that acting does not need."""
        untaken = (name for name in self._tensors if name not in self._taken)
        if left := [name for name in untaken if not re.match(ignored, name)]:
            raise CanterError(
                f"The model has a layer that Canter cannot reproduce: {left[0][:200]!r}. {CLONE_IT}"
            )


def stacked_outputs(*layers: Linear) -> Linear:
    """One layer that gives the outputs of all."""
    return Linear(*map(np.concatenate, zip(*layers, strict=True)))
