"""Loads the library of kernels, and calls it on NumPy arrays."""

import ctypes
import enum
import functools
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from canter.native import build

NO_KERNELS = "Canter runs without its native kernels"

# These are numbered as in c/processor.h and c/kernels.h.
INSTRUCTION_SETS = ("neon", "avx2", "avx512", "avx512_bf16", "amx")
ACTIVATIONS = (None, "relu", "tanh")
CELLS = ("gru", "lstm")  # As in c/recurrent.h.


class Kernel(enum.IntEnum):
    DENSE = 0
    DENSE_BACKWARD = 1
    CONVOLUTION = 2
    CONVOLUTION_BACKWARD = 3
    NETWORK = 4
    SPLIT = 5
    CLIPPING_FACTOR = 6
    ADAM = 7
    RECURRENT = 8
    RECURRENT_BACKWARD = 9


class Source(enum.IntEnum):
    FEATURES = 0
    BYTE_PIXELS = 1
    FLOAT_PIXELS = 2


class DenseSizes(NamedTuple):
    rows: int
    inputs: int
    outputs: int
    activation: int
    bfloat16: bool

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.rows, self.outputs


class ConvolutionSizes(NamedTuple):
    images: int
    height: int
    width: int
    channels: int
    filters: int
    kernel_size: int
    stride: int
    source: Source
    clips: bool
    bfloat16: bool

    @property
    def output_shape(self) -> tuple[int, ...]:
        span = self.kernel_size // self.stride
        sides = (-(-side // self.stride) - span + 1 for side in (self.height, self.width))
        return self.images, *sides, self.filters


class RecurrentSizes(NamedTuple):
    steps: int
    sequences: int
    units: int
    cell: int


@functools.cache
def load() -> ctypes.CDLL:
    """Raises OSError if the library is missing, is damaged or cannot be loaded."""
    path = build.HERE / build.library_name(build.this_system())
    if not path.exists():
        raise OSError("they were not built when Canter was installed, or their source has changed")
    # A loader checks little more than the header. Any other damage would crash the process, or
    # give wrong numbers.
    if build.checksum(path) != build.checksum_file(path).read_bytes().strip():
        raise OSError(f"{path} is damaged")
    library = ctypes.CDLL(str(path))
    library.canter_supports.argtypes = [ctypes.c_int64]
    library.canter_supports.restype = library.canter_is_intel.restype = ctypes.c_bool
    library.canter_act_gaussian.restype = ctypes.c_bool
    library.canter_run.restype = library.canter_act.restype = None
    return library


@functools.cache
def supported() -> tuple[str, ...]:
    """The instruction sets that work here, with the best last. If none does, it warns once."""
    try:
        library = load()
    except OSError as error:
        warn_of_no_kernels(f"{error}. Install Canter again, with `pip install --verbose`")
        return ()
    found = tuple(name for i, name in enumerate(INSTRUCTION_SETS) if library.canter_supports(i))
    if not found:
        warn_of_no_kernels("this processor has no AVX2")
    return found


def warn_of_no_kernels(reason: str) -> None:
    warnings.warn(f"{NO_KERNELS}, which is slower: {reason}.", stacklevel=1)


def nearest_supported(instruction_set: str) -> str | None:
    """That instruction set if it works here, and otherwise the best that does, if any."""
    found = supported()
    return instruction_set if instruction_set in found else found[-1] if found else None


def describe_call(instruction_set: str, kernel: Kernel, sizes: Sequence[int]) -> list[int]:
    if instruction_set not in supported():  # The process would die of an illegal instruction.
        raise ValueError(f"This processor has no {instruction_set}.")
    return [INSTRUCTION_SETS.index(instruction_set), kernel, *sizes]


def run(
    instruction_set: str, kernel: Kernel, sizes: Sequence[int], *buffers: np.ndarray | None
) -> None:
    """The buffers must be contiguous, with the types and the sizes that the kernel expects."""
    call = describe_call(instruction_set, kernel, sizes)
    load().canter_run((ctypes.c_int64 * len(call))(*call), addresses(buffers))


def addresses(buffers: Sequence[np.ndarray | None]) -> ctypes.Array:
    each = (None if array is None else array.ctypes.data for array in buffers)
    return (ctypes.c_void_p * len(buffers))(*each)


def as_floats(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)
