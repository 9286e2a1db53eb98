"""`canter.export`. It imports no JAX."""

import importlib.util
import os
from pathlib import Path

from canter.errors import CanterError, missing_extra
from canter.policy.policy import Policy
from canter.runs.files import write_atomically
from canter.runs.folder import load


def export(policy: Policy | str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Write a policy's deterministic action as one ONNX file, and return its path.

    A policy that was trained in a Unity game gives the model that the game loads. The model is run
    in onnxruntime and compared with the policy before it is written.

    Args:
        policy: A policy, or a run folder for its best one.
        out: The file to write, ending in .onnx.
    """
    policy, path = policy if isinstance(policy, Policy) else load(policy), Path(out).expanduser()
    if path.suffix.lower() != ".onnx":
        raise CanterError(f"A model is saved as .onnx, and {path} does not end in that.")
    write_atomically(path, checked_model(policy))
    return path


def checked_model(policy: Policy, deterministic: bool = False) -> bytes:
    """`deterministic` keeps a model for Unity from sampling."""
    architecture, weights = policy._architecture, policy._weights
    if architecture.encoder is not None:
        raise CanterError(
            "A policy with your own encoder cannot be exported, since that is JAX code. Train "
            "with Canter's own encoder to get an ONNX model."
        )
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise missing_extra("Export", "onnx")
    from canter.exporting import translation, unity, verification

    if architecture.plays_unity:
        model = unity.translate(architecture, weights, deterministic).SerializeToString()
    else:
        model = translation.translate(architecture, weights).SerializeToString()
    verification.verify(model, architecture, weights)
    return model
