"""The buffers of the kernels that compute whole stacks of dense layers, as c/stacks.h has them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from canter.native.library import ACTIVATIONS, Array, Kernel, Output, Run

MOST_IN_A_STACK = 16
NORMALIZATIONS = (None, "layer", "batch")  # Numbered as in c/layers.h.


class LayerSizes(NamedTuple):
    inputs: int
    outputs: int
    activation: int
    normalization: int
    bfloat16: bool


class Weights(NamedTuple):
    """A layer's, or their gradients."""

    weight: Array
    bias: Array = None
    gain: Array = None
    shift: Array = None


class Kept(NamedTuple):
    """What a layer's forward pass leaves: its output, its sums, and their moments."""

    y: Array = None
    z: Array = None
    moments: Array = None


class Buffers(NamedTuple):
    """One stack's. `sizes`, `weights`, `kept` and `gradients` have an entry for each layer."""

    sizes: Sequence[LayerSizes]
    x: Array
    weights: Sequence[Weights]
    kept: Sequence[Kept]
    statistics: tuple[Array, Array] = (None, None)  # A mean and a scale to standardise x with.
    dy: Array = None
    dx: Array = None
    gradients: Sequence[Weights] = ()

    def results(self) -> tuple[Array, list[Array]]:
        """The last output, and the moments [3, outputs] of each layer that normalises its batch."""
        kinds = (NORMALIZATIONS[layer.normalization] for layer in self.sizes)
        by_batch = (own for kind, own in zip(kinds, self.kept, strict=True) if kind == "batch")
        return self.kept[-1].y, [own.moments for own in by_batch]


def flattened(stacks: Sequence[Buffers]) -> tuple[list[int], list[Any]]:
    """The sizes and the buffers of one call."""
    sizes, buffers = [len(stacks)], list[Any]()
    for stack in stacks:
        sizes += len(stack.x), len(stack.sizes)
        buffers += stack.x, stack.kept[-1].y, *stack.statistics, stack.dy, stack.dx
        kept = *stack.kept[:-1], stack.kept[-1]._replace(y=None)
        for index, layer in enumerate(stack.sizes):
            sizes += layer
            gradients = stack.gradients[index] if stack.gradients else Weights(None)
            buffers += *stack.weights[index], *kept[index], *gradients
    return sizes, buffers


def run_stacks(run: Run, kernel: Kernel, stacks: Sequence[Buffers]) -> list[Buffers]:
    """Returns the stacks, with an array in the place of each Output."""
    found, filled = iter(run(kernel, *flattened(stacks))), []

    def take(count: int) -> list[Any]:
        return [next(found) for _ in range(count)]

    for stack in stacks:
        _, y, _, _, _, dx = take(6)
        layers = [(take(4), Kept(*take(3)), Weights(*take(4))) for _ in stack.sizes]
        _, (*kept, last), gradients = zip(*layers, strict=True)
        filled.append(stack._replace(kept=(*kept, last._replace(y=y)), dx=dx, gradients=gradients))
    return filled


def for_forward(
    sizes: Sequence[LayerSizes], x: Array, weights: Sequence[Weights], keeps: bool = False
) -> Buffers:
    """It gives the last output and any batch's moments. If it `keeps`, also all that the backward
    pass needs."""
    kept, rows = [], len(x)
    for index, layer in enumerate(sizes, 1):
        values, normalization = Output((rows, layer.outputs)), NORMALIZATIONS[layer.normalization]
        has_own_sums = layer.normalization or ACTIVATIONS[layer.activation] == "swish"
        moments = {
            "batch": Output((3, layer.outputs)),
            "layer": Output((rows, 3)) if keeps else None,
        }
        kept.append(
            Kept(
                values if keeps or index == len(sizes) else None,
                values if keeps and has_own_sums else None,
                moments[normalization] if normalization else None,
            )
        )
    return Buffers(sizes, x, weights, kept)


def for_backward(done: Buffers, dy: Array, wants_dx: bool, learns: Sequence[bool]) -> Buffers:
    """From a stack whose forward pass is `done`. A layer that `learns` gets all its gradients."""
    gradients = [
        Weights(*(Output(part.shape) if wanted and part is not None else None for part in weights))
        for weights, wanted in zip(done.weights, learns, strict=True)
    ]
    return done._replace(dy=dy, dx=Output(done.x.shape) if wants_dx else None, gradients=gradients)
