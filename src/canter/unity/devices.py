"""Maps a config's `torch_settings.device` to the device that Canter learns on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from canter.errors import CanterError


class Device(NamedTuple):
    kind: str  # auto, cpu or gpu, as for --device.
    number: int | None = None  # The N of cuda:N, if given.

    @classmethod
    def read(cls, name: Any) -> "Device":
        if name in (None, "auto"):
            return cls("auto")
        if re.fullmatch(r"cpu(:\d+)?", str(name)):
            return cls("cpu")
        if match := re.fullmatch(r"gpu|cuda(?::(\d{1,4}))?", str(name)):
            return cls("gpu", int(match[1]) if match[1] else None)
        raise CanterError(
            "torch_settings.device, or --torch-device, must be cpu or cuda, or one GPU such as "
            f"cuda:1. Canter cannot learn on {name!r}."
        )

    @property
    def torch_name(self) -> str | None:
        if self.kind == "gpu":
            return "cuda" if self.number is None else f"cuda:{self.number}"
        return "cpu" if self.kind == "cpu" else None

    @contextmanager
    def starting_jax(self) -> Iterator[None]:
        """Hides the other GPUs from JAX. CUDA_VISIBLE_DEVICES would hide them from the game too."""
        import jax

        if self.number is not None:
            jax.config.update("jax_cuda_visible_devices", str(self.number))
        try:
            yield
        except CanterError as error:
            if self.number is not None and "JAX" in str(error):
                error.add_note(f"JAX was shown only {self.torch_name}. GPUs count from 0.")
            raise
