"""The run folder, and where each thing lies in it."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

from canter.config.values import read_as
from canter.config.yaml_files import to_yaml
from canter.errors import CanterError, suggest
from canter.policy.policy import Policy
from canter.runs.policies import read_policy
from canter.runs.record import FORMAT, FORMAT_VERSION, read_record, write_record
from canter.runs.settings import read_saved
from canter.system.console import Warn
from canter.system.files import file_name, own_name, write_atomically
from canter.system.links import check_inside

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
        parent = self.path / "policies"
        return parent / own_name(parent, file_name(name)) / f"{which}.safetensors"

    def check_links(self) -> None:
        """Before a write. A link in the place of a file is replaced, and so needs no check."""
        names = self.record.get("policies", ())
        check_inside(self.path, [self.checkpoint_folder, self.path / "policies"])
        check_inside(self.path, (self.policy_file(name, "best").parent for name in names))

    def check_record(self, *keys: str) -> None:
        """Before a resume, which must not take what is missing for None."""
        if missing := [key for key in keys if key not in self.record]:
            raise CanterError(
                f"{self.given_path / 'run.json'} lacks {', '.join(missing)}. Restore it from a "
                "copy, or start a new run from this one's policy with --init-from."
            )

    def read_config(self, warn: Warn | None = None, follow_env: bool = True) -> dict[str, Any]:
        """The run's settings. An environment file that has moved along with the run is followed.

        `warn` is for a caller that will act on them, and hears of that and of any edits.
        """
        copy, by_agent = self.record.get("config"), "agent" in self.record
        config, former = read_saved(self.config_file, copy, by_agent, warn or warnings.warn)
        if former and warn:
            edits = ", ".join(f"{name} is {config[name]} (was {former[name]})" for name in former)
            warn(f"{self.config_file} has changed since the run last wrote it: {edits}.")
        file, name = _environment_file(config)
        if file and follow_env and (found := self._find(file, "env" in former)) != file:
            config["env"] = f"{found}:{name}"
            if warn:
                warn(f"Using {found}, where config.yaml has {file}. --env chooses another file.")
        return config

    def write_config(self, config: Mapping[str, Any]) -> None:
        file, _ = _environment_file(config)
        is_near = file is not None and file.drive == self.path.drive
        relative, text = os.path.relpath(str(file), self.path) if is_near else None, to_yaml(config)
        self.update_record(env_file_from_here=relative and Path(relative).as_posix(), config=text)
        write_atomically(self.config_file, text.encode())

    def update_record(self, **changes: Any) -> None:
        self.check_links()
        self.record |= changes | {"format_version": FORMAT_VERSION}
        write_record(self.path, self.record)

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

    def _find(self, file: Path, is_edited: bool) -> Path:
        """A file in the same place relative to the run comes first, since then the whole project
        has been copied or moved. A run that has gone alone has no such file, and keeps its own."""
        places = [file, Path(file.name)]
        relative = str(self.record.get("env_file_from_here")).replace("\\", "/")
        if Path(relative).name == PureWindowsPath(file).name and not is_edited:
            places.insert(0, self.path / relative)
        found = next((place for place in places if place.is_file()), file)
        return file if found.resolve() == file.resolve() else found.resolve()


def environment_name(config: Mapping[str, Any]) -> str:
    """Short, for a title. Empty where the run began from a callable."""
    env = str(config.get("env") or "")
    if env == "canter:UnityEnv":
        return Path(str(config.get("env_option", {}).get("path") or "the Unity Editor")).stem
    return Path(env).name if ".py:" in env else env


def _environment_file(config: Mapping[str, Any]) -> tuple[Path | None, str]:
    location, _, name = str(config.get("env")).rpartition(":")
    return Path(location) if location.endswith(".py") else None, name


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
