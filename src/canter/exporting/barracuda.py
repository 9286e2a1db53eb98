"""Where Barracuda, which runs models in ML-Agents packages before 3.0, departs from ONNX.

It holds an input of [B, rows, numbers] as [B, numbers, rows], but a sensor fills that memory row
by row. So the model gets each such table scrambled, and must put it back in order.
"""

import numpy as np

from canter.envs.unity.packages import version_numbers
from canter.exporting.graph import Graph
from canter.policy.architecture import Architecture


def tables(architecture: Architecture) -> list[int]:
    """The indices of 2-D sensors, such as a BufferSensor, whose order depends on the package."""
    leaves = enumerate(architecture.observations.leaves)
    return [index for index, leaf in leaves if len(leaf.shape) == 2 and min(leaf.shape) > 1]


def scrambled_inputs(architecture: Architecture) -> list[int]:
    """The indices of the inputs that Barracuda scrambles. An unknown package counts as 3.0+."""
    version = version_numbers(architecture.unity_package or "")
    return tables(architecture) if version and version < (3,) else []


def unscramble(graph: Graph, table: str, shape: tuple[int, ...]) -> str:
    return graph.reshape(graph.apply("Transpose", table, perm=[0, 2, 1]), *shape)


def scramble(table: np.ndarray) -> np.ndarray:
    count, rows, numbers = table.shape
    return table.reshape(count, numbers, rows).transpose(0, 2, 1)
