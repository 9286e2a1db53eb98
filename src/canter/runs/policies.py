"""A policy as one file: its weights, and its architecture as data."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.policy import Handover, Policy
from canter.runs.migrations import upgraded_policy
from canter.runs.record import FORMAT_VERSION
from canter.runs.tensor_files import DamagedError, Snapshot, read_tensors, write_tensors


def save_policy(path: Path, policy: Policy) -> None:
    data = {"architecture": policy._architecture.to_data(), "handover": policy._handover._asdict()}
    write_tensors(
        path,
        data
        | {"format_version": FORMAT_VERSION, "weights": policy._weights, "critic": policy._critic},
    )


def read_policy(path: Path, encoder: Any = None, config: str | None = None) -> Policy:
    """`config` is the text of its run's config.yaml, if that is known."""
    try:
        saved = _read(path, config)
        handover = Handover(**saved["handover"])
        architecture, weights = Architecture.from_data(saved["architecture"]), saved["weights"]
    except (DamagedError, KeyError, TypeError) as error:
        problem = error if isinstance(error, DamagedError) else f"{path} holds no policy."
        raise CanterError(
            f"{problem} Restore it from a copy, or use the run's other policy: there is a best "
            "one and a last one."
        ) from None
    check_encoder_given(path, saved["architecture"]["encoder"], encoder)
    architecture = architecture.with_encoder(encoder)
    if architecture.encoder:
        architecture.encoder.check(weights)
    return Policy(architecture, weights, saved.get("critic"), handover)


def read_architecture(path: Path) -> Architecture | None:
    """None if the file is missing or damaged."""
    with suppress(DamagedError, KeyError, TypeError):
        return Architecture.from_data(_read(path, None)["architecture"])
    return None


def _read(path: Path, config: str | None) -> Snapshot:
    saved = read_tensors(path)
    if (version := saved.get("format_version", 0)) > FORMAT_VERSION:
        raise CanterError(f"{path} has format version {version}, from a newer Canter. Upgrade.")
    return upgraded_policy(saved, config)


def check_encoder_given(path: Path, needed: bool, encoder: Any) -> None:
    if needed and encoder is None:
        raise CanterError(
            f"{path} was trained with your own encoder, which is code, so it is not saved and "
            "cannot be exported. In Python, pass the same one again as encoder=."
        )
    if encoder is not None and not needed:
        raise CanterError(f"{path} was trained without an encoder of yours. Leave out encoder=.")
