"""Writes `SetEncoder` and a pointer into a graph. No operation depends on the number of rows."""

from collections.abc import Sequence

import numpy as np

from canter.exporting.graph import Graph, floats
from canter.policy.arrays import Parameters
from canter.policy.blocks.sets import DEPTH, QUERY, WIDTH, SetEncoder, output_count
from canter.policy.blocks.stacks import NORMALIZATION_EPSILON
from canter.policy.masks import MASKED_LOGIT
from canter.policy.observations import NORMALIZED_LIMITS, ObservationReader, set_name
from canter.policy.sets import EntitySet, Pointer, values_of


def among_choices(
    graph: Graph,
    tensor: str,
    pointer: Pointer | None,
    span: slice,
    total: int,
    first: int = 0,
    width: int = 1,
) -> str:
    """The columns `span` of a tensor that has `total` columns at the trained size.

    From `first` on, it has `width` columns for each value of each choice. A pointer may have any
    number of rows, so whatever follows those is counted from the end.
    """
    start, stop = span.start, span.stop
    if pointer is not None:
        rows_end = first + width * (pointer.start + pointer.rows)
        start, stop = (own - total if own >= rows_end else own for own in (start, stop))
        stop = stop or np.iinfo(np.int32).max
    return graph.columns(tensor, slice(start, stop))


def presence(graph: Graph, own: EntitySet, leaves: Sequence[str]) -> str:
    """[B, rows, 1]: 1 for each entity, and 0 for padding."""
    if own.marker_leaf is not None:
        marks = graph.apply("Reshape", leaves[own.marker_leaf], np.array([0, 0, 1]))
    else:
        marks = _side_by_side(
            graph, [_as_table(graph, leaves[at], leaf.size // own.rows) for at, leaf in own.leaves]
        )
        marks = graph.apply("Sub", marks, own.zeros) if own.zeros.any() else marks
        if not own.has_padding:
            marks = graph.apply("Add", graph.apply("Mul", marks, floats(0)), floats(1))
        if own.marker_column is not None:
            marks = _features(graph, marks, own.marker_column, own.marker_column + 1)
    flags = graph.cast(graph.cast(marks, bool), np.float32)
    return graph.apply("Min", graph.total(flags, axis=2), floats(1))


def with_padding_masked(
    graph: Graph, reader: ObservationReader, leaves: Sequence[str], mask: str | None
) -> str | None:
    """A mask that also rules out the rows of padding that a pointer could reach."""
    if (pointer := reader.layout.pointer) is None:
        return mask
    present = presence(graph, reader.layout.sets[pointer.target], leaves)
    present = graph.apply("Reshape", present, np.array([0, -1]))
    after = pointer.choice_values - pointer.start - pointer.rows
    zero = graph.apply("Mul", graph.columns(present, slice(0, 1)), floats(0))
    before, beyond = (
        [graph.apply("Add", zero, np.ones(size, np.float32))] if size else []
        for size in (pointer.start, after)
    )
    is_entity = graph.cast(graph.join([*before, present, *beyond]), bool)
    return is_entity if mask is None else graph.apply("And", is_entity, mask)


def _as_table(graph: Graph, leaf: str, columns: int) -> str:
    return graph.apply("Reshape", leaf, np.array([0, 0, columns]))


def _features(graph: Graph, table: str, start: int, stop: int) -> str:
    return graph.apply("Slice", table, starts=[start], ends=[stop], axes=[2])


def _side_by_side(graph: Graph, tables: list[str]) -> str:
    return tables[0] if len(tables) == 1 else graph.apply("Concat", *tables, axis=2)


class SetWriter:
    def __init__(
        self, graph: Graph, reader: ObservationReader, weights: Parameters, leaves: Sequence[str]
    ) -> None:
        self._graph, self._reader, self._weights, self._leaves = graph, reader, weights, leaves
        self._keys = ""  # The embeddings that a pointer reaches, once the encoder is written.

    def encode(self, block: SetEncoder, vector: Sequence[str]) -> list[str]:
        """As `SetEncoder.attend`. Each set keeps a tensor of its own."""
        graph, apply, sets, name = self._graph, self._graph.apply, block.layout.sets, block.name
        present = [presence(graph, own, self._leaves) for own in sets]
        counts = {
            place: graph.reshape(graph.total(present[place], 1), 1) for place in block.attending
        }
        sizes = [
            apply("Div", apply("Log", apply("Add", own, floats(1))), floats(3))
            for own in counts.values()
        ]
        context, rows = graph.join([*vector, *sizes]), {}
        for place in block.attending:
            layer = f"{name}.embedding{place}"
            of_rows, of_context = np.split(
                self._weights[f"{layer}.0.weight"], [block.columns[place]]
            )
            shared = graph.reshape(
                apply("Gemm", context, of_context, self._weights[f"{layer}.0.bias"]),
                1,
                of_rows.shape[1],
            )
            sums = apply(
                "Add", apply("MatMul", self._values(place, present[place]), of_rows), shared
            )
            rows[place] = self._product(f"{layer}.1", apply("Relu", sums))
        is_key = apply("Transpose", graph.join([present[place] for place in rows]), perm=[0, 2, 1])
        for level in range(DEPTH):
            for place, own in enumerate(sets):
                if own.nodes is not None:
                    sent = self._messages(
                        f"{name}.edges{place}.{level}", place, rows[own.nodes], present
                    )
                    rows[own.nodes] = apply("Add", rows[own.nodes], sent)
            rows = self._block(f"{name}.block{level}", rows, graph.cast(is_key, bool))
        if pointer := block.layout.pointer:
            self._keys = rows[pointer.target]
        totals = {
            at: graph.reshape(graph.total(apply("Mul", rows[at], present[at]), 1), WIDTH)
            for at in rows
        }
        return [
            *(apply("Div", totals[at], apply("Max", counts[at], floats(1))) for at in rows),
            *sizes,
        ]

    def pointed(self, outputs: str, first: int, width: int) -> str:
        """As `with_output`, for one group."""
        graph, pointer = self._graph, self._reader.layout.pointer
        if pointer is None:
            return outputs
        start, end = first + pointer.start, output_count(width, pointer)
        query = graph.reshape(graph.columns(outputs, slice(start, start + WIDTH)), WIDTH, 1)
        of_rows = graph.apply(
            "Reshape", graph.apply("MatMul", self._keys, query), np.array([0, -1])
        )
        of_rows = graph.apply(
            "Add", of_rows, graph.columns(outputs, slice(start + WIDTH, start + QUERY))
        )
        before, after = (
            [graph.columns(outputs, span)] if span.start < span.stop else []
            for span in (slice(0, start), slice(start + QUERY, end))
        )
        return graph.join([*before, of_rows, *after])

    def _values(self, place: int, present: str) -> str:
        """As `EntitySet.read` and then `ObservationReader`."""
        graph, apply, reader, parts = self._graph, self._graph.apply, self._reader, []
        own, pointer = reader.layout.sets[place], reader.layout.pointer
        for index, leaf in own.leaves:
            table = _as_table(graph, self._leaves[index], width := leaf.size // own.rows)
            if values := values_of(leaf):
                each = apply("Reshape", table, np.array([0, 0, width, 1]))
                table = _as_table(
                    graph,
                    graph.cast(apply("Equal", each, floats(*values)), np.float32),
                    width * len(values),
                )
            parts.append(table)
        table = apply("Where", graph.cast(present, bool), _side_by_side(graph, parts), floats(0))
        table = table if own.nodes is None else _features(graph, table, 0, own.columns)
        if reader.normalize:
            mean, scale = (self._weights[f"{set_name(place)}.{part}"] for part in ("mean", "scale"))
            table = graph.clip(apply("Mul", apply("Sub", table, mean), scale), *NORMALIZED_LIMITS)
        if not (pointer and pointer.target == place and reader.mask_parts):
            return table
        inside = graph.join(
            [
                apply("Reshape", self._leaves[index], np.array([0, -1]))
                for index, _ in reader.mask_parts
            ]
        )
        span = slice(pointer.start, pointer.start + pointer.rows)
        allowed = among_choices(graph, inside, pointer, span, pointer.choice_values)
        if unreached := own.rows - pointer.rows:
            zero = apply(
                "Mul", graph.columns(allowed, slice(0, 1)), np.zeros(unreached, np.float32)
            )
            allowed = graph.join([allowed, zero])
        return _side_by_side(
            graph, [table, _as_table(graph, graph.cast(graph.cast(allowed, bool), np.float32), 1)]
        )

    def _block(self, name: str, rows: dict[int, str], is_key: str) -> dict[int, str]:
        graph, apply, after = self._graph, self._graph.apply, {}
        seen = {place: self._standardized(own) for place, own in rows.items()}
        projected = {place: self._product(f"{name}.attention", own) for place, own in seen.items()}
        together = graph.join(list(projected.values()))
        key, value = (_features(graph, together, at, at + WIDTH) for at in (WIDTH, 2 * WIDTH))
        for place, own in projected.items():
            query = apply("Mul", _features(graph, own, 0, WIDTH), floats(WIDTH**-0.5))
            scores = apply("MatMul", query, apply("Transpose", key, perm=[0, 2, 1]))
            shares = apply("Softmax", apply("Where", is_key, scores, MASKED_LOGIT), axis=2)
            both = _side_by_side(graph, [seen[place], apply("MatMul", shares, value)])
            inner = apply("Relu", self._product(f"{name}.0", both))
            after[place] = apply("Add", rows[place], self._product(f"{name}.1", inner))
        return after

    def _messages(self, name: str, place: int, nodes: str, present: list[str]) -> str:
        graph, apply, own = self._graph, self._graph.apply, self._reader.layout.sets[place]
        assert own.nodes is not None
        seen, table = self._standardized(nodes), self._leaves[own.leaves[0][0]]
        numbers = apply("Transpose", graph.positions(present[own.nodes]), perm=[0, 2, 1])
        links = (_features(graph, table, at, at + 1) for at in (own.columns, own.columns + 1))
        ends = [
            apply("Mul", graph.cast(apply("Equal", link, numbers), np.float32), present[place])
            for link in links
        ]
        given = [*(apply("MatMul", end, seen) for end in ends), self._values(place, present[place])]
        messages = apply("Relu", self._product(f"{name}.message", _side_by_side(graph, given)))
        sums = []
        for end in (apply("Transpose", end, perm=[0, 2, 1]) for end in ends):
            root = apply("Sqrt", apply("Add", graph.total(end, axis=2), floats(1)))
            sums.append(apply("Div", apply("MatMul", end, messages), root))
        return self._product(f"{name}.mix", _side_by_side(graph, sums))

    def _product(self, name: str, rows: str) -> str:
        product = self._graph.apply("MatMul", rows, self._weights[f"{name}.weight"])
        return self._graph.apply("Add", product, self._weights[f"{name}.bias"])

    def _standardized(self, rows: str) -> str:
        return self._graph.standardized(rows, 2, NORMALIZATION_EPSILON)
