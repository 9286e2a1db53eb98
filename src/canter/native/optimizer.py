"""The kernels that work on networks' flat vectors of parameters, as c/optimizer.h has them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from canter.native.library import Array, InPlace, Kernel, Output, Run
from canter.native.matmul import checked


class Descent(NamedTuple):
    """One network's part in a step. RMSProp has no first moment."""

    vector: Array
    first_moment: Array | None
    second_moment: Array
    count: Array
    learning_rate: Array
    pieces: Sequence[Array]  # Of the gradient.


def split(
    run: Run, vectors: Sequence[tuple[Array, Sequence[tuple[int, ...]]]]
) -> list[list[Array]]:
    """Cut each vector into arrays of its shapes. XLA would compile a loop for each of them."""
    networks = [
        (checked(vector, sum(map(math.prod, shapes))), None, None, None, None, *map(Output, shapes))
        for vector, shapes in vectors
    ]
    return [own[5:] for own in _run_on(run, Kernel.SPLIT, networks)]


def approach(run: Run, target: Array, vector: Array, share: Array) -> Array:
    """target + share × (vector - target)"""
    network = (
        InPlace(checked(target, target.size)),
        None,
        None,
        None,
        share,
        checked(vector, target.size),
    )
    return _run_on(run, Kernel.APPROACH, [network])[0][0]


def descend(
    run: Run, descents: Sequence[Descent], constants: Array, limit: Array | None
) -> list[list[Array]]:
    """Each network's next vector, moments and count. `constants` are β₁, β₂ and ε. The gradients
    are first scaled down together, to a joint norm of at most `limit`."""
    networks = []
    for *vectors, count, rate, pieces in descents:
        size = sum(piece.size for piece in pieces)
        changed = (None if own is None else InPlace(checked(own, size)) for own in vectors)
        networks.append(
            (*changed, InPlace(count), rate, *(checked(piece, *piece.shape) for piece in pieces))
        )
    return [own[:4] for own in _run_on(run, Kernel.DESCEND, networks, constants, limit)]


def _run_on(
    run: Run, kernel: Kernel, networks: Sequence[Sequence[Any]], *common: Array
) -> list[list[Any]]:
    """Each network is five buffers, and then its pieces."""
    sizes, buffers = [len(networks)], list(common)
    for network in networks:
        sizes += len(network[5:]), *(math.prod(piece.shape) for piece in network[5:])
        buffers += network
    found = iter(run(kernel, sizes, buffers)[len(common) :])
    return [[next(found) for _ in network] for network in networks]
