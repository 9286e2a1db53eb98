"""Reads what `torch.save` wrote, in its zip format or in that of PyTorch before 1.6."""

import io
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canter.importers.files.opening import Archive, check_size
from canter.importers.files.pickles import NUMPY_NAMES, Call, read_pickle

_DTYPES = {
    f"torch.{kind}Storage": np.dtype(f"<{code}")
    for kind, code in {
        "Float": "f4",
        "Double": "f8",
        "Half": "f2",
        "Long": "i8",
        "Int": "i4",
    }.items()
}
_TENSOR, _PARAMETER = "torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_parameter"
_NAMES = (*_DTYPES, _TENSOR, _PARAMETER, *NUMPY_NAMES)
_OLD_MAGIC = 0x1950A86A20F9469CFC6C


class TorchFile:
    def __init__(self, content: bytes, path: Path) -> None:
        """`content` is the file at `path`, or is inside it."""
        self._path, self._bytes_so_far, self._storages = path, 0, dict[str, bytes]()
        self._read: Callable[[str], bytes]
        self.saved: Any = (
            self._open_zip(content) if content[:2] == b"PK" else self._open_old(content)
        )

    def tensors(self, state_dict: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The tensors in one dict of `saved`, as float32 or, if whole, float64."""
        pairs = state_dict.items()
        return {name: self._tensor(own) for name, own in pairs if isinstance(own, Call)}

    def _open_zip(self, content: bytes) -> Any:
        archive = Archive(content, self._path)
        (root,) = (
            name.removesuffix("data.pkl") for name in archive.names if name.endswith("/data.pkl")
        )
        if f"{root}byteorder" in archive.names and archive.read(f"{root}byteorder") != b"little":
            raise ValueError("It is big-endian.")
        self._read = lambda key: archive.read(f"{root}data/{key}")
        return read_pickle(io.BytesIO(archive.read(f"{root}data.pkl")), _NAMES, self._path)

    def _open_old(self, content: bytes) -> Any:
        """Five pickles, and then each storage after the number of its elements."""
        stream = io.BytesIO(content)
        if read_pickle(stream, _NAMES, self._path) != _OLD_MAGIC:
            raise ValueError("It is not PyTorch's.")
        _, _, saved, keys = (read_pickle(stream, _NAMES, self._path) for _ in range(4))
        storages = (_storage_of(own) for own in saved.values() if isinstance(own, Call))
        dtypes = {key: dtype for dtype, key in storages}
        found = {}
        for key in keys:
            count = int.from_bytes(stream.read(8), "little")
            found[key] = stream.read(min(count * dtypes[key].itemsize, len(content)))
        self._read = found.__getitem__
        return saved

    def _tensor(self, call: Call) -> np.ndarray:
        dtype, key = _storage_of(call)
        _, offset, shape, strides, *_ = _unwrapped(call).arguments
        if not all(
            isinstance(number, int) and number >= 0 for number in (offset, *shape, *strides)
        ):
            raise ValueError("An offset, a side or a stride is negative, or is not whole.")
        self._bytes_so_far += 4 * math.prod(shape)  # Many tensors may view one small storage.
        check_size(self._bytes_so_far, self._path)
        if key not in self._storages:
            self._storages[key] = self._read(key)
        if not math.prod(shape):
            return np.zeros(shape, np.float32)
        steps = [stride * dtype.itemsize for stride in strides]
        # NumPy checks that the view stays inside its buffer.
        view = np.ndarray(shape, dtype, self._storages[key], offset * dtype.itemsize, steps)
        return view.astype(np.float32 if dtype.kind == "f" else np.float64)


def _unwrapped(call: Call) -> Call:
    return call.arguments[0] if call.name == _PARAMETER else call


def _storage_of(call: Call) -> tuple[np.dtype, str]:
    _, kind, key, *_ = _unwrapped(call).arguments[0].arguments
    if not isinstance(key, str):
        raise TypeError("The key of a storage is not a string.")
    return _DTYPES[kind.name], key
