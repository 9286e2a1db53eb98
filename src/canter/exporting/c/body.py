"""Writes a graph as the body of a C function, for a batch of one. Every value is a float.

Besides a graph's usual operators it knows four that only a header needs:

- `Require(condition, fault=)` returns that code unless the condition holds everywhere.
- `IsFinite(x)`.
- `Shift(x, offsets)` subtracts in double precision.
- `Normals(size=)` draws from the variable `random`.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.exporting.c.source import Source, braced
from canter.exporting.c.views import View, assigned, for_each, repeated
from canter.exporting.graph import Graph, Operation

# {0}, {1} and {2} are the inputs. @name is a function of helpers.h.
_ELEMENTWISE = {
    "Add": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "Div": "{0} / {1}",
    "Min": "{0} < {1} ? {0} : {1}",
    "Max": "{0} > {1} ? {0} : {1}",
    "Clip": "@clip({0}, {1}, {2})",
    "Equal": "{0} == {1} ? 1.0f : 0.0f",
    "Less": "{0} < {1} ? 1.0f : 0.0f",
    "Greater": "{0} > {1} ? 1.0f : 0.0f",
    "And": "{0} * {1}",
    "Where": "{0} > 0.0f ? {1} : {2}",
    "IsFinite": "@magnitude(&{0}) < 0x7f800000u ? 1.0f : 0.0f",
    "IsNaN": "@magnitude(&{0}) > 0x7f800000u ? 1.0f : 0.0f",
    "Abs": "fabsf({0})",
    "Round": "rintf({0})",
    "Sqrt": "sqrtf({0})",
    "Exp": "expf({0})",
    "Log": "logf({0})",
    "Erf": "erff({0})",
    "Relu": "{0} < 0.0f ? 0.0f : {0}",
    "LeakyRelu": "{0} * ({0} < 0.0f ? 0.01f : 1.0f)",
    "Elu": "{0} < 0.0f ? expm1f({0}) : {0}",
    "Selu": "{0} < 0.0f ? 1.7580993f * expm1f({0}) : 1.050701f * {0}",
    "Softplus": "{0} > 20.0f ? {0} : log1pf(expf({0}))",
}
# How each starts, and how it takes in one more number.
_REDUCTIONS = {
    "ReduceSum": ("0.0f", "total + {0}"),
    "ReduceMax": ("{0}", "{0} > total ? {0} : total"),
}
# A dense layer keeps so many sums in registers at once. The narrower ones take what is left over.
_BLOCK_WIDTHS = (32, 16, 8, 1)
_TANH_LIMIT = 7.9  # Beyond it, tanh rounds to 1.
_TEMPORARY = re.compile(r"\bt\d+\b")


def write_body(graph: Graph, source: Source, arrays: Mapping[str, str]) -> list[str]:
    """`arrays` has the C array of each port. Nothing is written to one until all checks pass."""
    writer = _BodyWriter(graph, source, arrays)
    for operation in _needed(graph):
        writer.write(operation)
    for port in graph.outputs:
        result = writer.view(port.tensor)
        writer.steps.append(
            assigned(View.of(arrays[port.name.removeprefix("next_")], result.shape), "{0}", result)
        )
    return writer.lines()


def _needed(graph: Graph) -> list[Operation]:
    wanted, operations = {port.tensor for port in graph.outputs}, []
    for operation in reversed(graph.operations):
        if operation.output in wanted or operation.operator == "Require":
            wanted.update(operation.inputs)
            operations.append(operation)
    return operations[::-1]


class _BodyWriter:
    def __init__(self, graph: Graph, source: Source, arrays: Mapping[str, str]) -> None:
        self._constants, self._source = graph.constants, source
        self._views = {
            port.name: View.of(arrays[port.name], [int(size or 1) for size in port.shape])
            for port in graph.inputs
        }
        self._sizes: dict[str, int] = {}  # Of each temporary array.
        self.steps: list[list[str]] = []  # The lines of each loop.

    def view(self, tensor: str) -> View:
        if tensor in self._views:
            return self._views[tensor]
        values = self._constants[tensor]
        is_even = (values == values.flat[0]).all()
        array = float(values.flat[0]) if is_even else self._source.constant(values)
        return View.of(array, values.shape)

    def write(self, operation: Operation) -> None:
        operator, inputs, output, attributes = operation
        if operator in _ELEMENTWISE:
            result = self._map(_ELEMENTWISE[operator], *map(self.view, inputs))
        elif operator in _REDUCTIONS:
            result = self._reduce(operator, self.view(inputs[0]), *attributes["axes"])
        elif operator in _WRITERS:
            result = _WRITERS[operator](self, *inputs, **attributes)
        else:
            raise CanterError(f"Canter cannot write the operator {operator} as C. Export ONNX.")
        self._views[output] = result

    def lines(self) -> list[str]:
        """Each temporary array takes the first gap in `work`, from its first use to its last."""
        uses = [dict.fromkeys(_TEMPORARY.findall("\n".join(step))) for step in self.steps]
        last = {name: number for number, names in enumerate(uses) for name in names}
        live: dict[str, range] = {}
        lines = []
        for number, (step, names) in enumerate(zip(self.steps, uses, strict=True)):
            for name in [name for name in names if name not in live]:
                start, size = 0, self._sizes[name]
                for taken in sorted(live.values(), key=lambda span: span.start):
                    start = taken.stop if start + size > taken.start else start
                live[name] = range(start, start + size)
                self._source.work_size = max(self._source.work_size, start + size)
                lines.append(f"float *const {name} = state->work + {start};")
            lines += step
            live = {name: span for name, span in live.items() if last[name] > number}
        return lines

    def _new(self, *shape: int) -> View:
        view = View.of(name := f"t{len(self._sizes)}", shape)
        self._sizes[name] = view.size
        return view

    def _map(self, expression: str, *given: View) -> View:
        expression = re.sub(r"@(\w+)", lambda found: self._source.helper(found[1]), expression)
        result = self._new(*np.broadcast_shapes(*(view.shape for view in given)))
        self.steps.append(assigned(result, expression, *given))
        return result

    def _contiguous(self, view: View) -> View:
        return view if view.is_contiguous else self._map("{0}", view)

    def _along(self, view: View, axis: int, body: Callable[[str, str, str], list[str]]) -> View:
        """Reduce an axis. `body` is given the result, the first element, and the element `k`."""
        firsts = view.sliced(axis, 0, 1)
        result = self._new(*firsts.shape)

        def lines(out: View, first: View) -> list[str]:
            each = view._replace(start=first.start).at(axis, "k")
            return body(out.first, first.first, each.first)

        self.steps.append(for_each([result, firsts], lines))
        return result

    def _reduce(self, operator: str, view: View, axis: int) -> View:
        start, step = _REDUCTIONS[operator]

        def body(out: str, first: str, each: str) -> list[str]:
            loop = repeated("k", view.shape[axis], [f"total = {step.format(each)};"])
            return [f"float total = {start.format(first)};", *loop, f"{out} = total;"]

        return self._along(view, axis, body)

    def _mean(self, tensor: str, axes: list[int]) -> View:
        view, (axis,) = self.view(tensor), axes
        return self._map(f"{{0}} / {view.shape[axis]}.0f", self._reduce("ReduceSum", view, axis))

    def _arg_max(self, tensor: str, axis: int) -> View:
        view = self.view(tensor)

        def body(out: str, first: str, each: str) -> list[str]:
            better = braced(f"if ({each} > best)", [f"best = {each};", f"{out} = (float)k;"])
            return [
                f"float best = {first};",
                f"{out} = 0.0f;",
                *repeated("k", view.shape[axis], better),
            ]

        return self._along(view, axis, body)

    def _softmax(self, tensor: str, axis: int) -> View:
        view = self.view(tensor)
        powers = self._map("expf({0} - {1})", view, self._reduce("ReduceMax", view, axis))
        return self._map("{0} / {1}", powers, self._reduce("ReduceSum", powers, axis))

    def _tanh(self, tensor: str, factor: float = 1.0, expression: str = "@tanh({0})") -> View:
        # In two loops, since GCC vectorises neither part if they are in one.
        limited = f"@clip({factor}f * {{0}}, -{_TANH_LIMIT}f, {_TANH_LIMIT}f)"
        return self._map(expression, self._map(limited, self.view(tensor)))

    def _sigmoid(self, tensor: str) -> View:
        return self._tanh(tensor, 0.5, "0.5f + 0.5f * @tanh({0})")

    def _cast(self, tensor: str, to: np.dtype) -> View:
        """Whatever is cast to an integer is already whole."""
        view = self.view(tensor)
        return self._map("{0} != 0.0f ? 1.0f : 0.0f", view) if to.kind == "b" else view

    def _reshape(self, tensor: str, shape: str) -> View:
        """0 keeps the size of that axis, and -1 takes what is left."""
        view = self._contiguous(self.view(tensor))
        sizes = [
            size or view.shape[axis] for axis, size in enumerate(self._constants[shape].tolist())
        ]
        return view.reshaped([view.size // -math.prod(sizes) if own < 0 else own for own in sizes])

    def _slice(self, tensor: str, starts: list[int], ends: list[int], axes: list[int]) -> View:
        view, (axis,) = self.view(tensor), axes
        return view.sliced(axis, *slice(*starts, *ends).indices(view.shape[axis])[:2])

    def _cum_sum(self, tensor: str, axis: str) -> View:
        result, along = self._map("{0}", self.view(tensor)), int(self._constants[axis])
        length = result.shape[along]
        earlier, later = result.sliced(along, 0, length - 1), result.sliced(along, 1, length)
        self.steps += [assigned(later, "{0} + {1}", later, earlier)] if length > 1 else []
        return result

    def _transpose(self, tensor: str, perm: list[int]) -> View:
        return self.view(tensor).transposed(perm)

    def _concat(self, *tensors: str, axis: int) -> View:
        views, start = list(map(self.view, tensors)), 0
        length = sum(view.shape[axis] for view in views)
        result = self._new(*views[0].sliced(axis, 0, length).shape)
        for view in views:
            stop = start + view.shape[axis]
            self.steps.append(assigned(result.sliced(axis, start, stop), "{0}", view))
            start = stop
        return result

    def _gather(self, tensor: str, indices: str, axis: int) -> View:
        view, places = self.view(tensor), self._constants[indices]
        if view.size == 1:
            return view.broadcast((1, len(places)))
        table = View.of(self._source.constant(places, "uint32_t"), (1, len(places)))
        return self._map(view.at(axis, "{0}").first, table)

    def _gemm(self, tensor: str, weight: str, bias: str | None = None) -> View:
        given, matrix = self._contiguous(self.view(tensor)), self._constants[weight]
        view = given.reshaped([given.size // len(matrix), len(matrix)])
        result = self._new(view.shape[0], matrix.shape[1])
        biases = np.zeros(matrix.shape[1]) if bias is None else self._constants[bias]
        calls = self._dense(result.at(0, "i"), view.at(0, "i"), matrix, biases)
        self.steps.append(repeated("i", view.shape[0], calls) if view.shape[0] > 1 else calls)
        return result.reshaped([*given.shape[:-1], matrix.shape[1]])

    def _dense(self, out: View, row: View, matrix: np.ndarray, biases: np.ndarray) -> list[str]:
        """Calls that write `row` × `matrix` + `biases` along the last axis of `out`."""
        rows, calls, start = np.vstack([biases, matrix]), [], 0
        lanes = self._source.helper("lanes")
        for width in _BLOCK_WIDTHS:
            if blocks := (rows.shape[1] - start) // width:
                stop = start + blocks * width
                packed = rows[:, start:stop].reshape(len(rows), blocks, width).transpose(1, 0, 2)
                target = f"{out.sliced(len(out.shape) - 1, start, stop).pointer}, {blocks}"
                given = f"{row.pointer}, {len(matrix)}, {self._source.constant(packed)}"
                function = self._source.helper("dense", width, lanes if width > 1 else "float")
                calls.append(f"{function}({target}, {given});")
                start = stop
        return calls

    def _mat_mul(self, first: str, second: str) -> View:
        if second in self._constants:
            return self._gemm(first, second)
        left, right = self.view(first), self._contiguous(self.view(second))
        (_, rows, inner), columns = left.shape, right.shape[2]
        result = self._new(1, rows, columns)
        row = result.at(1, "r")
        term = assigned(row, "{0} + {1} * {2}", row, left.at(1, "r").at(2, "k"), right.at(1, "k"))
        lines = [*assigned(row, "0.0f"), *repeated("k", inner, term)]
        self.steps.append(repeated("r", rows, lines))
        return result

    def _conv(self, tensor: str, weight: str, bias: str, **attributes: list[int]) -> View:
        """Each window is copied into a row, which passes through a dense layer."""
        view, kernel = self.view(tensor), self._constants[weight]
        (side, _), (stride, _) = attributes["kernel_shape"], attributes["strides"]
        (_, channels, height, width), (*_, below, beside) = view.shape, attributes["pads"]
        # With channels last, a window is a few long runs of memory, and the outputs are one run.
        if below or beside or not view.transposed([0, 2, 3, 1]).is_contiguous:
            padded = self._new(1, height + below, width + beside, channels).transposed([0, 3, 1, 2])
            inside = padded.sliced(2, 0, height).sliced(3, 0, width)
            self.steps += [assigned(padded, "0.0f")] if below or beside else []
            self.steps.append(assigned(inside, "{0}", view))
            view = padded
        down, across = ((size - side) // stride + 1 for size in view.shape[2:])
        result, row = self._new(1, down, across, len(kernel)), self._new(1, side, side, channels)
        corner = view.at(2, f"{stride} * y").at(3, f"{stride} * x")
        window = corner._replace(shape=(1, channels, side, side)).transposed([0, 2, 3, 1])
        matrix = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
        calls = self._dense(result.at(1, "y").at(2, "x"), row, matrix, self._constants[bias])
        lines = repeated("x", across, [*assigned(row, "{0}", window), *calls])
        self.steps.append(repeated("y", down, lines))
        return result.transposed([0, 3, 1, 2])

    def _otherwise(self, tensor: str, default: str) -> View:
        given = self.view(tensor)
        return self._map(f"{given.array} ? {{0}} : {{1}}", given, self.view(default))

    def _require(self, tensor: str, fault: str) -> View:
        view = self.view(tensor)
        self.steps.append(
            for_each([view], lambda own: [f"if ({own.first} < 0.5f) return {fault};"])
        )
        return view

    def _shift(self, tensor: str, offsets: str) -> View:
        values = self._constants[offsets]
        exact = View.of(self._source.constant(values, "double"), values.shape)
        return self._map("(float)((double){0} - {1})", self.view(tensor), exact)

    def _normals(self, size: int) -> View:
        result = self._new(1, size)
        draw = self._source.helper("normals")
        self.steps.append([f"random = {draw}({result.pointer}, {size}, random);"])
        return result


_WRITERS: dict[str, Callable[..., Any]] = {
    "ArgMax": _BodyWriter._arg_max,
    "Cast": _BodyWriter._cast,
    "Concat": _BodyWriter._concat,
    "Conv": _BodyWriter._conv,
    "CumSum": _BodyWriter._cum_sum,
    "Gather": _BodyWriter._gather,
    "Gemm": _BodyWriter._gemm,
    "MatMul": _BodyWriter._mat_mul,
    "Normals": _BodyWriter._normals,
    "Otherwise": _BodyWriter._otherwise,
    "ReduceMean": _BodyWriter._mean,
    "Require": _BodyWriter._require,
    "Reshape": _BodyWriter._reshape,
    "Shift": _BodyWriter._shift,
    "Sigmoid": _BodyWriter._sigmoid,
    "Slice": _BodyWriter._slice,
    "Softmax": _BodyWriter._softmax,
    "Tanh": _BodyWriter._tanh,
    "Transpose": _BodyWriter._transpose,
}
