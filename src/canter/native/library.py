"""Loads the library of kernels, and calls it on NumPy arrays."""

import ctypes
import enum
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from canter.native import build

Array = Any  # A NumPy array, a JAX array or a JAX tracer.

NO_KERNELS = "Canter runs without its native kernels"
OUT_OF_MEMORY = "Out of memory in Canter's kernels."

# These are numbered as in c/processor.h and c/kernels.h.
INSTRUCTION_SETS = ("neon", "avx2", "avx512", "avx512_bf16", "amx")
ACTIVATIONS = (None, "relu", "tanh", "swish")
CELLS = ("gru", "lstm")  # As in c/recurrent.h.


class Kernel(enum.IntEnum):
    STACKS = 0
    STACKS_BACKWARD = 1
    CONVOLUTION = 2
    CONVOLUTION_BACKWARD = 3
    SPLIT = 4
    DESCEND = 5
    APPROACH = 6
    RECURRENT = 7
    RECURRENT_BACKWARD = 8


# `run` for one instruction set, or its twin for JAX.
Run = Callable[[Kernel, Sequence[int], Sequence[Any]], list[Any]]


class Source(enum.IntEnum):
    FEATURES = 0
    BYTE_PIXELS = 1
    FLOAT_PIXELS = 2


class Output(NamedTuple):
    """Stands in a kernel's buffers for a float32 array that it writes."""

    shape: tuple[int, ...]


class InPlace(NamedTuple):
    """Stands in a kernel's buffers for an array that it changes."""

    array: Array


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
    for name in ("supports", "is_intel", "run", "act", "act_gaussian"):
        getattr(library, f"canter_{name}").restype = ctypes.c_bool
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


def use_threads(count: int, backs_off: bool = True) -> None:
    """From now on, up to so many threads share each kernel that JAX calls in this process.
    If the pool `backs_off`, it uses fewer while the machine is crowded."""
    load().canter_use_threads(count, backs_off)


def describe_call(
    instruction_set: str, kernel: Kernel, sizes: Sequence[int], buffer_count: int
) -> list[int]:
    if instruction_set not in supported():  # The process would die of an illegal instruction.
        raise ValueError(f"This processor has no {instruction_set}.")
    return [INSTRUCTION_SETS.index(instruction_set), kernel, buffer_count, *sizes]


def run(
    instruction_set: str,
    kernel: Kernel,
    sizes: Sequence[int],
    buffers: Sequence[Any],
    is_shared: bool = False,
) -> list[Any]:
    """Returns the buffers, with an array for each Output and InPlace. The others are None, or
    arrays of the types and the sizes that the kernel expects. Only a call that `is_shared` may use
    the pool, so that acting never starts a thread."""
    call = describe_call(instruction_set, kernel, sizes, len(buffers))
    arrays = [buffer if buffer is None else _array_for(buffer) for buffer in buffers]
    if not load().canter_run((ctypes.c_int64 * len(call))(*call), addresses(arrays), is_shared):
        raise MemoryError(OUT_OF_MEMORY)
    return arrays


def _array_for(buffer: Any) -> np.ndarray:
    if isinstance(buffer, Output):
        return np.empty(buffer.shape, np.float32)
    if isinstance(buffer, InPlace):
        return np.array(buffer.array, order="C")
    return np.ascontiguousarray(buffer)


def addresses(buffers: Sequence[np.ndarray | None]) -> ctypes.Array:
    each = (None if array is None else array.ctypes.data for array in buffers)
    return (ctypes.c_void_p * len(buffers))(*each)


def as_floats(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)
