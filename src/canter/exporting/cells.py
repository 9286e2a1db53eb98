"""One step of a recurrent cell in a graph, as in policy/blocks/cells.py.

ONNX has an operator for a GRU, but Unity cannot run it. So the cells are written out.
"""

import numpy as np

from canter.exporting.graph import Graph


def write_cell(graph: Graph, kind: str, inputs: str, weight: np.ndarray, state: str) -> list[str]:
    """Return the parts of the cell's next state. The first is its output."""
    apply, units = graph.apply, len(weight)

    def part(tensor: str, index: int) -> str:
        return graph.columns(tensor, slice(index * units, (index + 1) * units))

    last = part(state, 0)
    recalled = apply("Gemm", last, weight, np.zeros(weight.shape[1], np.float32))
    sums = apply("Add", inputs, recalled)
    keep, second = (apply("Sigmoid", part(sums, index)) for index in (0, 1))
    if kind == "gru":  # The second gate resets.
        new = apply("Tanh", apply("Add", part(inputs, 2), apply("Mul", second, part(recalled, 2))))
        return [apply("Add", new, apply("Mul", keep, apply("Sub", last, new)))]
    written = apply("Mul", second, apply("Tanh", part(sums, 3)))
    content = apply("Add", apply("Mul", keep, part(state, 1)), written)
    return [apply("Mul", apply("Sigmoid", part(sums, 2)), apply("Tanh", content)), content]
