"""Reads a behaviour's part of a trainer configuration."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from canter.errors import CanterError
from canter.unity.read_section import as_mapping, deep_merge, read_section
from canter.unity.read_signals import Teaching, read_teaching
from canter.unity.schema import (
    HYPERPARAMETERS,
    Hyperparameters,
    MemorySettings,
    NetworkSettings,
    PPOHyperparameters,
    SelfPlaySettings,
    TrainerSettings,
)

_SECTIONS = (
    "hyperparameters",
    "network_settings",
    "reward_signals",
    "behavioral_cloning",
    "self_play",
)
_SCHEDULES = ("beta_schedule", "epsilon_schedule")


@dataclass(frozen=True)
class BehaviorConfig:
    settings: TrainerSettings
    hyperparameters: Hyperparameters
    network: NetworkSettings
    teaching: Teaching
    memory: MemorySettings | None = None
    self_play: SelfPlaySettings | None = None

    @property
    def checkpoint_interval(self) -> int:
        settings = self.settings
        if settings.even_checkpoints:
            return max(1, settings.max_steps // settings.keep_checkpoints)
        return settings.checkpoint_interval

    def to_data(self) -> dict[str, Any]:
        memory = {"memory": asdict(self.memory)} if self.memory else {}
        return asdict(self.settings) | {
            "hyperparameters": asdict(self.hyperparameters),
            "network_settings": asdict(self.network) | memory,
            **self.teaching.to_data(),
            **({"self_play": asdict(self.self_play)} if self.self_play else {}),
        }


def read_behavior(
    given: Mapping[str, Any], path: str, deterministic: bool, notes: list[str]
) -> BehaviorConfig:
    """Warnings for the user are appended to `notes`."""
    others = (*_SECTIONS, "framework")
    settings = read_section(TrainerSettings, given, path, notes, others)
    kind, place = HYPERPARAMETERS[settings.trainer_type], f"{path}.hyperparameters"
    hyperparameters = read_section(kind, given.get("hyperparameters"), place, notes)
    network = read_section(
        NetworkSettings,
        given.get("network_settings"),
        f"{path}.network_settings",
        notes,
        ["memory"],
    )
    teaching = read_teaching(given, path, notes)
    if hyperparameters.learning_rate == 0:
        notes.append(f"{place}.learning_rate is 0, so agents learn nothing.")
    batch_size = getattr(hyperparameters, "batch_size", 0)
    if batch_size > hyperparameters.buffer_size:
        notes.append(
            f"{place}.buffer_size is {hyperparameters.buffer_size:,}, which cannot hold a batch, "
            f"so it is raised to the batch_size of {batch_size:,}. mlagents-learn would learn only "
            "when its buffer happened to overflow that far."
        )
        hyperparameters = replace(hyperparameters, buffer_size=batch_size)
    if settings.even_checkpoints and settings.keep_checkpoints < 1:
        raise CanterError(f"{path}.even_checkpoints needs keep_checkpoints of 1 or more.")
    network = replace(network, deterministic=network.deterministic or deterministic)
    memory = _read_memory(given, path, batch_size or hyperparameters.buffer_size, notes)
    if settings.trainer_type == "poca" and getattr(hyperparameters, "shared_critic", False):
        raise CanterError(f"{place}.shared_critic cannot be used with poca. Take it out.")
    self_play = None
    if (section := given.get("self_play")) is not None:
        self_play = read_section(SelfPlaySettings, section, f"{path}.self_play", notes)
        self_play = replace(
            self_play, team_change=self_play.team_change or 5 * self_play.save_steps
        )
    return BehaviorConfig(
        settings, _with_schedules(hyperparameters), network, teaching, memory, self_play
    )


def _read_memory(
    given: Mapping[str, Any], path: str, batch_size: int, notes: list[str]
) -> MemorySettings | None:
    place = f"{path}.network_settings"
    if (section := as_mapping(given.get("network_settings"), place).get("memory")) is None:
        return None
    memory = read_section(MemorySettings, section, f"{place}.memory", notes)
    if memory.sequence_length > batch_size:
        raise CanterError(
            f"{place}.memory.sequence_length is {memory.sequence_length:,}, but a batch has only "
            f"{batch_size:,} steps. Lower sequence_length, or make the batch larger."
        )
    return memory


def inherited(
    defaults: Mapping[str, Any], default: BehaviorConfig, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Merge a behaviour's keys over default_settings: `defaults` as written, `default` as read.

    mlagents-learn settles the defaults' schedules first, so they do not follow a behaviour's own
    learning_rate_schedule.
    """
    merged, settled = deep_merge(defaults, overrides), default.hyperparameters
    is_ppo = str(merged.get("trainer_type", "ppo")).lower() in ("ppo", "poca")
    given = merged.get("hyperparameters") or {}
    if is_ppo and isinstance(settled, PPOHyperparameters) and isinstance(given, Mapping):
        schedules = {name: getattr(settled, name) for name in _SCHEDULES}
        merged["hyperparameters"] = schedules | dict(given)
    return merged


def _with_schedules(hyperparameters: Any) -> Hyperparameters:
    unset = [name for name in _SCHEDULES if getattr(hyperparameters, name, "absent") is None]
    return replace(hyperparameters, **dict.fromkeys(unset, hyperparameters.learning_rate_schedule))
