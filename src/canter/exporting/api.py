"""`canter.export`. It imports no JAX."""

import importlib.util
import os
import warnings
from pathlib import Path

from canter.config.values import read_as
from canter.errors import CanterError, missing_extra
from canter.policy.architecture import Architecture
from canter.policy.by_agent import PolicyByAgent
from canter.policy.policy import Policy
from canter.runs.folder import load
from canter.system.files import write_atomically


def export(
    policy: Policy | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    deterministic: bool | None = None,
) -> Path:
    """Write a policy as one ONNX file, and return its path.

    A policy that was trained in a Unity game gives the model that the game loads, with the
    ML-Agents package that it had then. The model is run in onnxruntime and compared with the policy
    before it is written.

    Args:
        policy: A policy, or a run folder for its best one.
        out: The file to write, ending in .onnx.
        deterministic: True takes the likeliest action, and False samples. By default, the model
            does what the policy's run chose.
    """
    policy = policy if isinstance(policy, Policy | PolicyByAgent) else load(policy)
    if isinstance(policy, PolicyByAgent):
        raise CanterError(
            f"Each team has a policy of its own: {', '.join(policy)}. Export one at a time, with "
            "--name, or with name= for canter.load."
        )
    policy = policy._forced(read_as("deterministic", bool | None, deterministic))
    path = Path(read_as("out", str, out)).expanduser()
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


def checked_model(policy: Policy) -> bytes:
    """The policy as a verified ONNX model."""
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

    if architecture.plays_unity:  # Unless a run chose, it has both forms, and the game chooses.
        translated = unity.translate(architecture, weights, bool(policy._handover.deterministic))
    else:
        translated = plain.translate(architecture, weights, policy.deterministic)
    verify.verify(model := translated.SerializeToString(), architecture, weights)
    return model
