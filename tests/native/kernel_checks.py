"""Each kernel against sums worked out in float64 NumPy, on odd shapes.

It needs no JAX, so it also runs as a script: `kernel_checks.py FOLDER` checks the library there.
"""

import sys
from itertools import pairwise, product
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from canter.native import build, library
from canter.native.acting import DenseStack
from canter.native.library import ConvolutionSizes, DenseSizes, Kernel, Source
from canter.native.matmul import WITH_BFLOAT16

ACTIVATIONS = {
    None: (lambda z: z, lambda y: 1),
    "relu": (lambda z: np.maximum(z, 0), lambda y: y > 0),
    "tanh": (np.tanh, lambda y: 1 - y * y),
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
# Images, height, width, channels, filters, kernel and stride.
CONVOLUTION_SHAPES = [
    (1, 3, 3, 1, 1, 3, 1),
    (3, 5, 9, 2, 35, 3, 1),
    (2, 17, 22, 3, 16, 4, 2),
    (2, 37, 42, 4, 32, 8, 4),
    (61, 9, 8, 33, 20, 3, 1),
]


def random(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def unset(*shape):
    return np.full(shape, np.nan, np.float32)


def rounded(array, is_bfloat16):
    return (array.astype(np.float32).astype(bfloat16) if is_bfloat16 else array).astype(float)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * (1 + np.abs(expected).max()))


def check_dense(instruction_set, is_bfloat16):
    rng = np.random.default_rng(0)
    for index, (rows, inputs, outputs) in enumerate(DENSE_SHAPES):
        rounds = is_bfloat16 and min(inputs, outputs) > 8
        code = (index + index // 6) % 3
        activate, slope_at = ACTIVATIONS[library.ACTIVATIONS[code]]
        sizes = DenseSizes(rows, inputs, outputs, code, rounds)
        x, bias, dy = random(rng, rows, inputs), random(rng, outputs), random(rng, rows, outputs)
        weight, y = random(rng, inputs, outputs) / np.float32(inputs**0.5), unset(rows, outputs)
        x[:, 1::3], x[1:, 2::3], x[:, 128:256] = 0, 0, 0  # As after a ReLU.
        library.run(instruction_set, Kernel.DENSE, sizes, x, weight, bias, y)
        assert_close(y, activate(rounded(x, rounds) @ rounded(weight, rounds) + bias))

        if rounds:  # A slope with few bits is rounded the same way here as in the kernel.
            y, dy = rounded(y, True).astype(np.float32), np.round(dy * 2) / 2
        dz = dy * slope_at(y.astype(float))
        expected = (
            rounded(dz, rounds) @ rounded(weight, rounds).T,
            rounded(x, rounds).T @ rounded(dz, rounds),
            dz.sum(axis=0),
        )
        for wanted in ((0, 1, 2), (0,), (1, 2)):
            found = [unset(*part.shape) if i in wanted else None for i, part in enumerate(expected)]
            library.run(instruction_set, Kernel.DENSE_BACKWARD, sizes, x, weight, y, dy, *found)
            for i in wanted:
                assert_close(found[i], expected[i])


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


def check_convolution(instruction_set, is_bfloat16):
    rng = np.random.default_rng(0)
    for (index, shape), source in product(enumerate(CONVOLUTION_SHAPES), Source):
        images, height, width, channels, filters, kernel, stride = shape
        rounds = is_bfloat16 and filters > 4
        sizes = ConvolutionSizes(*shape, source, index % 2 == 1, rounds)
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
        inputs, y = (x, mean, scale, weight), unset(*sizes.output_shape)
        library.run(instruction_set, Kernel.CONVOLUTION, sizes, *inputs, bias, y)
        assert_close(y, np.maximum(windows @ rounded(weight, rounds) + bias, 0).reshape(y.shape))

        dy = random(rng, *y.shape)
        dx, dweight, dbias = unset(*x.shape), unset(*weight.shape), unset(filters)
        outputs = dx if source == Source.FEATURES else None, dweight, dbias
        library.run(instruction_set, Kernel.CONVOLUTION_BACKWARD, sizes, *inputs, y, dy, *outputs)
        dz = (dy * (y > 0)).reshape(images, -1, filters)
        assert_close(dbias, dz.sum(axis=(0, 1), dtype=float))
        assert_close(dweight, np.tensordot(windows, rounded(dz, rounds), ((0, 1), (0, 1))))
        if source == Source.FEATURES:
            expected = np.zeros(padded.shape)
            np.add.at(expected, windows_of(sizes), rounded(dz, rounds) @ rounded(weight, rounds).T)
            assert_close(dx, expected[:, :height, :width])


def check_stack(instruction_set):
    rng = np.random.default_rng(0)
    for rows, widths in product((1, 11, 300), ((5, 1), (3, 70, 9, 2), (19, 64, 64, 6))):
        x, mean, scale = 20 * random(rng, rows, widths[0]), *random(rng, 2, widths[0])
        layers, expected = [], np.clip((x - mean) * scale, -10, 10).astype(float)
        for index, (inputs, outputs) in enumerate(pairwise(widths)):
            activation = (None, "tanh", "relu")[index]
            layers.append((random(rng, inputs, outputs) / 8, random(rng, outputs), activation))
            expected = ACTIVATIONS[activation][0](expected @ layers[-1][0] + layers[-1][1])
        stack = DenseStack(instruction_set, rows, (mean, scale), layers)
        assert_close(stack(x), expected)
        noise, (std, gain, offset) = random(rng, *expected.shape), random(rng, 3, widths[-1])
        sample = expected + std * noise
        action = np.clip(sample * gain + offset, offset - 1, offset + 0.5)
        act = stack.gaussian(np.stack([std, gain, offset, offset - 1, offset + 0.5]))
        assert_close(act(x, noise), np.stack([expected, sample, action]))
        assert act(x * np.float32("nan"), noise) is None


def check_optimizer(instruction_set):
    rng, lengths = np.random.default_rng(0), [1, 70_001, 15, 64]
    sizes, total = [len(lengths), *lengths], sum(lengths)
    gradient, pieces, factor = random(rng, total), list(map(unset, lengths)), unset(1)
    library.run(instruction_set, Kernel.SPLIT, sizes, gradient, *pieces)
    assert (np.concatenate(pieces) == gradient).all()
    norm = np.linalg.norm(gradient.astype(float))
    for limit, expected in ((2 * norm, 1), (norm / 4, 0.25)):
        inputs = np.float32([limit]), *pieces
        library.run(instruction_set, Kernel.CLIPPING_FACTOR, sizes, *inputs, factor)
        assert_close(factor, expected)

    for first_decay in (0.9, 0.0):
        start, mu, nu = random(rng, total), random(rng, total), random(rng, total) ** 2 + 0.1
        g = 0.25 * gradient.astype(float)
        m, v = first_decay * mu + (1 - first_decay) * g, 0.99 * nu + 0.01 * g * g
        expected = start - 0.5 * m / (1 - first_decay**7) / (np.sqrt(v / (1 - 0.99**7)) + 0.01)
        count, constants = np.int32([6]), np.float32([first_decay, 0.99, 0.01])
        state = start, mu if first_decay else None, nu, count
        scalars = constants, np.float32([0.5]), factor
        library.run(instruction_set, Kernel.ADAM, sizes, *state, *scalars, *pieces)
        assert_close(start, expected)
        assert_close(nu, v)
        assert_close(mu if first_decay else m, m)
        assert count == 7


def check_all(instruction_set):
    for is_bfloat16 in (False, True)[: 1 + (instruction_set in WITH_BFLOAT16)]:
        check_dense(instruction_set, is_bfloat16)
        check_convolution(instruction_set, is_bfloat16)
    check_stack(instruction_set)
    check_optimizer(instruction_set)


if __name__ == "__main__":
    build.HERE = Path(sys.argv[1])
    for name in library.supported():
        check_all(name)
        print(name)
