"""Each kernel against sums worked out in float64 NumPy, on odd shapes.

It needs no JAX, so it also runs as a script: `kernel_checks.py FOLDER` checks the library there.
"""

import sys
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from canter.native import build, library, optimizer, stacks
from canter.native.acting import DenseStack
from canter.native.layers import StackLayer
from canter.native.library import ConvolutionSizes, Kernel, Output, RecurrentSizes, Source
from canter.native.matmul import WITH_BFLOAT16
from canter.native.stacks import LayerSizes, Weights


def sigmoid(values):
    return 0.5 + 0.5 * np.tanh(values / 2)


# Each function, and its slope from its input and its output.
ACTIVATIONS = {
    None: (lambda n: n, lambda n, y: 1),
    "relu": (lambda n: np.maximum(n, 0), lambda n, y: y > 0),
    "tanh": (np.tanh, lambda n, y: 1 - y * y),
    "swish": (lambda n: n * sigmoid(n), lambda n, y: y + sigmoid(n) * (1 - y)),
}
# Each side has sizes under, at and over those of a vector, a tile, a block and a part.
DENSE_SHAPES = [
    *product((1, 7, 33), (1, 3, 16, 37), (1, 2, 5, 16, 47, 64)),
    (9, 600, 128),
    (300, 130, 17),
    (5, 257, 272),
    (530, 40, 300),
    (3, 1001, 277),
]
# The rows of some stacks in one call, and their widths. Threads share them in all possible ways.
STACK_SHAPES = [
    [(2, (3, 5, 1))],
    [(7, (19, 33, 17, 2)), (5, (1, 70))],
    [(131, (9, 66, 65, 3)), (131, (9, 66, 65, 1))],
    [(67, (5, 20, 4)), (301, (23, 97, 50, 9)), (1, (2, 3))],
    [(13, (700, 411, 6))],
    [(1030, (4, 35, 18))],
]
# Images, height, width, channels, filters, kernel and stride.
CONVOLUTION_SHAPES = [
    (1, 3, 3, 1, 1, 3, 1),
    (3, 5, 9, 2, 35, 3, 1),
    (2, 17, 22, 3, 16, 4, 2),
    (2, 37, 42, 4, 32, 8, 4),
    (61, 9, 8, 33, 20, 3, 1),
    (19, 40, 36, 5, 9, 4, 2),
]


def random(rng, *shape):
    return rng.standard_normal(shape, np.float32)


class Runner:
    """Calls a kernel with each number of threads, and asserts that no bit of its results differs.
    So the sums in float64, which take most of the time, are worked out only once."""

    def __init__(self, instruction_set, thread_counts):
        self.instruction_set, self.thread_counts = instruction_set, thread_counts

    def __call__(self, kernel, sizes, buffers):
        first, *others = (self.run(count, kernel, sizes, buffers) for count in self.thread_counts)
        for place, buffer in enumerate(buffers):
            if isinstance(buffer, Output | library.InPlace):
                assert all(own[place].tobytes() == first[place].tobytes() for own in others), sizes
        return first

    def run(self, threads, kernel, sizes, buffers):
        """Every output starts as NaN, so that any part which is not written shows."""
        given = [np.full(b.shape, np.nan, "f4") if isinstance(b, Output) else b for b in buffers]
        library.use_threads(threads, backs_off=False)
        try:
            return library.run(self.instruction_set, kernel, sizes, given, is_shared=True)
        finally:
            library.use_threads(1)


def rounded(array, is_bfloat16):
    return (array.astype(np.float32).astype(bfloat16) if is_bfloat16 else array).astype(float)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * (1 + np.abs(expected).max()))


def check_dense(run, is_bfloat16):
    rng, run_stacks = np.random.default_rng(0), partial(stacks.run_stacks, run)
    for index, (rows, inputs, outputs) in enumerate(DENSE_SHAPES):
        asks, code = is_bfloat16 and min(inputs, outputs) > 8, (index + index // 6) % 3
        rounds = asks and run.instruction_set in WITH_BFLOAT16
        activate, slope_at = ACTIVATIONS[library.ACTIVATIONS[code]]
        x, bias, dy = random(rng, rows, inputs), random(rng, outputs), random(rng, rows, outputs)
        weight = random(rng, inputs, outputs) / np.float32(inputs**0.5)
        sizes = [LayerSizes(inputs, outputs, code, 0, asks)]
        (done,) = run_stacks(Kernel.STACKS, [stacks.for_forward(sizes, x, [Weights(weight, bias)])])
        y = done.results()[0]
        assert_close(y, activate(rounded(x, rounds) @ rounded(weight, rounds) + bias))

        if rounds:  # A slope with few bits is rounded the same way here as in the kernel.
            y[:], dy = rounded(y, True), np.round(dy * 2) / 2
        dz = dy * slope_at(None, y.astype(float))
        for wants_dx, learns in ((True, True), (True, False), (False, True)):
            asked = stacks.for_backward(done, dy, wants_dx, [learns])
            (found,) = run_stacks(Kernel.STACKS_BACKWARD, [asked])
            if wants_dx:
                assert_close(found.dx, rounded(dz, rounds) @ rounded(weight, rounds).T)
            if learns:
                assert_close(found.gradients[0].weight, rounded(x, rounds).T @ rounded(dz, rounds))
                assert_close(found.gradients[0].bias, dz.sum(axis=0))


def in_float64(stack, dy):
    """A stack's output, its batches' moments, and the gradients of x and of each layer."""
    values, moments, tape = stack.x.astype(float), [], []
    for sizes, (weight, bias, gain, shift), kept in zip(
        stack.sizes, stack.weights, stack.kept, strict=True
    ):
        activate, slope_at = ACTIVATIONS[library.ACTIVATIONS[sizes.activation]]
        axis = {None: None, "layer": 1, "batch": 0}[stacks.NORMALIZATIONS[sizes.normalization]]
        n = unit = values @ weight + (0 if bias is None else bias)
        deviation = 1
        if axis is not None:
            deviation = np.sqrt(n.var(axis, keepdims=True) + 1e-5)
            moments += [[n.mean(0), n.var(0), 1 / deviation[0]]] * (axis == 0)
            unit = (n - n.mean(axis, keepdims=True)) / deviation
            n = unit * gain + shift
        # The slope is at the kernel's own output, since rounding may put a ReLU on either side.
        tape.append((values, weight, gain, axis, unit, deviation, slope_at(n, kept.y)))
        values = activate(n)
    gradients = []
    for x, weight, gain, axis, unit, deviation, slope in reversed(tape):
        dz = dn = dy * slope
        if axis is not None:
            h = dn * gain
            along = unit * (h * unit).mean(axis, keepdims=True)
            dz = (h - h.mean(axis, keepdims=True) - along) / deviation
        gradients.insert(0, (x.T @ dz, dz.sum(0), (dn * unit).sum(0), dn.sum(0)))
        dy = dz @ weight.T
    return values, moments, dy, gradients


def random_stack(rng, rows, widths, activation, normalization):
    """Every second last layer is plain, as an output layer is."""
    sizes, weights = [], []
    for number, (inputs, outputs) in enumerate(pairwise(widths), 2):
        is_plain = (number == len(widths) and rows % 2) or min(rows, outputs) < 4
        kinds = (0, 0) if is_plain else (activation, normalization)
        weight, (bias, *affine) = random(rng, inputs, outputs), random(rng, 3, outputs)
        bias = None if stacks.NORMALIZATIONS[kinds[1]] == "batch" else bias
        sizes.append(LayerSizes(inputs, outputs, *kinds, False))
        weights.append(Weights(weight / np.float32(inputs**0.5), bias, *affine * bool(kinds[1])))
    return sizes, 1 + random(rng, rows, widths[0]), weights


def check_stacks(run):
    rng, run_stacks = np.random.default_rng(0), partial(stacks.run_stacks, run)
    for shapes, *kinds in product(STACK_SHAPES, range(4), range(3)):
        given = [random_stack(rng, *shape, *kinds) for shape in shapes]
        brief, done = (
            run_stacks(Kernel.STACKS, [stacks.for_forward(*own, keeps) for own in given])
            for keeps in (False, True)
        )
        asked = [
            stacks.for_backward(
                own, random(rng, *own.kept[-1].y.shape), True, [True] * len(own.sizes)
            )
            for own in done
        ]
        for quick, stack in zip(brief, run_stacks(Kernel.STACKS_BACKWARD, asked), strict=True):
            y, moments, dx, gradients = in_float64(stack, stack.dy)
            np.testing.assert_equal(quick.results(), stack.results())
            pairs = zip(stack.results()[1], moments, strict=True)
            for found, expected in ((stack.results()[0], y), (stack.dx, dx), *pairs):
                assert_close(found, expected)
            # A layer's gradients are compared as one, since a shift's may be a sum that cancels.
            for own in zip(stack.gradients, gradients, strict=True):
                given = [pair for pair in zip(*own, strict=True) if pair[0] is not None]
                assert_close(
                    *(np.concatenate(side, axis=None) for side in zip(*given, strict=True))
                )


def windows_of(sizes):
    """For each output position and each row of the weight, its place in the padded image."""
    _, down, across, _ = sizes.output_shape
    span, stride = sizes.kernel_size // sizes.stride, sizes.stride
    grid = np.indices((down, across, span, span, stride, stride, sizes.channels))
    y, x, block_row, block_column, row, column, channel = grid.reshape(7, down * across, -1)
    return (
        slice(None),
        (y + block_row) * stride + row,
        (x + block_column) * stride + column,
        channel,
    )


def check_convolution(run, is_bfloat16):
    rng = np.random.default_rng(0)
    for (index, shape), source in product(enumerate(CONVOLUTION_SHAPES), Source):
        images, height, width, channels, filters, kernel, stride = shape
        asks = is_bfloat16 and filters > 8
        rounds = asks and run.instruction_set in WITH_BFLOAT16
        sizes = ConvolutionSizes(*shape, source, index % 2 == 1, asks)
        x, mean, scale = random(rng, *shape[:4]), None, None
        seen = x
        if source != Source.FEATURES:
            x = rng.integers(256, size=x.shape).astype(
                "u1" if source == Source.BYTE_PIXELS else "f4"
            )
            mean, scale = 100 + random(rng, images, channels), random(rng, images, channels) / 8
            seen = (x - mean[:, None, None]) * scale[:, None, None]
            seen = np.clip(seen, -10, 10) if sizes.clips else seen
        padded = np.pad(seen, ((0, 0), (0, -height % stride), (0, -width % stride), (0, 0)))
        windows = rounded(padded[windows_of(sizes)], rounds)
        weight, bias = random(rng, kernel**2 * channels, filters), random(rng, filters)
        inputs = x, mean, scale, weight
        *_, y = run(Kernel.CONVOLUTION, sizes, [*inputs, bias, Output(sizes.output_shape)])
        assert_close(y, np.maximum(windows @ rounded(weight, rounds) + bias, 0).reshape(y.shape))

        dy = random(rng, *y.shape)
        outputs = None if source else Output(x.shape), Output(weight.shape), Output(bias.shape)
        *_, dx, dweight, dbias = run(Kernel.CONVOLUTION_BACKWARD, sizes, [*inputs, y, dy, *outputs])
        dz = (dy * (y > 0)).reshape(images, -1, filters)
        assert_close(dbias, dz.sum(axis=(0, 1), dtype=float))
        assert_close(dweight, np.tensordot(windows, rounded(dz, rounds), ((0, 1), (0, 1))))
        if source == Source.FEATURES:
            expected = np.zeros(padded.shape)
            np.add.at(expected, windows_of(sizes), rounded(dz, rounds) @ rounded(weight, rounds).T)
            assert_close(dx, expected[:, :height, :width])


def check_acting(instruction_set):
    rng = np.random.default_rng(0)
    for rows, widths in product((1, 11, 300), ((5, 1), (3, 70, 9, 2), (19, 64, 64, 6))):
        x, mean, scale = 20 * random(rng, rows, widths[0]), *random(rng, 2, widths[0])
        layers, expected = [], np.clip((x - mean) * scale, -10, 10).astype(float)
        for index, (inputs, outputs) in enumerate(pairwise(widths)):
            activation = (None, "tanh", "relu")[index]
            weight, bias = random(rng, inputs, outputs) / 8, random(rng, outputs)
            layers.append(StackLayer(weight, bias, activation=activation))
            expected = ACTIVATIONS[activation][0](expected @ weight + bias)
        stack = DenseStack(instruction_set, rows, (mean, scale), layers)
        assert_close(stack(x), expected)
        noise, (std, gain, offset) = random(rng, *expected.shape), random(rng, 3, widths[-1])
        sample = expected + std * noise
        action = np.clip(sample * gain + offset, offset - 1, offset + 0.5)
        act = stack.gaussian(np.stack([std, gain, offset, offset - 1, offset + 0.5]))
        assert_close(act(x, noise), np.stack([expected, sample, action]))
        assert act(x * np.float32("nan"), noise) is None


def check_optimizer(run):
    rng, layouts = np.random.default_rng(0), ([1, 70_001, 15, 64], [1023, 2], [5_000])
    gradients = [random(rng, sum(lengths)) for lengths in layouts]
    shapes = [[(length,) for length in lengths] for lengths in layouts]
    pieces = optimizer.split(run, list(zip(gradients, shapes, strict=True)))
    np.testing.assert_equal(list(map(np.concatenate, pieces)), gradients)
    target = random(rng, len(gradients[0]))
    moved = optimizer.approach(run, target, gradients[0], np.float32(0.25))
    assert_close(moved, 0.75 * target.astype(float) + 0.25 * gradients[0])

    norm = np.float32(np.linalg.norm(np.concatenate(gradients).astype(float)))
    for decay, (limit, factor) in product((0.9, 0.0), ((None, 1), (2 * norm, 1), (norm / 4, 0.25))):
        descents = []
        for index, gradient in enumerate(gradients):
            start, mu, root = random(rng, 3, len(gradient))
            moments = mu if decay else None, root**2 + np.float32(0.1)
            count, rate = np.int32(6 * index), np.float32(0.5 + index)
            descents.append(optimizer.Descent(start, *moments, count, rate, pieces[index]))
        found = optimizer.descend(run, descents, np.float32([decay, 0.99, 0.01]), limit)
        for before, gradient, (vector, mu, nu, count) in zip(
            descents, gradients, found, strict=True
        ):
            g, steps = factor * gradient.astype(float), before.count + 1
            m = decay * before.first_moment + (1 - decay) * g if decay else g
            v = 0.99 * before.second_moment + 0.01 * g * g
            direction = m / (1 - decay**steps) / (np.sqrt(v / (1 - 0.99**steps)) + 0.01)
            assert_close(vector, before.vector - before.learning_rate * direction)
            assert_close(nu, v)
            assert_close(mu if decay else m, m)
            assert count == steps


def run_cells(run):
    """For the sanitizers. test_recurrent.py checks their values."""
    rng, (steps, count, units) = np.random.default_rng(0), (5, 7, 19)
    for cell, (gates, size) in enumerate([(3, units), (4, 2 * units)]):
        sizes, rows = RecurrentSizes(steps, count, units, cell), steps * count
        x, weight = random(rng, rows, gates * units), random(rng, units, gates * units)
        stored, restarts = random(rng, rows, size), rng.random(rows) < 0.2
        outputs = map(Output, [stored.shape, stored.shape, (rows, 4 * units)])
        *_, after, before, kept = run(
            Kernel.RECURRENT, sizes, [x, weight, stored, restarts, *outputs]
        )
        outputs = map(Output, [x.shape, weight.shape, stored.shape])
        found = run(
            Kernel.RECURRENT_BACKWARD, sizes, [weight, restarts, before, kept, after, *outputs]
        )
        assert all(np.isfinite(array).all() for array in found)


def check_all(instruction_set, thread_counts):
    run = Runner(instruction_set, thread_counts)
    # Where there is no bfloat16, asking for it takes the same route in float32.
    for is_bfloat16 in (False, True):
        check_dense(run, is_bfloat16)
        check_convolution(run, is_bfloat16)
    check_stacks(run)
    check_acting(instruction_set)
    check_optimizer(run)
    run_cells(run)


if __name__ == "__main__":
    build.HERE = Path(sys.argv[1])
    for name in library.supported():
        check_all(name, thread_counts=[3])
        print(name)
