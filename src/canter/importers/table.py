"""Finds which library a path is from, and reads its policy."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canter.config.algorithms import ALGORITHMS
from canter.config.config import tagged
from canter.config.declaration import Tag, declarations
from canter.errors import CanterError
from canter.importers import ml_agents
from canter.importers.files.opening import parsing
from canter.importers.model import ImportOptions, Model
from canter.importers.stable_baselines import archive
from canter.importers.translate import to_policy
from canter.policy.architecture import Architecture
from canter.policy.policy import Policy, parts_of
from canter.system.console import Console


class Imported(NamedTuple):
    policy: Policy
    model: Model
    file: Path

    @property
    def settings(self) -> dict[str, Any]:
        """Those with which training goes on where the library left off."""
        architecture, settings = parts_of(self.policy).architecture, dict(self.model.settings)
        if architecture.critic_kind != "none" and np.isfinite(unit := self.model.reward_unit):
            settings |= {"normalize_rewards": False, "reward_scale": 1 / unit}
        settings |= {"critic_width": None, "shared_trunk": False, "sparse_scaling": False}
        known = {"algo", *declarations(ALGORITHMS[settings["algo"]])}
        kept = {name: value for name, value in settings.items() if name in known}
        return kept | shaping(architecture, settings["algo"])


def shaping(architecture: Architecture, algo: str) -> dict[str, Any]:
    """The settings that give that algorithm the same networks."""
    names = [*tagged(Tag.SHAPES_POLICY), "critic_hidden"]
    return {
        name: getattr(architecture, name)
        for name in names
        if name in declarations(ALGORITHMS[algo])
    }


def checkpoint_in(location: Path) -> Path | None:
    """mlagents-learn's checkpoint, if that is what this file or behaviour's folder is."""
    if location.suffix.lower() == ".pt":
        return location
    return file if (file := location / ml_agents.CHECKPOINT).is_file() else None


def model_file(location: Path) -> Path:
    """Stable-Baselines3's own `load` also takes a path without its .zip."""
    zipped = location.with_name(f"{location.name}.zip") if location.name else location
    for file in (checkpoint_in(location), location, zipped):
        if file and file.is_file():
            return file
    if not location.is_dir():
        raise CanterError(f"There is no model at {location}.")
    inside = [
        *sorted(location.glob("*.zip")),
        *(own.parent for own in sorted(location.glob(f"*/{ml_agents.CHECKPOINT}"))),
    ]
    raise CanterError(
        f"{location} is a folder without a {ml_agents.CHECKPOINT}. Give a .zip from "
        "Stable-Baselines3, or a behaviour's folder from mlagents-learn."
        + f" It holds {', '.join(map(str, inside[:5]))}."
        * bool(inside)
    )


def read_policy(file: Path, given: ImportOptions, console: Console) -> Imported:
    if file.suffix.lower() == ".onnx":
        raise CanterError(
            f"{file} is an exported model, which lacks some of what training needs. Give the "
            f"behaviour's folder, with its {ml_agents.CHECKPOINT}."
        )
    library = ml_agents if is_checkpoint(file) else archive
    with parsing(file, f"a model that {library.LIBRARY} saved"):
        model = library.read_model(file, given, console)
        return Imported(to_policy(model), model, file)


def is_checkpoint(file: Path) -> bool:
    """Stable-Baselines3 keeps whatever ending it is given, .pt too."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as content:
        if "policy.pth" in content.namelist():
            return False
    return file.suffix.lower() == ".pt"
