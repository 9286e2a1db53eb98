"""`canter.export`. It imports no JAX."""

import importlib.util
import os
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

from canter.config.declaration import POSITIVE, up_to
from canter.config.values import read_as
from canter.errors import CanterError, missing_extra
from canter.exporting import barracuda
from canter.exporting.c import header
from canter.exporting.c.check import check_header
from canter.exporting.c.comment import SIGNATURE, exact_form
from canter.exporting.c.source import identifier
from canter.exporting.columns import check_fits_float32
from canter.exporting.subject import Output, Subject
from canter.policy.by_agent import PolicyByAgent
from canter.policy.packing import room_in
from canter.policy.policy import Policy, parts_of
from canter.policy.sets import MOST_ROWS
from canter.runs.folder import load
from canter.system.files import write_atomically


def export(
    policy: Policy | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    deterministic: bool | None = None,
    outputs: Sequence[Output] = (),
    max_entities: int | None = None,
) -> Path:
    """Write a policy as one ONNX model or one C header, and return its path.

    As ONNX, a policy that was trained in a Unity game gives the model that the game loads, with the
    ML-Agents package that it had then. The file is run and compared with the policy before it is
    written. If there is no compiler to do that for a header, a warning says so.

    Args:
        policy: A policy, or a run folder for its best one.
        out: The file to write, ending in .onnx or .h. A header's names begin with its stem.
        deterministic: True takes the likeliest action, and False samples. By default, the file
            does what the policy's run chose.
        outputs: Any of "probabilities" and "value", which the file then gives as well.
        max_entities: For a header, the rows of each set. By default, they are as in training.
    """
    return write(policy, out, deterministic, outputs, max_entities)[0]


def write(
    policy: Policy | str | os.PathLike[str],
    out: str | os.PathLike[str],
    deterministic: bool | None,
    outputs: Sequence[Output],
    max_entities: int | None,
) -> tuple[Path, str]:
    """As `export`. It also returns what to tell the user."""
    policy = policy if isinstance(policy, Policy | PolicyByAgent) else load(policy)
    if isinstance(policy, PolicyByAgent):
        raise CanterError(
            f"Each team has a policy of its own: {', '.join(policy)}. Export one at a time, with "
            "--name, or with name= for canter.load."
        )
    policy = policy._forced(read_as("deterministic", bool | None, deterministic))
    path = Path(read_as("out", str, out)).expanduser()
    if (writer := {".onnx": _write_model, ".h": _write_header}.get(path.suffix.lower())) is None:
        raise CanterError(
            f"A policy is exported as .onnx, or as .h for C, but {path} has another ending."
        )
    wanted = [read_as("outputs", Output, word) for word in read_as("outputs", tuple[str], outputs)]
    if max_entities is not None:
        policy = _with_rows(
            policy, read_as("max_entities", int, max_entities, up_to(MOST_ROWS, POSITIVE)), path
        )
    architecture, _, _, handover = parts_of(policy)
    if architecture.columns:
        check_fits_float32(architecture.columns)
    has_limits = handover.cost_limit is not None or handover.smoothness is not None
    if handover.is_within_limits is False:
        warnings.warn("This policy was over its limit when its run scored it.", stacklevel=3)
    elif handover.is_within_limits is None and has_limits:
        doubt = "No run has scored this policy against its limits. Check it with `canter eval`."
        warnings.warn(doubt, stacklevel=3)
    return path, writer(policy, wanted, path)


def _with_rows(policy: Policy, rows: int, path: Path) -> Policy:
    architecture, weights, critic, handover = parts_of(policy)
    sets = architecture.set_layout.sets
    if not sets or path.suffix.lower() != ".h":
        raise CanterError(
            "max_entities is for the C header of a policy that reads sets. An ONNX model takes any "
            "number of rows. Leave it out."
        )
    resized = architecture.resized([room_in(own, rows) for own in sets])
    return Policy(resized, weights, critic, handover)


def checked_model(policy: Policy, outputs: Collection[Output] = ()) -> bytes:
    """The policy as a verified ONNX model."""
    subject = Subject.of(policy, outputs)
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise missing_extra("Export as ONNX", "onnx")
    from canter.exporting.onnx import check, plain, unity

    model = (unity if subject.architecture.plays_unity else plain).translate(subject)
    check.check_model(model, subject)
    return bytes(model)


def _write_model(policy: Policy, outputs: Collection[Output], path: Path) -> str:
    write_atomically(path, checked_model(policy, outputs))
    architecture = parts_of(policy).architecture
    if (
        architecture.plays_unity
        and not architecture.unity_package
        and barracuda.tables(architecture)
    ):
        warnings.warn(
            "This policy has a BufferSensor or another sensor with two axes, and does not record "
            "its game's ML-Agents package. The model suits package 3.0 and later, and plays "
            "wrongly in 2.x. For 2.x, resume the run in the game, which records the package: with "
            "`canter unity --resume`, or for a UnityEnv with `canter resume` and a few more steps. "
            "Then export again.",
            stacklevel=4,
        )
    if architecture.observations.blank_frame:
        warnings.warn(
            "At the start of an episode, fill this model's stack with its blank frame, not with "
            "the first observation. Its metadata has that frame, under blank_frame.",
            stacklevel=4,
        )
    text = f"The model is in {path}. In onnxruntime it acts as the policy does."
    if not (policy.deterministic or architecture.plays_unity):
        text += " It samples its actions. To repeat them, give it your own `noise`."
    return text


def _write_header(policy: Policy, outputs: Collection[Output], path: Path) -> str:
    subject, name = Subject.of(policy, outputs), identifier(path.stem)
    act = f"{name}_act{exact_form(subject)[0]}"
    if (
        path.is_file()
        and (content := path.read_bytes())
        and SIGNATURE.encode() not in content[:200]
    ):
        raise CanterError(
            f"{path} is a header that Canter did not write, so it is not replaced. Choose another "
            "name, or delete it."
        )
    compiler = check_header(text := header.translate(subject, name), subject, name)
    write_atomically(path, text.encode("ascii"))
    if compiler is None:
        warnings.warn(
            f"No C compiler was found, so {path} has not been checked against the policy. To check "
            "it, install gcc or clang, or name a compiler in CC, and export again.",
            stacklevel=4,
        )
    checked = (
        f"Compiled by {compiler}, it acts as the policy does." if compiler else "It is unchecked."
    )
    return f"The header is in {path}, with {name}_reset and {act}. {checked}"
