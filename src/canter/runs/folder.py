"""The run folder: where each thing lies in it, and the version of its format."""

import itertools
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from canter.config.files import read_file, to_yaml
from canter.config.values import read_as
from canter.errors import CanterError, suggest
from canter.policy.policy import Policy
from canter.runs.files import file_name, write_atomically
from canter.runs.policies import read_policy

FORMAT_VERSION = 1
Which = Literal["best", "last"]


class RunFolder:
    def __init__(self, path: Path, record: dict[str, Any]) -> None:
        self.path = path
        self.record = record  # The content of run.json.
        self.config_file = path / "config.yaml"
        self.metrics_file = path / "metrics.csv"
        self.episodes_file = path / "episodes.csv"
        self.curve_file = path / "curve.png"
        self.tensorboard_folder = path / "tensorboard"

    @classmethod
    def create(cls, path: Path, config: Mapping[str, Any], names: Sequence[str]) -> "RunFolder":
        folder = cls(path, {"format_version": FORMAT_VERSION, "policies": list(names)})
        try:
            path.mkdir(parents=True, exist_ok=True)
            check_unused(path)
            folder.config_file.touch(exist_ok=False)  # Of two that race here, one fails.
            write_atomically(folder.config_file, to_yaml(config).encode())
            folder.update_record()
        except OSError as error:
            raise _unwritable(path, error) from None
        return folder

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> "RunFolder":
        path = Path(location).expanduser()
        if not path.is_dir():
            raise CanterError(f"There is no folder {path}. Give the folder that training wrote.")
        try:
            record = json.loads((path / "run.json").read_bytes())
            version, names = record["format_version"], record["policies"]
            is_newer, _ = version > FORMAT_VERSION, [file_name(name) for name in names]
        except FileNotFoundError:
            inside = sorted(path.glob("*/run.json"))
            hint = f" Did you mean {inside[-1].parent}?" if inside else ""
            raise CanterError(f"{path} is not a Canter run: it has no run.json.{hint}") from None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise CanterError(
                f"{path / 'run.json'} is damaged ({error!r}). Restore it from a copy."
            ) from None
        if is_newer:
            raise CanterError(
                f"{path} has format version {version}, and this Canter reads up to "
                f"{FORMAT_VERSION}. Upgrade Canter."
            )
        return cls(path, record)

    @property
    def policy_names(self) -> list[str]:
        return self.record["policies"]

    def policy_file(self, name: str, which: Which) -> Path:
        return self.path / "policies" / file_name(name) / f"{which}.safetensors"

    def read_config(self) -> dict[str, Any]:
        return read_file(self.config_file)

    def update_record(self, **changes: Any) -> None:
        self.record |= changes
        write_atomically(self.path / "run.json", json.dumps(self.record, indent=2).encode() + b"\n")


def check_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise CanterError(
            f"{path} already exists, and Canter does not write over it. Choose another --out, "
            "or leave that out to get a new folder."
        )


def claim_new_folder(*words: str) -> Path:
    """Make runs/WORDS-1, or the next number that is free."""
    stem = re.sub(r"[^\w-]+", "_", "-".join(words))[:100]
    for number in itertools.count(1):
        path = Path("runs", f"{stem}-{number}")
        try:
            path.mkdir(parents=True)
        except OSError as error:
            if not os.path.lexists(path):
                raise _unwritable(path, error) from None
        else:
            break
    return path


def _unwritable(path: Path, error: OSError) -> CanterError:
    return CanterError(f"Cannot write to {path}: {error.strerror}. Choose another --out.")


def load(
    run_dir: str | os.PathLike[str], which: Which = "best", *, name: str | None = None
) -> Policy:
    """Read a policy from a run folder. This imports no JAX and runs no code from the folder.

    Args:
        run_dir: The folder that training wrote.
        which: "best" for the policy with the best evaluation, or "last".
        name: Which policy, in a run that has several.
    """
    which = read_as("which", Which, which)
    folder = RunFolder.open(run_dir)
    names = folder.policy_names
    if name is None and len(names) == 1:
        name = names[0]
    if name is None or name not in names:
        problem = "Choose one" if name is None else f"There is no {name!r}; choose one"
        raise CanterError(
            f"{folder.path} has the policies {', '.join(names)}. {problem} with name= or --name."
            + suggest(name or "", names)
        )
    if which == "best" and not folder.policy_file(name, "best").exists():
        raise CanterError(
            f"{folder.path} has no evaluated policy yet. Wait for the first evaluation, or ask "
            'for the last policy: which="last", or --which last.'
        )
    if not folder.policy_file(name, which).exists():
        raise CanterError(f"{folder.path} has no policy: training stopped before it saved one.")
    return read_policy(folder.policy_file(name, which))
