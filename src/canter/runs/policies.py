"""A policy as one file: its weights, and its architecture as data."""

from pathlib import Path
from typing import Any

from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.policy import Policy
from canter.runs.tensor_files import DamagedError, read_tensors, write_tensors


def save_policy(path: Path, policy: Policy) -> None:
    data = policy._architecture.to_data()
    write_tensors(
        path, {"architecture": data, "weights": policy._weights, "critic": policy._critic}
    )


def read_policy(path: Path, encoder: Any = None) -> Policy:
    try:
        saved = read_tensors(path)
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
    return Policy(architecture, weights, saved.get("critic"))


def check_encoder_given(path: Path, needed: bool, encoder: Any) -> None:
    if needed and encoder is None:
        raise CanterError(
            f"{path} was trained with your own encoder, which is code, so it is not saved and "
            "cannot be exported. In Python, pass the same one again as encoder=."
        )
    if encoder is not None and not needed:
        raise CanterError(f"{path} was trained without an encoder of yours. Leave out encoder=.")
