"""A table's choices among numbers, which an exported policy takes and gives as those numbers."""

import numpy as np

from canter.errors import CanterError
from canter.exporting.graph import Graph, floats
from canter.policy.columns import Column, Columns


def check_fits_float32(columns: Columns) -> None:
    """Such as ids of eight digits. Rounded, they would name another item, or none."""
    for column in (*columns.observations, *columns.actions):
        if not column.has_other_codes:
            continue
        rounded = floats(*column.labels).tolist()
        is_spoiled = column in columns.actions and any(
            own % 1 == 0 and own != given for own, given in zip(column.labels, rounded, strict=True)
        )
        if is_spoiled or len(set(rounded)) < len(rounded):
            raise CanterError(
                f"The values of the column {column.name}, such as {column.labels[-1]}, have more "
                "digits than an exported policy's float32 can hold. In the logs, put a letter "
                "before each one, and learn again. The export then uses its index among them."
            )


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
