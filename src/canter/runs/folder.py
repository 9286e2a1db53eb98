"""The paths of a run folder's files, its settings, and `canter.load`."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, Literal, cast

from canter.config.config import tagged
from canter.config.declaration import Tag
from canter.config.values import read_as
from canter.config.yaml_files import to_yaml
from canter.errors import CanterError, suggest
from canter.policy.by_agent import PolicyByAgent
from canter.policy.policy import Policy
from canter.runs import trust
from canter.runs.code_files import place_of, version_of
from canter.runs.kept import kept_file, kept_steps
from canter.runs.policies import read_policy
from canter.runs.record import FORMAT, FORMAT_VERSION, read_record, write_record
from canter.runs.settings import read_saved, refuse_command_settings
from canter.system.console import Warn
from canter.system.files import case_safe_name, file_name, write_atomically
from canter.system.links import check_inside

Which = Literal["best", "last"]
_FILE_SETTINGS = ("env", *tagged(Tag.CODE))  # Each may name a function in a file.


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
        """The caller holds the folder's lock. `record` must include `policies`."""
        folder = cls(path, {"format": FORMAT, "format_version": FORMAT_VERSION, **record})
        folder.record["id"] = os.urandom(16).hex()
        folder.write_config(config)
        return folder

    @classmethod
    def open(cls, location: str | os.PathLike[str], name: str | None = None) -> "RunFolder":
        """Open one run. In `canter unity` results with several behaviours, `name` chooses which."""
        folders = cls.open_all(location)
        named = [folder for folder in folders if name in folder.policy_names] or folders
        if len(named) != 1:
            names = ", ".join(policy for folder in folders for policy in folder.policy_names)
            raise CanterError(
                f"{location} has the behaviours {names}. Give the folder of one, or choose one "
                "with name= in Python, or --name for export."
            )
        return named[0]

    @classmethod
    def open_all(cls, location: str | os.PathLike[str]) -> list["RunFolder"]:
        """Return the run in `location`, or for `canter unity` results, each behaviour's run."""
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

    @property
    def identity(self) -> trust.Identity:
        return trust.Identity(str(self.record.get("id") or self.path), self.path, self.given_path)

    def policy_file(self, name: str, which: Which) -> Path:
        parent = self.path / "policies"
        return parent / case_safe_name(parent, file_name(name)) / f"{which}.safetensors"

    def policy_folder(self, name: str) -> Path:
        return self.policy_file(name, "best").parent

    def check_links(self) -> None:
        """Refuse to write through linked folders. A linked file is safe: writing replaces it."""
        names = self.record.get("policies", ())
        check_inside(self.path, [self.checkpoint_folder, self.path / "policies"])
        check_inside(self.path, map(self.policy_folder, names))

    def check_record(self, *keys: str) -> None:
        """Raise if run.json lacks any of `keys`, so that a resume does not read them as None."""
        if missing := [key for key in keys if key not in self.record]:
            raise CanterError(
                f"{self.given_path / 'run.json'} lacks {', '.join(missing)}. Restore it from a "
                "copy, or start a new run from this one's policy with --init-from."
            )

    def read_config(self, warn: Warn | None = None, follow_env: bool = True) -> dict[str, Any]:
        """Return the run's settings, following an environment file that has moved with the run.

        `warn` is told of such a move, and of any edits to config.yaml.
        """
        copy, by_agent = self.record.get("config"), "agent" in self.record
        config, former = read_saved(self.config_file, copy, by_agent, warn or warnings.warn)
        refuse_command_settings(config, self.config_file)
        if former and warn:
            edits = ", ".join(f"{name} is {config[name]} (was {former[name]})" for name in former)
            warn(f"{self.config_file} has changed since the run last wrote it: {edits}.")
        for key in _FILE_SETTINGS if follow_env else _FILE_SETTINGS[1:]:
            file, name = _file_in(config.get(key))
            if file and (found := self._find(key, file, key in former)) != file:
                config[key] = f"{found}:{name}"
                if warn:
                    flag = f"--{key.replace('_', '-')}"
                    warn(
                        f"Using {found}, where config.yaml has {file}. {flag} chooses another file."
                    )
        return config

    def edited_settings(self) -> list[str]:
        """The settings that config.yaml has other values for than the run last wrote."""
        saved = self.record.get("config"), "agent" in self.record
        return list(read_saved(self.config_file, *saved, lambda _: None)[1])

    @property
    def versions(self) -> dict[str, str]:
        """Digests of the user's code that the run has had, by setting."""
        saved = self.record.get("versions")
        return {key: str(own) for key, own in saved.items()} if isinstance(saved, dict) else {}

    def changed_code(self, config: Mapping[str, Any]) -> dict[str, str]:
        """The digests of the code in `config` that differ from those that the run last had."""
        places = {key: place_of(str(config.get(key))) for key in _FILE_SETTINGS}
        now = {key: version_of(place) for key, place in places.items() if place}
        had = {key: own.rpartition("+")[2] for key, own in self.versions.items()}
        return {key: own for key, own in now.items() if own and own != had.get(key)}

    def write_config(self, config: Mapping[str, Any]) -> None:
        places, text = {}, to_yaml(config)
        for key in _FILE_SETTINGS:
            file, _ = _file_in(config.get(key))
            is_near = file is not None and file.drive == self.path.drive
            relative = Path(os.path.relpath(str(file), self.path)).as_posix() if is_near else None
            places[f"{key}_file_from_here"] = relative
        versions = self.versions  # A run that went on after an edit has each, joined by "+".
        for key, version in self.changed_code(config).items():
            versions[key] = "+".join(filter(None, [versions.get(key), version]))
        self.update_record(**places, config=text, versions=versions)
        write_atomically(self.config_file, text.encode())
        trust.remember(self.identity, config)  # Whoever writes the config is running its code.

    def update_record(self, **changes: Any) -> None:
        self.check_links()
        self.record |= changes | {"format_version": FORMAT_VERSION}
        write_record(self.path, self.record)

    def choose_policy(self, name: str | None) -> str:
        """Return the name of the policy that is called `name`, or that plays the agent `name`."""
        policies = self.record["policies"]
        if name in policies or (name is None and len(policies) == 1):
            return self.policy_names[0] if name is None else name
        for policy, members in policies.items():
            if name in members:
                return policy
        if len(policies) == 1:
            raise CanterError(
                f"{self.given_path} has only one policy, and it is not called {name!r}. Leave out "
                "the name."
            )
        problem = "Choose one" if name is None else f"There is no {name!r}; choose one"
        raise CanterError(
            f"{self.given_path} has the policies {', '.join(policies)}. {problem} with name= in "
            f"Python, or --name for export.{suggest(str(name or ''), policies)}"
        )

    def _find(self, key: str, file: Path, is_edited: bool) -> Path:
        """Locate the file of a setting. Its old path relative to the run is tried first, in case
        the whole project was copied or moved, and then `file` and the working directory."""
        places = [file, Path(file.name)]
        relative = str(self.record.get(f"{key}_file_from_here")).replace("\\", "/")
        if Path(relative).name == PureWindowsPath(file).name and not is_edited:
            places.insert(0, self.path / relative)
        found = next((place for place in places if place.is_file()), file)
        return file if found.resolve() == file.resolve() else found.resolve()


def environment_name(config: Mapping[str, Any]) -> str:
    """Return a short name for a title, or "" if the run began from a callable."""
    env = str(config.get("env") or "")
    if env == "canter:UnityEnv":
        return Path(str(config.get("env_option", {}).get("path") or "the Unity Editor")).stem
    return Path(env).name if ".py:" in env else env


def _file_in(reference: str | None) -> tuple[Path | None, str]:
    location, _, name = str(reference).rpartition(":")
    return Path(location) if location.endswith(".py") else None, name


def load(
    run_dir: str | os.PathLike[str],
    which: Which | int = "best",
    *,
    name: str | None = None,
    encoder: Any = None,
) -> Policy:
    """Read a policy from a run folder. This imports no JAX and runs no code from the folder.

    Args:
        run_dir: The folder that training wrote.
        which: "best" for the policy with the best evaluation, "last", or the step of a policy
            that `keep_policies` has kept.
        name: Which policy, in a run that has several. An agent's name gives that agent's policy.
        encoder: Your own encoder, if the run was trained with one. This does import JAX.
    """
    is_step = not isinstance(which, str) or which.strip()[:1].isdigit()
    which = read_as("which", int if is_step else Which, which)
    folder = RunFolder.open(run_dir, name)
    if name is None and folder.record.get("by_agent"):
        policies = {
            own: load(run_dir, which, name=own, encoder=encoder) for own in folder.policy_names
        }
        return cast(Policy, PolicyByAgent(policies, folder.record["policies"]))
    name, config = folder.choose_policy(name), folder.record.get("config")
    if isinstance(which, int):
        return read_policy(_kept_policy(folder, name, which), encoder, config)
    if not folder.policy_file(name, which).exists():
        if "imported" in folder.record:
            raise CanterError(
                f"{folder.given_path} has no {which} policy. Import it again, with --force."
            )
        raise CanterError(
            f"{folder.given_path} has no {which} policy yet. One is saved at each evaluation and "
            "checkpoint: wait for the first, or resume the run if it has stopped."
        )
    return read_policy(folder.policy_file(name, which), encoder, config)


def _kept_policy(folder: RunFolder, name: str, steps: int) -> Path:
    kept = kept_steps(folder.policy_folder(name))
    if steps not in kept:
        nearest = sorted(sorted(kept, key=lambda other: abs(other - steps))[:10])
        way_out = f"Choose one of {', '.join(map(str, nearest))}, or best or last."
        if not kept:
            way_out = "Choose best or last, or train with --keep-policies."
        raise CanterError(f"{folder.given_path} has kept no policy from step {steps}. {way_out}")
    return kept_file(folder.policy_folder(name), steps)
