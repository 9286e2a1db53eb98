"""Canter and its peers: how each is installed, and which script times it."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness.places import PEER_ENVIRONMENTS
from benchmarks.peers.protocol import NO_BLAS, SUBPROCESSES, THREADS, XLA_OPTIONS


class Library(NamedTuple):
    title: str
    script: str  # A module of this package.
    environment: str | None = None  # Under .peers. Canter runs in the present one.
    switches: tuple[str, ...] = ()  # What it tries, to find its best settings. See protocol.py.
    settings: Mapping[str, Any] = {}  # Canter's, over those of the workload.


LIBRARIES = {
    "canter": Library("Canter", "run_canter", settings={"precision": "float32"}),
    "bfloat16": Library("Canter in bfloat16", "run_canter", settings={"precision": "bfloat16"}),
    "overlap": Library(
        "Canter with `--overlap`",
        "run_canter",
        settings={"precision": "float32", "overlap": True},
    ),
    "alone": Library(
        "Canter with `--threads 1`", "run_canter", settings={"precision": "float32", "threads": 1}
    ),
    "plain": Library("Canter with `--no-kernels`", "run_canter", settings={"kernels": False}),
    # Another checkout of Canter.
    "baseline": Library("Baseline", "run_canter", settings={"precision": "float32"}),
    "sb3": Library("Stable-Baselines3", "run_baselines", "baselines", (THREADS, SUBPROCESSES)),
    "sbx": Library("SBX", "run_baselines", "baselines", (THREADS, XLA_OPTIONS)),
    "rejax": Library("Rejax", "run_rejax", "rejax", (XLA_OPTIONS, THREADS)),
    "rltools": Library("RLtools", "run_rltools", "rltools", (NO_BLAS, THREADS)),
}
_PACKAGES = {
    "baselines": [
        "stable-baselines3==2.9.*",
        "sb3-contrib==2.9.*",
        "sbx-rl==0.28.*",
        "torch==2.13.0",
        "ml_dtypes!=0.7.0; python_version < '3.12'",  # As Canter has, for a quicker start.
        "gymnasium[mujoco,atari,box2d]",
        "opencv-python-headless",
        "minatar",
        "minigrid",
    ],
    "d3rlpy": ["d3rlpy==2.8.*", "torch==2.13.0", "mujoco", "imageio"],
    "emx": ["emx-onnx-cgen==1.4.*"],
    "rl4co": ["rl4co==0.7.*", "torch==2.13.0"],
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],
    "rltools": ["rltools[mkl]==2.2.*", "gymnasium"],  # It needs a C++ compiler.
}


def packages_for(library: str) -> list[str]:
    return _PACKAGES.get(LIBRARIES[library].environment or "", [])


def python_for(library: str) -> Path:
    name = LIBRARIES[library].environment
    return Path(sys.executable) if name is None else python_in(name)


def python_in(name: str) -> Path:
    """Installs that environment from PyPI on first use."""
    folder, packages = PEER_ENVIRONMENTS / name, " ".join(_PACKAGES[name])
    if not (folder / "ready").exists() or (folder / "ready").read_text() != packages:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [folder / "bin/python", "-m", "pip", "install", "--quiet"]
        subprocess.run([*install, *_PACKAGES[name]], check=True)
        (folder / "ready").write_text(packages)
    return folder / "bin/python"


def command_for(library: str, script: str | None = None) -> list[str | Path]:
    """Starts its own script, or another of this package. It needs `child_environment`."""
    return [python_for(library), "-m", f"{__package__}.{script or LIBRARIES[library].script}"]
