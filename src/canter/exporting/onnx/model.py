"""Writes a graph in ONNX's format."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from canter.exporting.graph import Graph, Operation, Port


def to_onnx(graph: Graph, opset: int) -> bytes:
    writer = _NodeWriter(graph, opset)
    nodes = [node for operation in graph.operations for node in writer.nodes(operation)]
    nodes += [helper.make_node("Identity", [port.tensor], [port.name]) for port in graph.outputs]
    used = {name for node in nodes for name in node.input}
    constants = [
        numpy_helper.from_array(value, name)
        for name, value in writer.constants.items()
        if name in used
    ]
    inputs, outputs = (list(map(_value_info, ports)) for ports in (graph.inputs, graph.outputs))
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(
        helper.make_graph(nodes, "policy", inputs, outputs, constants),
        opset_imports=opsets,
        # The oldest file format that has this opset, so that older runtimes read it too.
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="canter",
    )
    helper.set_model_props(model, graph.metadata)
    return bytes(model.SerializeToString())


def _value_info(port: Port) -> onnx.ValueInfoProto:
    shape: Any = ["batch" if size is None else size for size in port.shape]
    kind = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(port.dtype), shape)
    kind = helper.make_optional_type_proto(kind) if port.is_optional else kind
    return helper.make_value_info(port.name, kind)


class _NodeWriter:
    """Knows the operators whose form depends on the opset."""

    def __init__(self, graph: Graph, opset: int) -> None:
        self._graph, self._opset, self.constants = graph, opset, dict(graph.constants)

    def nodes(self, operation: Operation) -> Iterator[onnx.NodeProto]:
        operator, inputs, output, attributes = operation
        if operator == "Otherwise":
            yield from self._otherwise(operation)
        elif operator == "Clip":
            yield from self._clip(operation)
        elif self._opset >= {"Slice": 10, "ReduceSum": 13}.get(operator, np.inf):
            # From then on, their attributes are inputs.
            moved = {f"{output}_{name}": np.int64(value) for name, value in attributes.items()}
            self.constants |= {name: np.asarray(value) for name, value in moved.items()}
            yield helper.make_node(operator, [*inputs, *moved], [output])
        else:
            attributes = {
                name: helper.np_dtype_to_tensor_dtype(own) if isinstance(own, np.dtype) else own
                for name, own in attributes.items()
            }
            yield helper.make_node(operator, inputs, [output], **attributes)

    def _clip(self, operation: Operation) -> Iterator[onnx.NodeProto]:
        (tensor, low, high), output = operation.inputs, operation.output
        limits: dict[str, Any] = {"min": self.constants[low], "max": self.constants[high]}
        if self._opset < 11 and all(limit.size == 1 for limit in limits.values()):
            limits = {name: np.float32(limit).item() for name, limit in limits.items()}
            yield helper.make_node("Clip", [tensor], [output], **limits)
        else:
            yield helper.make_node("Max", [tensor, low], [f"{output}_raised"])
            yield helper.make_node("Min", [f"{output}_raised", high], [output])

    def _otherwise(self, operation: Operation) -> Iterator[onnx.NodeProto]:
        name, default = operation.inputs
        (port,) = (port for port in self._graph.inputs if port.name == name)

        def branch(operator: str, source: str) -> onnx.GraphProto:
            result = _value_info(port._replace(name=f"{name}_from_{operator}", is_optional=False))
            node = helper.make_node(operator, [source], [result.name])
            return helper.make_graph([node], result.name, [], [result])

        yield helper.make_node("OptionalHasElement", [name], [f"{name}_is_given"])
        yield helper.make_node(
            "If",
            [f"{name}_is_given"],
            [operation.output],
            then_branch=branch("OptionalGetElement", name),
            else_branch=branch("Identity", default),
        )
