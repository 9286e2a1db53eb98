"""What the scripts that time a library share. Each takes LIBRARY ENV STEPS SETTINGS_AS_JSON."""

import json
import os
import sys
import time
from collections.abc import Collection
from typing import Any

# The switches that may make a peer faster on the same work.
THREADS, XLA_OPTIONS, SUBPROCESSES, NO_BLAS = "all cores", "XLA options", "subprocesses", "no BLAS"


def arguments() -> tuple[str, str, int, dict[str, Any]]:
    library, env, steps, text = sys.argv[1:]
    return library, env, int(steps), json.loads(text)


def prepare(switches: Collection[str]) -> None:
    """Before the library is imported. The XLA options are those that Canter gives itself."""
    threads = (os.cpu_count() or 1) if THREADS in switches else 1
    names = ("PJRT_NPROC", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    os.environ.update(dict.fromkeys(names, str(threads)))
    if XLA_OPTIONS in switches:
        flags = "--xla_backend_optimization_level=1 --xla_cpu_prefer_vector_width=512"
        flags += " --xla_cpu_experimental_ynn_fusion_type=" * (threads > 1)
        flags += " " + os.environ.get("XLA_FLAGS", "")
        os.environ.update(XLA_FLAGS=flags, JAX_DEFAULT_PRNG_IMPL="philox4x32")


def watch_jax_compile() -> list[float]:
    """A list that gains the seconds of each lowering and each compilation. Where those
    go on side by side, the time counts once."""
    from jax import monitoring

    seconds: list[float] = []
    spans: list[tuple[float, float]] = []

    def note(event: str, duration: float, **_: Any) -> None:
        if event.endswith(("jaxpr_to_mlir_module_duration", "backend_compile_duration")):
            spans.append(((now := time.perf_counter()) - duration, now))
            seconds.clear()
            counted_to = 0.0
            for start, end in sorted(spans):
                seconds.append(max(0.0, end - max(start, counted_to)))
                counted_to = max(counted_to, end)

    monitoring.register_event_duration_secs_listener(note)
    return seconds


def finish(steps: int, seconds: float, compile_seconds: float) -> None:
    rate = steps / seconds
    print(
        json.dumps({"steps": steps, "steps_per_second": rate, "compile_seconds": compile_seconds})
    )
