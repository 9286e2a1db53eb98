"""A small builder for ONNX graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


def floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


class Graph:
    """Tensors are passed by name. Any other value given as an input becomes a constant."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, shape: Sequence[int], dtype: Any = np.float32) -> str:
        self._inputs.append(self._port(name, dtype, ["batch", *shape]))
        return self._inputs[-1].name

    def optional_input(self, name: str, shape: Sequence[int], default: str) -> str:
        """The input if it is given, and otherwise the tensor `default`."""
        port = self._port(name, np.float32, ["batch", *shape])
        self._inputs.append(
            helper.make_value_info(name, helper.make_optional_type_proto(port.type))
        )

        def branch(operator: str, source: str) -> onnx.GraphProto:
            result = helper.make_value_info(f"{name}_from_{operator}", port.type)
            node = helper.make_node(operator, [source], [result.name])
            return helper.make_graph([node], result.name, [], [result])

        return self.apply(
            "If",
            self.apply("OptionalHasElement", name),
            then_branch=branch("OptionalGetElement", name),
            else_branch=branch("Identity", default),
        )

    def output(self, name: str, tensor: str, dtype: Any, shape: Sequence[int]) -> None:
        self._add_output(tensor, self._port(name, dtype, ["batch", *shape]))

    def constant_output(self, name: str, value: np.ndarray) -> None:
        self._add_output(self._constant(value), self._port(name, value.dtype, value.shape))

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        name = f"{operator}_{len(self._nodes)}"
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        self._nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def reshape(self, tensor: str, *shape: int) -> str:
        """`shape` is without the batch axis."""
        return self.apply("Reshape", tensor, np.array([-1, *shape], np.int64))

    def columns(self, tensor: str, columns: slice) -> str:
        if self.opset < 10:
            return self.apply(
                "Slice", tensor, starts=[columns.start], ends=[columns.stop], axes=[1]
            )
        return self.apply(
            "Slice", tensor, *np.array([[columns.start], [columns.stop], [1]], np.int64)
        )

    def join(self, tensors: Sequence[str]) -> str:
        return tensors[0] if len(tensors) == 1 else self.apply("Concat", *tensors, axis=1)

    def cast(self, tensor: str, dtype: Any) -> str:
        return self.apply("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def clip(self, tensor: str, low: Any, high: Any) -> str:
        if self.opset < 11 and np.size(low) == np.size(high) == 1:
            return self.apply(
                "Clip", tensor, min=np.float32(low).item(), max=np.float32(high).item()
            )
        return self.apply("Min", self.apply("Max", tensor, low), high)

    def finite(self, tensor: str, limit: float) -> str:
        """The tensor within ±limit, with 0 for NaN."""
        known = self.apply("Where", self.apply("IsNaN", tensor), floats(0), tensor)
        return self.clip(known, floats(-limit), floats(limit))

    def total(self, tensor: str, axis: int) -> str:
        """The sum over an axis, which is kept."""
        if self.opset < 13:
            return self.apply("ReduceSum", tensor, axes=[axis])
        return self.apply("ReduceSum", tensor, np.array([axis], np.int64))

    def model(self) -> onnx.ModelProto:
        graph = helper.make_graph(
            self._nodes, "policy", self._inputs, self._outputs, self._constants
        )
        opsets = [helper.make_opsetid("", self.opset)]
        # The oldest file format that has this opset, so that older runtimes read it too.
        version = helper.find_min_ir_version_for(opsets)
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=version, producer_name="canter"
        )

    def _add_output(self, tensor: str, port: onnx.ValueInfoProto) -> None:
        self._outputs.append(port)
        self._nodes.append(helper.make_node("Identity", [tensor], [port.name]))

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _port(self, name: str, dtype: Any, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
        while name in [port.name for port in (*self._inputs, *self._outputs)]:
            name += "_"  # The keys "a.b" and "a", "b" would otherwise give the same name.
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, kind, shape)
