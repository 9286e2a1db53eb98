"""`canter.export`. It imports no JAX."""

import importlib.util
import os
import warnings
from pathlib import Path

from canter.errors import CanterError, missing_extra
from canter.policy.architecture import Architecture
from canter.policy.policy import Policy
from canter.runs.folder import load
from canter.system.files import write_atomically


def export(policy: Policy | str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Write a policy's deterministic action as one ONNX file, and return its path.

    A policy that was trained in a Unity game gives the model that the game loads, with the
    ML-Agents package that it had then. The model is run in onnxruntime and compared with the policy
    before it is written.

    Args:
        policy: A policy, or a run folder for its best one.
        out: The file to write, ending in .onnx.
    """
    policy, path = policy if isinstance(policy, Policy) else load(policy), Path(out).expanduser()
    if path.suffix.lower() != ".onnx":
        raise CanterError(f"A model is saved as .onnx, but {path} has another ending.")
    write_atomically(path, checked_model(policy))
    if _depends_on_unknown_package(policy._architecture):
        warnings.warn(
            "This policy has a BufferSensor or another sensor with two axes, and does not record "
            "its game's ML-Agents package. The model suits package 3.0 and later, and plays "
            "wrongly in 2.x. For 2.x, resume the run in the game, which records the package: with "
            "`canter unity --resume`, or for a UnityEnv with `canter resume` and a few more steps. "
            "Then export again.",
            stacklevel=2,
        )
    return path


def _depends_on_unknown_package(architecture: Architecture) -> bool:
    from canter.exporting.barracuda import tables

    is_unknown = architecture.plays_unity and not architecture.unity_package
    return is_unknown and bool(tables(architecture))


def checked_model(policy: Policy, deterministic: bool = False) -> bytes:
    """The policy as a verified ONNX model. `deterministic` stops a Unity model from sampling."""
    architecture, weights = policy._deployed
    architecture = architecture.without_kernels()
    if architecture.encoder is not None:
        raise CanterError(
            "A policy with your own encoder cannot be exported, since that is JAX code. Train "
            "with Canter's own encoder to get an ONNX model."
        )
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise missing_extra("Export", "onnx")
    from canter.exporting import plain, unity, verify

    if architecture.plays_unity:
        model = unity.translate(architecture, weights, deterministic).SerializeToString()
    else:
        model = plain.translate(architecture, weights).SerializeToString()
    verify.verify(model, architecture, weights)
    return model
