"""Where Barracuda, which runs models in ML-Agents packages before 3.0, departs from ONNX.

It holds an input of [B, rows, numbers] as [B, numbers, rows], but a sensor fills that memory row
by row. So the model gets each such table scrambled, and must put it back in order. And on its CPU
device, it gets a MatMul of two batches of matrices wrong.
"""

import numpy as np

from canter.envs.unity.packages import version_numbers
from canter.exporting.graph import Graph
from canter.policy.architecture import Architecture


def tables(architecture: Architecture) -> list[int]:
    """The indices of 2-D sensors, such as a BufferSensor, whose order depends on the package."""
    leaves = enumerate(architecture.observations.leaves)
    return [index for index, leaf in leaves if len(leaf.shape) == 2 and min(leaf.shape) > 1]


def runs(architecture: Architecture) -> bool:
    """Whether Barracuda will run the policy's model. An unknown package counts as 3.0 or later."""
    return () < version_numbers(architecture.unity_package or "") < (3,)


def scrambled_inputs(architecture: Architecture) -> list[int]:
    """The indices of the inputs that Barracuda scrambles."""
    return tables(architecture) if runs(architecture) else []


def products(graph: Graph, left: str, right: str, rows: int, inner: int, columns: int) -> str:
    """[B, rows, inner] times [B, inner, columns], without a MatMul."""
    pairs = graph.reshape(left, rows, inner, 1), graph.reshape(right, 1, inner, columns)
    return graph.reshape(graph.total(graph.apply("Mul", *pairs), axis=2), rows, columns)


def unscramble(graph: Graph, table: str, shape: tuple[int, ...]) -> str:
    return graph.reshape(graph.apply("Transpose", table, perm=[0, 2, 1]), *shape)


def scramble(table: np.ndarray) -> np.ndarray:
    count, rows, numbers = table.shape
    return table.reshape(count, numbers, rows).transpose(0, 2, 1)
