"""The kernels themselves, for every instruction set that this processor has."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import kernel_checks
import numpy as np
import pytest

from canter.native import build, library
from canter.native.layers import StackLayer
from canter.native.matmul import MatmulBackend
from canter.policy.blocks.stacks import Stack

for_each_instruction_set = pytest.mark.parametrize("instruction_set", library.supported())


def dense(instruction_set, values, weight, bias, activation, **normalized):
    layer = StackLayer(weight, bias, MatmulBackend(instruction_set), activation, **normalized)
    return Stack(values, (layer,)).output()


def test_installing_has_built_the_kernels():
    assert library.supported()


@for_each_instruction_set
def test_every_kernel_agrees_with_float64_and_threads_change_no_bit(instruction_set):
    kernel_checks.check_all(instruction_set, thread_counts=(1, 2, 3, 8))


@for_each_instruction_set
def test_tanh_is_exact_to_rounding_and_never_passes_one(instruction_set):
    values = np.float32([*np.linspace(-12, 12, 20_001), 1e-20, 3e38, np.inf, -np.inf])[:, None]
    identity = np.ones((1, 1), np.float32), np.zeros(1, np.float32)
    found = dense(instruction_set, values, *identity, "tanh")
    np.testing.assert_allclose(found, np.tanh(values.astype(float)), rtol=5e-7)
    assert np.abs(found).max() <= 1


@for_each_instruction_set
@pytest.mark.parametrize("activation", library.ACTIVATIONS)
@pytest.mark.parametrize("outputs", [1, 40, 1800])
def test_a_row_depends_on_no_other_row_and_nan_is_not_hidden(instruction_set, activation, outputs):
    rng = np.random.default_rng(0)
    values, weight, bias = (
        kernel_checks.random(rng, *shape) for shape in ((45, 150), (150, outputs), (outputs,))
    )
    values[values < 0] = 0
    values[7, 149] = np.nan
    together = dense(instruction_set, values, weight, bias, activation)
    alone = [dense(instruction_set, row[None], weight, bias, activation)[0] for row in values]
    np.testing.assert_array_equal(together, alone)
    assert np.isnan(together).all(axis=1).nonzero()[0].tolist() == [7]


def test_arrays_that_do_not_fit_never_reach_a_kernel():
    best, weight = library.supported()[-1], np.ones((3, 4), np.float32)
    with pytest.raises(ValueError, match="reshape"):
        dense(best, np.ones((2, 9), np.float32), weight, np.ones(4), None)
    affine = {"normalization": "layer", "gain": np.ones(3), "shift": np.ones(4)}
    with pytest.raises(ValueError, match="reshape"):
        dense(best, np.ones((2, 3), np.float32), weight, np.ones(4), None, **affine)


@for_each_instruction_set
def test_no_large_mean_or_outlier_costs_a_batch_the_digits_of_its_variance(instruction_set):
    values = np.float32(1000 + np.tile([[-1], [1]], (4096, 5)))
    values[:, 3:], values[0, 3], values[-1, 4] = 0.3, 77.7, 77.7
    ones, zeros = np.ones(5, np.float32), np.zeros(5, np.float32)
    affine = {"normalization": "batch", "gain": ones, "shift": zeros}
    found = dense(instruction_set, values, np.eye(5, dtype=np.float32), None, None, **affine)
    exact = values.astype(float)
    np.testing.assert_allclose(found, (exact - exact.mean(0)) / exact.std(0), rtol=3e-4, atol=1e-4)


def with_sanitizer(kind, runtime, folder):
    """Builds the library in `folder`, and returns the sanitizer's own."""
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("It needs GCC on Linux.")
    path = subprocess.check_output(["gcc", f"-print-file-name={runtime}"], text=True).strip()
    if not Path(path).is_absolute():
        pytest.skip(f"GCC has no {runtime}.")
    # Without unrolling and inlining, this builds in seconds.
    plainly = "-DINLINE=static inline", "-DUNROLLED=", "-DBY_FOURS="
    build.build(folder, build.this_system(), ("gcc", "-Og", f"-fsanitize={kind}", *plainly))
    return path


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "runtime"), [("address", "libasan.so"), ("thread", "libtsan.so")])
def test_no_kernel_strays_outside_its_arrays_and_no_threads_race(kind, runtime, tmp_path):
    environment = os.environ | {"LD_PRELOAD": with_sanitizer(kind, runtime, tmp_path)}
    environment |= {"ASAN_OPTIONS": "detect_leaks=0", "OPENBLAS_NUM_THREADS": "1"}
    # ThreadSanitizer cannot start where addresses are too widely randomised.
    command = ["setarch", "-R", sys.executable, kernel_checks.__file__, tmp_path]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == list(library.supported())
