"""Chooses a run's kernels and precision, from its settings and the machine."""

from collections.abc import Iterable

from canter.config.config import Config
from canter.native import ffi, library
from canter.native.matmul import WITH_BFLOAT16, MatmulBackend
from canter.policy.architecture import Architecture
from canter.system.console import Warn

_WIDE = 256  # Units, from which bfloat16 makes a whole run much faster.


def settle_arithmetic(
    config: Config, architectures: Iterable[Architecture], warn: Warn
) -> tuple[Config, MatmulBackend]:
    """Return the config with each `auto` settled. Its device must be settled, and JAX started."""
    instruction_set, precision = _instruction_set(config, warn), config.run.precision
    is_on_cpu = config.run.device == "cpu"
    if precision == "auto":
        gains = _speeds_up_bfloat16(instruction_set) and any(map(_is_large, architectures))
        precision = "bfloat16" if gains else "float32"
    elif precision == "bfloat16" and is_on_cpu and instruction_set not in WITH_BFLOAT16:
        warn(
            "precision is bfloat16, which on a CPU is fast only with the kernels for amx or "
            "avx512_bf16. Here --precision float32 is faster."
        )
    # A named instruction set stays on record, so that a run gets it back on its own machine.
    if config.run.instruction_set == "auto" or not config.run.kernels:
        config = config.replace(
            kernels=instruction_set is not None, instruction_set=instruction_set or "auto"
        )
    config = config.replace(precision=precision)
    return config, MatmulBackend(instruction_set, precision == "bfloat16")


def _instruction_set(config: Config, warn: Warn) -> str | None:
    run = config.run
    if run.kernels and run.device == "gpu" and "kernels" in config.from_user:
        warn("The kernels are for CPUs, so this run on a GPU does not use them.")
    if not (run.kernels and run.device == "cpu" and library.supported() and ffi.register()):
        return None
    found = library.nearest_supported(run.instruction_set)
    if run.instruction_set not in ("auto", found):
        warn(
            f"instruction_set is {run.instruction_set}, which this processor lacks. The run uses "
            f"{found}, which rounds a little differently."
        )
    return found


def _speeds_up_bfloat16(instruction_set: str | None) -> bool:
    # Without AMX, Intel's bfloat16 instruction does half as much in a second as its float32 one.
    if instruction_set == "avx512_bf16":
        return not library.load().canter_is_intel()
    return instruction_set == "amx"


def _is_large(architecture: Architecture) -> bool:
    wide_layers = sum(size >= _WIDE for size in architecture.hidden)
    return wide_layers > 1 or bool(architecture.observations.images and not architecture.encoder)
