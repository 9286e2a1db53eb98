"""A table's choices among numbers, which an exported policy takes and gives as those numbers."""

import numpy as np

from canter.exporting.graph import Graph, floats
from canter.policy.columns import Column


def code_of(graph: Graph, column: Column | None, number: str) -> str:
    """[B, 1]. A number that is none of the column's gets -1."""
    if column is None or not column.has_other_codes:
        return number
    places = _matched(graph, number, floats(*column.labels), np.arange(1, len(column.labels) + 1))
    return graph.apply("Sub", places, floats(1))


def number_of(graph: Graph, column: Column | None, code: str) -> str:
    """[B, 1], as a float."""
    if column is None or not column.has_other_codes:
        return code
    return _matched(
        graph, graph.cast(code, np.float32), np.arange(len(column.labels)), floats(*column.labels)
    )


def _matched(graph: Graph, value: str, keys: np.ndarray, results: np.ndarray) -> str:
    is_key = graph.cast(graph.apply("Equal", value, keys.astype(np.float32)), np.float32)
    return graph.total(graph.apply("Mul", is_key, results.astype(np.float32)), axis=1)
