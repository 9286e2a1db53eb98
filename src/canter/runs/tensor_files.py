"""Nested dicts of arrays and plain values, as one checksummed safetensors file.

The arrays are the file's tensors, named by their paths. The rest is JSON in its header.
"""

import ctypes
import errno
import hashlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from canter.errors import CanterError
from canter.system.files import replacing

Snapshot = dict[str, Any]


class DamagedError(CanterError):
    """The file is not as it was written."""


def write_tensors(path: Path, snapshot: Snapshot) -> None:
    found: dict[tuple[str, ...], np.ndarray] = {}
    values = _take_arrays(snapshot, (), found)
    locations = {
        "/".join(part.replace("%", "%25").replace("/", "%2F") for part in keys): keys
        for keys in found
    }
    arrays = {name: found[keys] for name, keys in locations.items()}
    content = json.dumps({"values": values, "arrays": locations})
    header = {"content": content, "sha256": _checksum(content, arrays)}
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode  # The permissions that the umask gives a new file.
        try:
            safetensors.numpy.save_file(arrays, partial, header)
        except safetensors.SafetensorError as error:
            number = re.search(r"os error (\d+)", str(error))
            if number and sys.platform == "win32":  # Windows' error codes differ from errno.
                raise ctypes.WinError(int(number[1])) from None
            code = int(number[1]) if number else errno.EIO
            raise OSError(code, os.strerror(code)) from None
        partial.chmod(mode)  # safetensors writes for the owner alone.


def read_tensors(path: Path) -> Snapshot:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata()
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
        if header["sha256"] != _checksum(header["content"], arrays):
            raise ValueError("its checksum is wrong")
        content = json.loads(header["content"])
        for name, (*keys, last) in content["arrays"].items():
            branch = content["values"]
            for key in keys:
                branch = branch[key]
            branch[last] = arrays[name]
    except MemoryError:
        raise
    except Exception as error:  # Damage can show as nearly any error.
        raise DamagedError(f"{path} is damaged ({error}).") from None
    return content["values"]


def _take_arrays(
    branch: Snapshot, keys: tuple[str, ...], found: dict[tuple[str, ...], np.ndarray]
) -> Snapshot:
    """Move the arrays into `found`, and return the other values. As a closure this would form a
    reference cycle, and while any view of a replay buffer lives, JAX copies it at each update."""
    rest = {}
    for key, value in branch.items():
        if isinstance(value, np.ndarray):
            found[*keys, key] = np.asarray(value, order="C")
        elif isinstance(value, dict):
            rest[key] = _take_arrays(value, (*keys, key), found)
        else:
            rest[key] = value
    return rest


def _checksum(content: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(content.encode())
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
