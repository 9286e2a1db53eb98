"""The encoder for sets of entities and graphs, and the output layer that points at an entity."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from canter.native.layers import StackLayer
from canter.native.matmul import PLAIN, MatmulBackend
from canter.policy.arrays import Array, Parameters, join, map_arrays, namespace
from canter.policy.blocks.base import Encoder, Initializer
from canter.policy.blocks.dense import dense_layer, fan_in, init_dense
from canter.policy.blocks.stacks import Stack, relu, standardize_rows
from canter.policy.masks import MASKED_LOGIT
from canter.policy.observations import Attended, Inputs
from canter.policy.sets import Pointer, Rows, SetLayout

WIDTH, DEPTH = 32, 2
INNER = 2 * WIDTH  # Of the small networks that each row passes through.
QUERY = WIDTH + 1  # A pointer's: one number for each of a row's features, and one for all rows.
_FEWEST_ROWS = 16  # Compiled code has no branch for fewer.


@dataclass(frozen=True)
class SetEncoder(Encoder):
    """Embeds each row beside the plain numbers, and lets the rows of all sets attend to each other
    (Vaswani et al. 2017). A graph's nodes also pass messages along its edges. The features are each
    set's mean row, and its size."""

    name: str
    layout: SetLayout
    columns: tuple[int, ...]  # Of each set.
    vector_size: int
    arithmetic: MatmulBackend = PLAIN

    @property
    def attending(self) -> list[int]:
        """The places of the sets whose rows are embedded: all but edges."""
        return [place for place, own in enumerate(self.layout.sets) if own.nodes is None]

    @property
    def size(self) -> int:  # type: ignore[override]
        return len(self.attending) * (WIDTH + 1)

    @property
    def weight_count(self) -> int:
        return sum(inputs * outputs for _, inputs, outputs in self._layers())

    @property
    def multiplications(self) -> int:
        rows = sum(self.layout.sets[place].rows for place in self.attending)
        return rows * (self.weight_count + 2 * DEPTH * rows * WIDTH)

    def init(self, rng: np.random.Generator, initializer: Initializer) -> Parameters:
        parameters: Parameters = {}
        for name, inputs, outputs in self._layers():
            # The blocks start small beside the embeddings, which they add to.
            draw = initializer if name.startswith("embedding") else fan_in
            parameters |= init_dense(rng, f"{self.name}.{name}", inputs, outputs, draw)
        return parameters

    def _layers(self) -> Iterator[tuple[str, int, int]]:
        context = self.vector_size + len(self.attending)
        for place in self.attending:
            yield f"embedding{place}.0", self.columns[place] + context, INNER
            yield f"embedding{place}.1", INNER, WIDTH
        for level in range(DEPTH):
            for place, own in enumerate(self.layout.sets):
                if own.nodes is not None:
                    yield f"edges{place}.{level}.message", 2 * WIDTH + self.columns[place], WIDTH
                    yield f"edges{place}.{level}.mix", 2 * WIDTH, WIDTH
            yield f"block{level}.attention", WIDTH, 3 * WIDTH
            yield f"block{level}.0", 2 * WIDTH, INNER
            yield f"block{level}.1", INNER, WIDTH

    def encode(self, parameters: Parameters, inputs: Inputs) -> Array:
        return (inputs.attended or self.attend(parameters, inputs)).features

    def attend(self, parameters: Parameters, inputs: Inputs) -> Attended:
        """The padding that Canter added costs little, since only the rows in use are computed."""
        own = {name: array for name, array in parameters.items() if name.startswith(self.name)}
        packed = [place for place, each in enumerate(self.layout.sets) if each.is_packed]
        compute = partial(self._attend, own, inputs.vector, inputs.sets)
        if not packed:
            return compute({})
        counts = {
            place: inputs.sets[place].is_present.sum(axis=1).max(initial=1) for place in packed
        }
        if isinstance(inputs.sets[0].values, np.ndarray):
            return compute(counts)
        import jax

        # Compiled code needs fixed shapes. So it has a branch for all the rows, one for half of
        # them, and so on, and takes the smallest that holds every set in the batch.
        rows = {place: self.layout.sets[place].rows for place in packed}
        halvings = range(max(0, int(math.log2(min(rows.values()) / _FEWEST_ROWS))) + 1)
        sizes = [{place: -(-size >> times) for place, size in rows.items()} for times in halvings]
        fits = [
            jax.numpy.stack([counts[place] <= size[place] for place in packed]).all()
            for size in sizes
        ]
        choice = sum(fits[1:], np.int32(0))

        def chosen(parameters: Parameters) -> Attended:
            branches = [
                partial(self._attend, parameters, inputs.vector, inputs.sets, size)
                for size in sizes
            ]
            return jax.lax.switch(choice, branches)

        # A gradient would otherwise keep the activations of every size, filled with zeros.
        return jax.checkpoint(chosen)(own) if len(sizes) > 1 else compute({})

    def _attend(
        self, parameters: Parameters, vector: Array, given: Sequence[Rows], kept: dict[int, int]
    ) -> Attended:
        """`kept` says how many of a set's rows to compute, if not all."""
        sets = [
            map_arrays(lambda array, place=place: array[:, : kept.get(place)], own)  # type: ignore[misc]
            for place, own in enumerate(given)
        ]
        xp, layers = namespace(sets[0].values), partial(self._through, parameters)
        present = {
            place: sets[place].is_present[..., None].astype(np.float32) for place in self.attending
        }
        counts = {place: own.sum(axis=1) for place, own in present.items()}
        sizes = [xp.log1p(own) / 3 for own in counts.values()]  # About 1, for tens of rows.
        context = join(sizes if vector is None else [vector, *sizes])[:, None]
        rows = {}
        for place in self.attending:
            values = sets[place].values
            beside = xp.broadcast_to(context, (*values.shape[:2], context.shape[2]))
            rows[place] = layers(
                join([values, beside]), f"embedding{place}.0", f"embedding{place}.1"
            )
        is_key = xp.concat([sets[place].is_present for place in self.attending], axis=1)
        for level in range(DEPTH):
            for place, own in enumerate(self.layout.sets):
                if own.nodes is not None:
                    name = f"edges{place}.{level}"
                    rows[own.nodes] = rows[own.nodes] + self._messages(
                        parameters, name, rows[own.nodes], sets[place]
                    )
            values = xp.concat(list(rows.values()), axis=1)
            seen = standardize_rows(values)
            mixed = _attention(layers(seen, f"block{level}.attention"), is_key)
            # One network reads a row and what it attended to, in place of the paper's two steps.
            values = values + layers(join([seen, mixed]), f"block{level}.0", f"block{level}.1")
            ends = np.cumsum([own.shape[1] for own in rows.values()])[:-1]
            rows = dict(zip(rows, xp.split(values, ends, axis=1), strict=True))
        means = [(rows[at] * present[at]).sum(axis=1) / xp.maximum(counts[at], 1) for at in rows]
        if (pointer := self.layout.pointer) is None:
            return Attended(join([*means, *sizes]), None)
        keys = rows[pointer.target][:, : pointer.rows]
        keys = xp.pad(keys, ((0, 0), (0, pointer.rows - keys.shape[1]), (0, 0)))
        return Attended(join([*means, *sizes]), keys)

    def _through(self, parameters: Parameters, values: Array, *names: str) -> Array:
        """Dense layers for each row of [B, rows, inputs], with a ReLU between them."""
        activations = ["relu"] * (len(names) - 1) + [None]
        layers = tuple(
            dense_layer(parameters, f"{self.name}.{name}", self.arithmetic, activation)
            for name, activation in zip(names, activations, strict=True)
        )
        outputs = Stack(values.reshape(-1, values.shape[2]), layers).output()
        return outputs.reshape(*values.shape[:2], outputs.shape[1])

    def _messages(self, parameters: Parameters, name: str, nodes: Array, edges: Rows) -> Array:
        """Each edge makes a message from its two nodes and its features, which both nodes get."""
        xp, seen = namespace(nodes), standardize_rows(nodes)
        ends = [  # [B, edges, nodes]: 1 at the node that an edge leaves, and then enters.
            (
                (edges.links[..., end, None] == np.arange(nodes.shape[1], dtype=np.float32))
                & edges.is_present[..., None]
            ).astype(np.float32)
            for end in (0, 1)
        ]
        messages = relu(
            self._through(
                parameters, join([*(own @ seen for own in ends), edges.values]), f"{name}.message"
            )
        )
        # By the root of the degree, so that a sum neither hides the degree nor grows with it.
        sums = [
            own.transpose(0, 2, 1) @ messages / xp.sqrt(1 + own.sum(axis=1))[..., None]
            for own in ends
        ]
        return self._through(parameters, join(sums), f"{name}.mix")


def _attention(projected: Array, is_key: Array) -> Array:
    """softmax(Q Kᵀ / √d) V, from [B, rows, 3 × WIDTH]. A second head would take nearly twice the
    time for 50 rows."""
    xp = namespace(projected)
    query, key, value = xp.split(projected, 3, axis=2)
    scores = xp.where(is_key[:, None], query * WIDTH**-0.5 @ key.transpose(0, 2, 1), MASKED_LOGIT)
    powers = xp.exp(scores - _constant(scores.max(axis=-1, keepdims=True)))
    return powers @ value / powers.sum(axis=-1, keepdims=True)


def _constant(values: Array) -> Array:
    if isinstance(values, np.ndarray):
        return values
    from jax import lax

    return lax.stop_gradient(values)


def output_count(outputs: int, pointer: Pointer | None) -> int:
    """How many numbers the output layer has, where a pointer's query stands for its rows."""
    return outputs if pointer is None else outputs - pointer.rows + QUERY


def with_output(
    stack: Stack, layer: StackLayer, pointer: Pointer | None, inputs: Inputs, first: int, width: int
) -> Stack:
    """Add the output layer, for groups of `width` outputs. In each, the choices' values begin at
    `first`. Row i's is the product of its embedding and a query (Vinyals et al. 2015)."""
    stack = stack.then(layer)
    if pointer is None:
        return stack
    assert inputs.attended
    outputs, start = stack.output(), first + pointer.start
    groups = outputs.reshape(
        len(outputs), outputs.shape[1] // output_count(width, pointer), output_count(width, pointer)
    )
    query, shift = groups[..., start : start + WIDTH], groups[..., start + WIDTH, None]
    of_rows = (query[:, :, None] * inputs.attended.keys[:, None]).sum(axis=-1) + shift
    whole = join([groups[..., :start], of_rows, groups[..., start + QUERY :]])
    return Stack(whole.reshape(len(outputs), groups.shape[1] * width))
