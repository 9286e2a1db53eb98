"""A whole dense policy in one call. Between a simulator's steps, each call costs a microsecond."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from canter.native import library
from canter.native.layers import StackLayer, described
from canter.native.library import Kernel, as_floats
from canter.native.stacks import flattened, for_forward

# The quickest ways to hand ctypes an array are as bytes, and for an output as this view.
_view_of: Callable[[Any], Any] = (ctypes.c_char * 0).from_buffer
_MISFIT = "The batch has another size or dtype than this network was prepared for."


class DenseStack:
    """Standardises a float32 batch of exactly `rows`, and passes it through dense layers."""

    def __init__(
        self,
        instruction_set: str,
        rows: int,
        statistics: tuple[np.ndarray, np.ndarray] | None,
        layers: Sequence[StackLayer],
    ) -> None:
        """`statistics` are a mean and a scale."""
        x = np.empty((rows, len(layers[0].weight)), np.float32)
        sizes, weights = described(x, layers)
        wanted = for_forward(sizes, x, weights)
        if statistics:
            mean, scale = (part.reshape(x.shape[1]) for part in statistics)
            wanted = wanted._replace(statistics=(mean, scale))
        numbers, (_, _, *others) = flattened([wanted])
        # The kernel is given x and y with each call. The others are kept alive for their addresses.
        self._arrays = [None, None, *(part if part is None else as_floats(part) for part in others)]
        call = library.describe_call(instruction_set, Kernel.STACKS, numbers, len(self._arrays))
        self._network = (ctypes.c_int64 * len(call))(*call), library.addresses(self._arrays)
        self._act = partial(library.load().canter_act, *self._network)
        self._input_bytes, self._shape = x.nbytes, (rows, sizes[-1].outputs)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        given, outputs = values.tobytes(), np.empty(self._shape, np.float32)
        if len(given) != self._input_bytes:
            raise ValueError(_MISFIT)
        if not self._act(given, _view_of(outputs)):
            raise MemoryError(library.OUT_OF_MEMORY)
        return outputs

    def gaussian(
        self, decoding: np.ndarray
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray | None]:
        """A function from values and noise to [means, samples, actions], or None if any is NaN.

        `decoding` is [5, outputs]: the deviation, and each action's scale, offset, low and high.
        """
        rows, size = self._shape
        constants = as_floats(decoding).reshape(5, size).tobytes()
        fixed = *self._network, constants, ctypes.c_int64(rows), ctypes.c_int64(size)
        kernel, shape = partial(library.load().canter_act_gaussian, *fixed), (3, rows, size)

        def act(values: np.ndarray, noise: np.ndarray) -> np.ndarray | None:
            given, drawn, outputs = values.tobytes(), noise.tobytes(), np.empty(shape, np.float32)
            if len(given) != self._input_bytes or len(drawn) != 4 * rows * size:
                raise ValueError(_MISFIT)
            return outputs if kernel(given, drawn, _view_of(outputs)) else None

        return act
