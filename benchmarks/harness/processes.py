"""Runs one training process, and measures it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness.places import ROOT

# AVX2_ONLY=1 keeps a newer processor to what most people's have. These are Canter's settings for
# that, and the variables of XLA, PyTorch, MKL, oneDNN and OpenBLAS.
KERNELS = {"instruction_set": "avx2"} if os.environ.get("AVX2_ONLY") else {}
KERNEL_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in KERNELS.items()]
_WITHIN_AVX2 = {
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
# Children inherit them. So does this process's own XLA, which reads them when it first computes.
os.environ.update(_WITHIN_AVX2 if KERNELS else {})


class Usage(NamedTuple):
    steps_per_second: float
    peak_megabytes: float  # Of the largest single process.
    training_seconds: float
    compile_seconds: float
    other_seconds: float  # Imports, tracing, a peer's untimed first rollouts, scoring and exit.


def child_environment(source: Path | None = None) -> dict[str, str]:
    """Variables with which any interpreter finds `benchmarks`, from any working directory.

    `source` is the src folder of another Canter, to import in place of this one.
    """
    first = str(source) if source else os.environ.get("PYTHONPATH")
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [first, str(ROOT)]))}


def run(command: Sequence[str | Path], scratch: Path, source: Path | None = None) -> Usage:
    """The command's last line of output is JSON, with its steps and their rate."""
    environment = child_environment(source)
    # An empty cache: compiling is when memory peaks.
    environment |= dict.fromkeys(("JAX_COMPILATION_CACHE_DIR", "TMPDIR"), str(scratch))
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, cwd=scratch) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        raise SystemExit(f"This failed: {' '.join(map(str, command))}")
    result = json.loads(output.splitlines()[-1])
    training = result["steps"] / result["steps_per_second"]
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    compiling = result.get("compile_seconds", 0.0)
    other = seconds - training - compiling
    return Usage(result["steps_per_second"], peak_bytes / 1e6, training, compiling, other)


def run_canter(words: Sequence[str], scratch: Path) -> Usage:
    command = [sys.executable, "-m", "canter", "train", *words]
    return run([*command, "--out", "run", "--json", "--quiet"], scratch)
