"""Reads a behaviour's part of a trainer configuration."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from canter.errors import CanterError
from canter.unity.read_section import as_mapping, check_keys, deep_merge, read_section
from canter.unity.schema import (
    HYPERPARAMETERS,
    Hyperparameters,
    NetworkSettings,
    PPOHyperparameters,
    RewardSettings,
    TrainerSettings,
)

_LEFT_OUT_SECTIONS = ("self_play", "behavioral_cloning")
_LEFT_OUT_SIGNALS = ("curiosity", "rnd", "gail")
_SECTIONS = ("hyperparameters", "network_settings", "reward_signals")
_SCHEDULES = ("beta_schedule", "epsilon_schedule")


@dataclass(frozen=True)
class BehaviorConfig:
    settings: TrainerSettings
    hyperparameters: Hyperparameters
    network: NetworkSettings
    reward: RewardSettings

    @property
    def checkpoint_interval(self) -> int:
        own = self.settings
        if own.even_checkpoints:
            return max(1, own.max_steps // own.keep_checkpoints)
        return own.checkpoint_interval

    def to_data(self) -> dict[str, Any]:
        return asdict(self.settings) | {
            "hyperparameters": asdict(self.hyperparameters),
            "network_settings": asdict(self.network),
            "reward_signals": {"extrinsic": asdict(self.reward)},
        }


def unsupported_keys(given: Mapping[str, Any], path: str) -> Iterator[str]:
    if str(given.get("trainer_type")).lower() == "poca":
        yield f"{path}.trainer_type: poca"
    yield from (place for place, own in _left_out(given, path).items() if not _is_off(own))
    if (
        as_mapping(given.get("network_settings"), f"{path}.network_settings").get("memory")
        is not None
    ):
        yield f"{path}.network_settings.memory"


def _left_out(given: Mapping[str, Any], path: str) -> dict[str, Any]:
    """The sections that ask for what Canter lacks, by their paths."""
    signals = as_mapping(given.get("reward_signals"), f"{path}.reward_signals")
    return {
        f"{path}.{key}": given[key] for key in _LEFT_OUT_SECTIONS if given.get(key) is not None
    } | {
        f"{path}.reward_signals.{key}": signals[key] for key in _LEFT_OUT_SIGNALS if key in signals
    }


def _is_off(section: Any) -> bool:
    return isinstance(section, Mapping) and section.get("strength") == 0


def read_behavior(
    given: Mapping[str, Any], path: str, deterministic: bool, notes: list[str]
) -> BehaviorConfig:
    """`given` has passed `unsupported_keys`."""
    others = (*_SECTIONS, *_LEFT_OUT_SECTIONS, "framework")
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
    signals = as_mapping(given.get("reward_signals"), f"{path}.reward_signals")
    check_keys(signals, ["extrinsic", *_LEFT_OUT_SIGNALS], f"{path}.reward_signals")
    # The extrinsic signal has no network, but mlagents-learn writes the section for it anyway.
    place_of_reward = f"{path}.reward_signals.extrinsic"
    reward = read_section(
        RewardSettings, signals.get("extrinsic"), place_of_reward, notes, ["network_settings"]
    )

    notes += [
        f"{section} has a strength of 0, so it is left out. Agents learn from the game's rewards."
        for section in _left_out(given, path)
    ]
    if reward.strength == 0:
        notes.append(f"{place_of_reward}.strength is 0, so agents learn nothing from rewards.")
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
    return BehaviorConfig(settings, _with_schedules(hyperparameters), network, reward)


def inherited(
    defaults: Mapping[str, Any], default: BehaviorConfig, own: Mapping[str, Any]
) -> dict[str, Any]:
    """A behaviour's keys over those of default_settings, which gave `default`.

    mlagents-learn settles the defaults' schedules first, so they do not follow a behaviour's own
    learning_rate_schedule.
    """
    merged, settled = deep_merge(defaults, own), default.hyperparameters
    if (
        isinstance(settled, PPOHyperparameters)
        and str(merged.get("trainer_type", "ppo")).lower() == "ppo"
    ):
        given = merged.get("hyperparameters") or {}
        if isinstance(given, Mapping):
            merged["hyperparameters"] = {
                name: getattr(settled, name) for name in _SCHEDULES
            } | dict(given)
    return merged


def _with_schedules(hyperparameters: Any) -> Hyperparameters:
    unset = [name for name in _SCHEDULES if getattr(hyperparameters, name, "absent") is None]
    return replace(hyperparameters, **dict.fromkeys(unset, hyperparameters.learning_rate_schedule))
