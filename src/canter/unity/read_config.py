"""An ML-Agents trainer configuration, with the command's flags laid over it."""

import random
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from canter.config.config import read_settings, unity_settings
from canter.config.declaration import declarations
from canter.config.values import read_as
from canter.config.yaml_files import read_file
from canter.envs.unity.settings import BUILD_PORT, EDITOR_PORT, EngineSettings, EnvSettings
from canter.errors import CanterError, suggest
from canter.unity.devices import Device
from canter.unity.read_behavior import BehaviorConfig, inherited, read_behavior
from canter.unity.read_parameters import Lesson, read_parameters
from canter.unity.read_section import as_mapping, check_keys, read_section
from canter.unity.schema import CheckpointSettings

_KEYS = (
    "behaviors",
    "default_settings",
    "environment_parameters",
    "env_settings",
    "engine_settings",
    "checkpoint_settings",
    "torch_settings",
    "debug",
)


@dataclass(frozen=True)
class UnityConfig:
    behaviors: Mapping[str, BehaviorConfig]
    default: BehaviorConfig | None  # For a behaviour that is not listed.
    parameters: Mapping[str, list[Lesson]]
    env: EnvSettings
    engine: EngineSettings
    checkpoints: CheckpointSettings
    device: Device
    notes: tuple[str, ...]  # Warnings about settings that have no effect, or a surprising one.
    arithmetic: Mapping[str, Any] = field(default_factory=dict)  # Those flags, where given.

    @property
    def run_path(self) -> Path:
        return Path(self.checkpoints.results_dir, self.checkpoints.run_id).expanduser()

    @property
    def earlier_path(self) -> Path | None:
        settings = self.checkpoints
        if settings.initialize_from is None:
            return None
        return Path(settings.results_dir, settings.initialize_from).expanduser()

    @property
    def all_behaviors(self) -> list[BehaviorConfig]:
        return [*self.behaviors.values(), *([self.default] if self.default else [])]

    @property
    def measured_behaviors(self) -> set[str]:
        """The behaviours whose reward or progress ends a lesson."""
        lessons = (lesson for curriculum in self.parameters.values() for lesson in curriculum)
        return {lesson.criteria.behavior for lesson in lessons if lesson.criteria}

    def behavior(self, name: str) -> BehaviorConfig:
        if behavior := self.behaviors.get(name, self.default):
            return behavior
        raise CanterError(
            f"The game has the behaviour {name!r}, and the config has only "
            f"{', '.join(map(repr, self.behaviors))}.{suggest(name, self.behaviors)} Add it under "
            "behaviors, add default_settings, or change the agent's Behavior Name."
        )

    def to_data(self) -> dict[str, Any]:
        """Return a config that works from any folder, without resume, force and inference."""
        path = self.env.env_path and str(Path(self.env.env_path).expanduser().absolute())
        results = str(Path(self.checkpoints.results_dir).expanduser().absolute())
        return {
            "default_settings": self.default and self.default.to_data(),
            "behaviors": {name: behavior.to_data() for name, behavior in self.behaviors.items()},
            "environment_parameters": {
                name: {"curriculum": [lesson.to_data() for lesson in lessons]}
                for name, lessons in self.parameters.items()
            },
            "env_settings": asdict(self.env) | {"env_path": path},
            "engine_settings": asdict(self.engine),
            "checkpoint_settings": {
                "run_id": self.checkpoints.run_id,
                "results_dir": results,
                "initialize_from": self.checkpoints.initialize_from,
            },
            "torch_settings": {"device": self.device.torch_name},
        }


def read_unity_config(
    file: str | None, flags: Mapping[str, Any], deterministic: bool = False
) -> UnityConfig:
    given = {"default_settings": {}} if file is None else as_mapping(read_file(file), file)
    if not given:
        raise CanterError(f"{file} is empty. For default PPO, give no config at all.")
    own = unity_settings()
    arithmetic = read_settings({name: flags[name] for name in own if name in flags})
    flags = _checked({name: value for name, value in flags.items() if name not in own})
    try:
        configuration = _read(given, flags, deterministic)
    except CanterError as error:
        raise CanterError(f"{file}: {error}" if file else str(error)) from None
    return replace(_reconciled(configuration), arithmetic=arithmetic)


def _checked(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the flags first, so that a mistake in one is not blamed on the file."""
    known = declarations(EnvSettings) | declarations(EngineSettings)
    known |= declarations(CheckpointSettings)
    return {
        name: read_as("--" + name.replace("_", "-"), flag.annotation, value, flag.within)
        if (flag := known.get(name))
        else value
        for name, value in flags.items()
    }


def _read(given: dict[str, Any], flags: dict[str, Any], deterministic: bool) -> UnityConfig:
    check_keys(given, _KEYS, "")
    notes: list[str] = []
    default, behaviors = _read_behaviors(given, deterministic, notes)

    def section(kind: type, key: str, others: tuple[str, ...] = ()) -> Any:
        overrides = {name: value for name, value in flags.items() if name in declarations(kind)}
        return read_section(kind, as_mapping(given.get(key), key) | overrides, key, notes, others)

    env = section(EnvSettings, "env_settings")
    env = replace(env, seed=random.randrange(10_000)) if env.seed == -1 else env
    checkpoints = section(CheckpointSettings, "checkpoint_settings", ("load_model", "train_model"))
    if as_mapping(given.get("checkpoint_settings"), "").get("load_model"):  # The old name.
        checkpoints = replace(checkpoints, resume=True)
    checkpoints = _prioritized(checkpoints, flags, notes)
    torch = as_mapping(given.get("torch_settings"), "torch_settings")
    check_keys(torch, ["device"], "torch_settings")
    if given.get("debug"):
        notes.append("debug has no effect in a config. --debug shows the traceback of an error.")

    parameters = read_parameters(given.get("environment_parameters"), env.seed, notes)
    for name, lessons in parameters.items():
        for criteria in filter(None, (lesson.criteria for lesson in lessons)):
            if criteria.behavior not in behaviors and default is None:
                notes.append(
                    f"The curriculum of {name} measures {criteria.behavior}, which is not under "
                    f"behaviors, so that lesson never ends.{suggest(criteria.behavior, behaviors)}"
                )
    engine = section(EngineSettings, "engine_settings")
    device = Device.read(flags.get("device") or torch.get("device"))
    return UnityConfig(
        behaviors,
        default,
        parameters,
        env,
        engine,
        checkpoints,
        device,
        tuple(dict.fromkeys(notes)),
    )


def _read_behaviors(
    given: dict[str, Any], deterministic: bool, notes: list[str]
) -> tuple[BehaviorConfig | None, dict[str, BehaviorConfig]]:
    listed = as_mapping(given.get("behaviors"), "behaviors")
    sections = {f"behaviors.{name}": section for name, section in listed.items()}
    if given.get("default_settings") is not None or not listed:
        sections["default_settings"] = given.get("default_settings")
    sections = {path: as_mapping(section, path) for path, section in sections.items()}
    notes += [
        f"{path}.framework has no effect." for path in sections if "framework" in sections[path]
    ]
    default, behaviors = None, {}
    if (defaults := sections.get("default_settings")) is not None:
        default = read_behavior(defaults, "default_settings", deterministic, notes)
    for name in listed:
        section = sections[path := f"behaviors.{name}"]
        section = inherited(defaults or {}, default, section) if default else section
        behaviors[name] = read_behavior(section, path, deterministic, notes)
    return default, behaviors


def _prioritized(
    settings: CheckpointSettings, flags: Mapping[str, Any], notes: list[str]
) -> CheckpointSettings:
    """Resolve conflicts of resume with initialize_from and force. A flag beats the file, except
    that --force never deletes a run which the file asks to use."""
    if settings.resume and flags.get("initialize_from"):
        if flags.get("resume"):
            notes.append("With --resume, --initialize-from is only for behaviours that are new.")
        else:
            notes.append("checkpoint_settings.resume has no effect with --initialize-from.")
            settings = replace(settings, resume=False)
    if settings.force and (settings.resume or settings.inference):
        use = "resume" if settings.resume else "inference"
        asker = f"--{use}" if flags.get(use) else f"checkpoint_settings.{use} in the config"
        if flags.get("force"):
            raise CanterError(
                f"--force would delete the run that {asker} asks to use. Leave out one of them."
            )
        notes.append(f"checkpoint_settings.force has no effect with {asker}.")
        settings = replace(settings, force=False)
    return settings


def _reconciled(configuration: UnityConfig) -> UnityConfig:
    env, engine, run = configuration.env, configuration.engine, configuration.checkpoints
    for flag, name in (("--run-id", run.run_id), ("--initialize-from", run.initialize_from)):
        if name and (Path(name).anchor or ".." in Path(name).parts or not Path(name).parts):
            raise CanterError(f"{flag} names a folder inside --results-dir, and {name} does not.")
    if env.env_path is None and env.num_envs > 1:
        raise CanterError("The Editor runs one game. For --num-envs, give a build with --env.")
    if env.env_path is None:
        unused = {
            "--env-args": env.env_args,
            "--no-graphics": engine.no_graphics or engine.no_graphics_monitor,
            "--base-port": env.base_port not in (None, BUILD_PORT),
        }
        reason = "in the Editor, which has its own --editor-port and settings"
    else:
        unused, reason = {"--editor-port": env.editor_port != EDITOR_PORT}, "with --env"
    notes = [f"{flag} has no effect {reason}." for flag, is_given in unused.items() if is_given]
    return replace(configuration, notes=(*configuration.notes, *notes))
