"""The kernels themselves, for every instruction set that this processor has."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import kernel_checks
import numpy as np
import pytest
from support import run_python

from canter.native import build, library
from canter.native.matmul import MatmulBackend

for_each_instruction_set = pytest.mark.parametrize("instruction_set", library.supported())


def test_installing_has_built_the_kernels():
    assert library.supported()


@for_each_instruction_set
def test_every_kernel_agrees_with_float64(instruction_set):
    kernel_checks.check_all(instruction_set)


@for_each_instruction_set
def test_tanh_is_exact_to_rounding_and_never_passes_one(instruction_set):
    values = np.float32([*np.linspace(-12, 12, 20_001), 1e-20, 3e38, np.inf, -np.inf])[:, None]
    identity = np.ones((1, 1), np.float32), np.zeros(1, np.float32)
    found = MatmulBackend(instruction_set).dense(values, *identity, "tanh")
    np.testing.assert_allclose(found, np.tanh(values.astype(float)), rtol=5e-7)
    assert np.abs(found).max() <= 1


@for_each_instruction_set
@pytest.mark.parametrize("activation", library.ACTIVATIONS)
@pytest.mark.parametrize("outputs", [1, 40, 1800])
def test_a_row_depends_on_no_other_row_and_nan_is_not_hidden(instruction_set, activation, outputs):
    rng, dense = np.random.default_rng(0), MatmulBackend(instruction_set).dense
    values, weight, bias = (
        kernel_checks.random(rng, *shape) for shape in ((45, 150), (150, outputs), (outputs,))
    )
    values[values < 0] = 0
    values[7, 149] = np.nan
    together = dense(values, weight, bias, activation)
    alone = [dense(row[None], weight, bias, activation)[0] for row in values]
    np.testing.assert_array_equal(together, alone)
    assert np.isnan(together).all(axis=1).nonzero()[0].tolist() == [7]


def test_arrays_that_do_not_fit_never_reach_a_kernel():
    dense = MatmulBackend(library.supported()[-1]).dense
    with pytest.raises(ValueError, match="reshape"):
        dense(np.ones((2, 9), np.float32), np.ones((3, 4), np.float32), np.ones(4), None)


def address_sanitizer():
    if sys.platform != "linux" or not shutil.which("gcc"):
        return None
    answer = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True)
    return answer.stdout.strip() if Path(answer.stdout.strip()).is_absolute() else None


@pytest.mark.slow
def test_no_kernel_strays_outside_its_arrays(tmp_path):
    if not (runtime := address_sanitizer()):
        pytest.skip("It needs GCC's AddressSanitizer.")
    # Without unrolling and inlining, this builds in seconds.
    compiler = "gcc", "-Og", "-fsanitize=address", "-DINLINE=static inline", "-DUNROLLED="
    build.build(tmp_path, build.this_system(), compiler)
    environment = os.environ | {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    result = run_python(kernel_checks.__file__, tmp_path, env=environment)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == list(library.supported())
