"""A model's attributes, from the JSON in its `data`. What JSON cannot hold is pickled there."""

import base64
import io
import json
import math
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from canter.config.on_policy import PPOSettings
from canter.errors import CanterError
from canter.importers.files.opening import Archive
from canter.importers.files.pickles import NUMPY_NAMES, as_array, read_pickle
from canter.importers.files.torch import TorchFile

_JSON_GROWTH = 16
_LATEST_EPISODES = 10
# Acting needs none of the attributes that are read under this, so they may be of any form.
_OPTIONAL = CanterError, LookupError, TypeError, ValueError, AttributeError


def as_leaves(observations: Any) -> dict[tuple, np.ndarray]:
    """A pickled batch's arrays, by their paths. It is empty for anything else."""
    with suppress(*_OPTIONAL):
        if isinstance(observations, dict):
            return {(key,): as_array(own) for key, own in observations.items()}
        return {(): as_array(observations)}
    return {}


class Attributes(dict[str, Any]):
    def __init__(self, archive: Archive, path: Path) -> None:
        super().__init__(json.loads(archive.read("data", _JSON_GROWTH)))
        self._archive, self._path = archive, path

    def pickled(self, name: str, allowed: Collection[str] = NUMPY_NAMES) -> Any:
        content = io.BytesIO(base64.b64decode(self[name][":serialized:"]))
        return read_pickle(content, allowed, self._path)

    def number(self, name: str) -> float | None:
        """None unless it is a finite number, of Python's or NumPy's."""
        with suppress(*_OPTIONAL):
            value = float(
                as_array(self.pickled(name) if isinstance(self[name], dict) else self[name])
            )
            return value if math.isfinite(value) else None
        return None

    def observation(self, name: str) -> dict[tuple, np.ndarray]:
        """The leaves of a batch that it kept from its last step, by their paths."""
        with suppress(*_OPTIONAL):
            return as_leaves(self.pickled(name))
        return {}

    def training_return(self) -> float | None:
        """The mean of its latest episodes, as Monitor recorded them."""
        with suppress(*_OPTIONAL):
            returns = [as_array(own["r"]) for own in self.pickled("ep_info_buffer")]
            return float(np.mean(returns[-_LATEST_EPISODES:])) if returns else None
        return None

    def settings(self) -> dict[str, Any]:
        """Canter's, for training on. A policy has learned to cope with its own kind of noise."""
        found: dict[str, Any] = {"noise_color": 0.0}
        for name in ("gamma", "gae_lambda"):
            if (value := self.number(name)) is not None and 0 <= value <= 1:
                found[name] = value
        positive = {"learning_rate": self.number("learning_rate")}  # A schedule is no number.
        if "gae_lambda" in self:
            found["std_floor"], positive["max_gradient_norm"] = False, self.number("max_grad_norm")
        if "n_epochs" in self:  # Many epochs on much smaller rollouts would shake a good policy.
            size = (self.number("n_steps") or 0) * (self.number("n_envs") or 0)
            found["rollout_steps"] = int(min(max(size // PPOSettings.num_envs, 128), 256))
        if "target_entropy" in self:
            positive["initial_temperature"] = self._learned_temperature() or self.number("ent_coef")
        return found | {name: own for name, own in positive.items() if own and own > 0}

    def _learned_temperature(self) -> float | None:
        for name in {"pytorch_variables.pth", "tensors.pth"} & set(self._archive.names):
            file = TorchFile(self._archive.read(name), self._path)
            if (log_alpha := file.tensors(file.saved).get("log_ent_coef")) is not None:
                return math.exp(log_alpha.item())
        return None
