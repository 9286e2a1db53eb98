"""The run folder: where each thing lies in it, and the version of its format."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from canter.config.config import read_settings, saved_names
from canter.config.files import read_file, to_yaml
from canter.config.values import read_as
from canter.errors import CanterError, suggest
from canter.policy.policy import Policy
from canter.runs.files import file_name, write_atomically
from canter.runs.policies import read_policy
from canter.runs.upgrade import upgraded

FORMAT = "canter-run"
RESULTS_FORMAT = "canter-unity-results"  # A folder of run folders, one for each behaviour.
FORMAT_VERSION = 2  # Every earlier one is read, and becomes this one when it is next written to.
Which = Literal["best", "last"]


class RunFolder:
    def __init__(self, location: str | os.PathLike[str], record: dict[str, Any]) -> None:
        self.given_path = Path(location).expanduser()  # For messages.
        self.path = path = self.given_path.resolve()  # An environment may change directory.
        self.record = record  # The content of run.json.
        self.config_file = path / "config.yaml"
        self.metrics_file = path / "metrics.csv"
        self.episodes_file = path / "episodes.csv"
        self.curve_file = path / "curve.png"
        self.tensorboard_folder = path if record.get("unity") else path / "tensorboard"
        self.checkpoint_folder = path / "checkpoints"

    @classmethod
    def create(cls, path: Path, config: Mapping[str, Any], **record: Any) -> "RunFolder":
        """The caller has claimed the folder. `record` has at least the policies' names."""
        folder = cls(path, {"format": FORMAT, "format_version": FORMAT_VERSION, **record})
        folder.write_config(config)
        return folder

    @classmethod
    def open(cls, location: str | os.PathLike[str], name: str | None = None) -> "RunFolder":
        """Among the results of `canter unity`, the folder of the only behaviour, or of `name`."""
        folders = cls.open_all(location)
        named = [folder for folder in folders if name in folder.policy_names] or folders
        if len(named) != 1:
            names = ", ".join(own for folder in folders for own in folder.policy_names)
            raise CanterError(
                f"{location} has the behaviours {names}. Give the folder of one, or choose one "
                "with name= in Python, or --name for export."
            )
        return named[0]

    @classmethod
    def open_all(cls, location: str | os.PathLike[str]) -> list["RunFolder"]:
        """The run itself, or among the results of `canter unity`, that of each behaviour."""
        record = read_record(location)
        if record["format"] == FORMAT:
            return [cls(location, record)]
        inside = sorted(Path(location).expanduser().glob("[!.]*/run.json"))
        if not inside:
            raise CanterError(f"{location} has no behaviour yet. Wait for the game's first step.")
        return [cls(file.parent, read_record(file.parent)) for file in inside]

    @property
    def policy_names(self) -> list[str]:
        return list(self.record["policies"])

    def policy_file(self, name: str, which: Which) -> Path:
        return self.path / "policies" / file_name(name) / f"{which}.safetensors"

    def read_config(self) -> dict[str, Any]:
        """The run's settings. An environment file that has moved along with the run is followed."""
        config = read_settings(read_file(self.config_file), str(self.config_file), limited=False)
        config = upgraded(config, saved_names(config, by_agent="agent" in self.record))
        file, name = _environment_file(config)
        if file and not file.exists():
            nearby = self.path / str(self.record.get("env_file_from_here")), Path(file.name)
            if found := next((path for path in nearby if path.is_file()), None):
                config["env"] = f"{found.resolve()}:{name}"
        return config

    def write_config(self, config: Mapping[str, Any]) -> None:
        file, _ = _environment_file(config)
        is_near = file is not None and file.drive == self.path.drive
        self.update_record(
            env_file_from_here=os.path.relpath(str(file), self.path) if is_near else None
        )
        write_atomically(self.config_file, to_yaml(config).encode())

    def update_record(self, **changes: Any) -> None:
        self.record |= changes | {"format_version": FORMAT_VERSION}
        write_atomically(self.path / "run.json", json.dumps(self.record, indent=2).encode() + b"\n")

    def choose_policy(self, name: str | None) -> str:
        """The policy with this name, or the one that plays the agent with this name."""
        policies = self.record["policies"]
        if name in policies or (name is None and len(policies) == 1):
            return self.policy_names[0] if name is None else name
        for own, members in policies.items():
            if name in members:
                return own
        problem = "Choose one" if name is None else f"There is no {name!r}; choose one"
        raise CanterError(
            f"{self.given_path} has the policies {', '.join(policies)}. {problem} with name= in "
            f"Python, or --name for export.{suggest(str(name or ''), policies)}"
        )


def read_record(location: str | os.PathLike[str]) -> dict[str, Any]:
    if not isinstance(location, str | os.PathLike):
        raise CanterError(f"Give the path of a run folder, not {location!r}.")
    path = Path(location).expanduser()
    if not path.is_dir():
        raise CanterError(f"There is no folder {path}. Give the folder that training wrote.")
    try:
        record = json.loads((path / "run.json").read_bytes())
    except FileNotFoundError:
        inside = sorted(path.glob("*/run.json"))
        hint = f" Did you mean {inside[-1].parent}?" if inside else ""
        raise CanterError(f"{path} is not a Canter run: it has no run.json.{hint}") from None
    except (OSError, ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or record.get("format") not in (FORMAT, RESULTS_FORMAT):
        raise _damaged(path)
    version, names = record.get("format_version"), record.get("policies")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise CanterError(
            f"{path} has format version {version}, and this Canter reads up to "
            f"{FORMAT_VERSION}. Upgrade Canter."
        )
    if version not in range(1, FORMAT_VERSION + 1) or (
        record["format"] == FORMAT and not _maps_names_to_lists(names)
    ):
        raise _damaged(path)
    return record


def environment_name(config: Mapping[str, Any]) -> str:
    """Short, for a title. Empty where the run began from a callable."""
    env = str(config.get("env") or "")
    if env == "canter:UnityEnv":
        return Path(str(config.get("env_option", {}).get("path") or "the Unity Editor")).stem
    return Path(env).name if ".py:" in env else env


def _environment_file(config: Mapping[str, Any]) -> tuple[Path | None, str]:
    location, _, name = str(config.get("env")).rpartition(":")
    return Path(location) if location.endswith(".py") else None, name


def _maps_names_to_lists(names: Any) -> bool:
    return (
        bool(names) and isinstance(names, dict) and all(isinstance(v, list) for v in names.values())
    )


def _damaged(path: Path) -> CanterError:
    return CanterError(
        f"{path} is not a Canter run, or its run.json is damaged. Restore that from a copy."
    )


def load(
    run_dir: str | os.PathLike[str],
    which: Which = "best",
    *,
    name: str | None = None,
    encoder: Any = None,
) -> Policy:
    """Read a policy from a run folder. This imports no JAX and runs no code from the folder.

    Args:
        run_dir: The folder that training wrote.
        which: "best" for the policy with the best evaluation, or "last".
        name: Which policy, in a run that has several. An agent's name gives that agent's policy.
        encoder: Your own encoder, if the run was trained with one. This does import JAX.
    """
    which = read_as("which", Which, which)
    folder = RunFolder.open(run_dir, name)
    name = folder.choose_policy(name)
    if not folder.policy_file(name, which).exists():
        raise CanterError(
            f"{folder.given_path} has no {which} policy yet. One is saved at each evaluation and "
            "checkpoint: wait for the first, or resume the run if it has stopped."
        )
    return read_policy(folder.policy_file(name, which), encoder)
