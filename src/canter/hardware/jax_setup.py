"""Starts JAX: its threads, its device and its cache of compiled code.

Every use of JAX's private names and of XLA's options is here. If a later version lacks one,
training still works, though more slowly.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from canter.errors import CanterError
from canter.hardware import compile_cache
from canter.policy.architecture import Architecture
from canter.remote.local import without_preallocation
from canter.system.machine import available_cores

# For many small operations on a CPU: lighter optimisation, which compiles sooner and runs no
# slower, and the widest vectors.
_CPU_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
_CODE_PARTS = "xla_cpu_parallel_codegen_split_count"
# XLA's default matrix products are the fastest on one thread, but do not split a few hundred rows
# between threads. This option selects Eigen's products, which do.
_WITHOUT_YNNPACK = {"xla_cpu_experimental_ynn_fusion_type": ""}
# Beside Canter's kernels, XLA has only small loops left. Its older emitters compile those in half
# the time. Other code may have started JAX with many threads, so nothing may split a sum for them.
_BESIDE_KERNELS = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_multi_thread_eigen": False,
    **_WITHOUT_YNNPACK,
}
_SPLITTING_FOR_THREADS = "cpu-parallel-task-assigner"
# XLA turns each sum into a tree of sums, which takes a quarter of its time to compile. Only a long
# sum needs that for its precision.
_SUMMING_IN_TREES, _LONGEST_SHORT_SUM = "tree_reduction_rewriter", 4096
# JAX keeps every program that it has compiled, and each holds over a hundred memory mappings. Linux
# allows a process 65,530, past which XLA crashes. A long study would get there.
_MOST_KEPT_PROGRAMS = 64
_kept_programs = 0
_threads_in_use: int | None = None
_own_cache: Path | None = None
_process: int | None = None  # The one that started JAX.


def compile_lowered(lowered: Any, architecture: Architecture, rows: int = 0) -> Any:
    """Compile code for this architecture, with the options that suit it and the device in use.
    An update gives the `rows` of its rollout or its batch, whichever has more."""
    global _kept_programs
    _kept_programs += 1
    if not _is_on_cpu():
        return lowered.compile()
    # Each part of the code costs time to set up, so there are no more than the cores can use.
    options: dict[str, Any] = _CPU_OPTIONS | {_CODE_PARTS: min(2 * available_cores(), 32)}
    if architecture.instruction_set:
        is_long = rows > _LONGEST_SHORT_SUM or architecture.observations.images
        skipped = [_SPLITTING_FOR_THREADS, *[_SUMMING_IN_TREES] * (not is_long)]
        options |= _BESIDE_KERNELS | {"xla_disable_hlo_passes": ",".join(skipped)}
    elif rows and (_threads_in_use or 1) > 1 and not architecture.observations.images:
        options |= _WITHOUT_YNNPACK  # Convolutions use all threads anyway.
    while True:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            known = {name: value for name, value in options.items() if name not in str(error)}
            if known == options:
                raise
            options = known


def in_background(function: Callable[..., Any], *arguments: Any) -> Future:
    """Call `function` on another thread. XLA compiles without the GIL, and cannot be stopped, so
    the interpreter waits for that thread before it exits."""
    device, result = jax.default_device.value, Future[Any]()  # The default is thread-local.

    def call() -> None:
        try:
            with jax.default_device(device):
                result.set_result(function(*arguments))
        except Exception as error:
            result.set_exception(error)

    try:
        threading.Thread(target=call, name="canter compiling", daemon=False).start()
    except RuntimeError:  # The process may have no more threads, or its main thread has ended.
        call()
    return result


def refuse_after_fork() -> None:
    """A forked process lacks JAX's threads, and would wait for them for ever."""
    if _process not in (None, os.getpid()):
        raise CanterError(
            "This process was forked from one that had already started JAX, so it cannot learn. "
            'Start it with multiprocessing.get_context("spawn"), or fork before any training.'
        )


def start(threads: int) -> int:
    """Start JAX, if nothing has yet. Returns its number of threads, which is fixed from then on."""
    global _threads_in_use, _own_cache, _process
    refuse_after_fork()
    _process = os.getpid()
    if _threads_in_use is None:
        _own_cache = _own_cache or compile_cache.turn_on()
        if _has_started():
            given = os.environ.get("PJRT_NPROC", "")
            _threads_in_use = int(given) if given.isdigit() else available_cores()
        else:
            _start_backends({"PJRT_NPROC": str(threads), **without_preallocation()})
            _threads_in_use = threads
    if _own_cache:  # For every run, since one process may make thousands.
        compile_cache.trim_if_grown(_own_cache)
    _release_old_programs()
    return _threads_in_use


def _release_old_programs() -> None:
    """A program that is still in use stays, or is read again from the cache on disk."""
    global _kept_programs
    if _kept_programs >= _MOST_KEPT_PROGRAMS:
        _kept_programs = 0
        jax.clear_caches()


def _has_started() -> bool:
    """JAX has no public way to tell. If the private one goes, the thread count may be wrong."""
    try:
        from jax._src.xla_bridge import backends_are_initialized
    except ImportError:
        return False
    return backends_are_initialized()


def _start_backends(variables: Mapping[str, str]) -> None:
    """Start JAX with these environment variables, then remove them so no child inherits them."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        jax.devices()
    except (RuntimeError, AssertionError) as error:  # It asserts where it finds no device at all.
        if platforms := _allowed_platforms():
            raise CanterError(
                f"JAX cannot start with JAX_PLATFORMS={platforms}. Unset that variable, or install "
                f"what it needs. {error}".rstrip()
            ) from None
        raise CanterError(f"JAX cannot start. {error}") from None
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def has_cpu() -> bool:
    """False if JAX_PLATFORMS leaves the CPU out."""
    return bool(_devices("cpu"))


def has_gpu() -> bool:
    return bool(_devices("gpu"))


def find_device(device: str) -> Any:
    """Return the jax.Device for "cpu" or "gpu", or raise with the reason that there is none."""
    if found := _devices(device):
        return found[0]
    other = "gpu" if device == "cpu" else "cpu"
    platforms = _allowed_platforms()
    if platforms and (device == "cpu" or "cuda" not in platforms):
        way_out = f"JAX_PLATFORMS={platforms} leaves it out. Unset that variable"
    elif sys.platform == "linux":
        way_out = "JAX finds none. For an NVIDIA GPU, install Canter's 'cuda' extra"
    elif sys.platform == "win32":
        way_out = "JAX supports none on Windows itself. For an NVIDIA GPU, run Canter in WSL2"
    else:
        way_out = "JAX supports none on this system. Train on Linux with an NVIDIA GPU"
    raise CanterError(f"device is {device}, but {way_out}, or use --device {other}.")


@contextmanager
def using(device: str) -> Iterator[None]:
    """Apply JAX's settings for training inside the block, and restore the user's afterwards."""
    with (
        jax.default_device(find_device(device)),
        jax.enable_x64(False),
        # On a CPU, Philox compiles in half the time of JAX's default and runs in a third.
        jax.default_prng_impl("philox4x32"),
    ):
        yield


def _devices(platform: str) -> list[Any]:
    try:
        return jax.local_devices(backend=platform)
    except RuntimeError:
        return []


def _is_on_cpu() -> bool:
    device = jax.default_device.value or jax.default_backend()  # A device, or a platform's name.
    return getattr(device, "platform", device) == "cpu"


def _allowed_platforms() -> str | None:
    return jax.config.values["jax_platforms"]
