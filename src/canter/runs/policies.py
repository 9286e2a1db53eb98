"""A policy as one safetensors file, with its architecture as JSON in the header."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.policy import Policy
from canter.runs.files import write_atomically


def save_policy(path: Path, policy: Policy) -> None:
    arrays = {name: np.ascontiguousarray(array) for name, array in policy._weights.items()}
    header = {"architecture": json.dumps(policy._architecture.to_data())}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, safetensors.numpy.save(arrays, header))


def read_policy(path: Path) -> Policy:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            architecture = Architecture.from_data(json.loads(file.metadata()["architecture"]))
            return Policy(architecture, {name: file.get_tensor(name) for name in list(file.keys())})
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise CanterError(
            f"{path} is damaged ({error}). Restore it from a copy, or use the run's other "
            "policy: there is a best one and a last one."
        ) from None
