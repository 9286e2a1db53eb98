"""Builds a header as a library, and calls it as a user's program would."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

STRICT = ["-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-Werror"]
needs_compiler = pytest.mark.skipif(not shutil.which("gcc"), reason="There is no gcc.")


def flat(value):
    """An observation or an action, in the header's layout."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return np.concatenate([flat(part) for part in value])
    return np.ravel(value).astype(np.float64)


def compiled(compiler, *words):
    done = subprocess.run([compiler, *words], capture_output=True, text=True, check=False)
    if done.returncode or done.stderr:
        raise AssertionError(done.stderr[:2_000])


class Header:
    def __init__(self, path, *flags):
        self.name = name = Path(path).stem
        Path(f"{name}.c").write_text(f'#define {name.upper()}_API\n#include "{path}"\n')
        library = Path(f"{name}{len(list(Path().glob('*.so')))}.so").absolute()
        words = "-std=c99", *STRICT, "-O2", *flags, "-shared", "-fPIC", "-o", library
        compiled("gcc", *words, f"{name}.c", "-lm")
        self._library = ctypes.CDLL(str(library))
        self.state = np.full(getattr(self._library, f"{name}_state_size")(), 0xFF, np.uint8)

    def reset(self, seed=0):
        getattr(self._library, f"{self.name}_reset")(self.state.ctypes, ctypes.c_uint32(seed))

    def call(self, function, observation, mask=None, size=1):
        """Returns the fault, and the result."""
        given = flat(observation).astype(np.float64 if "double" in function else np.float32)
        mask = None if mask is None else np.array(mask, np.float32).ctypes
        result = np.full(size, np.nan, np.float32)
        arguments = self.state.ctypes, given.ctypes, mask, result.ctypes
        return getattr(self._library, f"{self.name}_{function}")(*arguments), result
