"""Reads a behaviour's part of a trainer configuration."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from canter.config.unity import (
    HYPERPARAMETERS,
    Hyperparameters,
    NetworkSettings,
    RewardSettings,
    TrainerSettings,
)
from canter.errors import CanterError
from canter.unity.sections import as_mapping, check_keys, read_section

_LEFT_OUT_SECTIONS = ("self_play", "behavioral_cloning")
_LEFT_OUT_SIGNALS = ("curiosity", "rnd", "gail")
_SECTIONS = ("hyperparameters", "network_settings", "reward_signals")


@dataclass(frozen=True)
class Trainer:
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
    yield from (f"{path}.{key}" for key in _LEFT_OUT_SECTIONS if given.get(key) is not None)
    if (
        as_mapping(given.get("network_settings"), f"{path}.network_settings").get("memory")
        is not None
    ):
        yield f"{path}.network_settings.memory"
    signals = as_mapping(given.get("reward_signals"), f"{path}.reward_signals")
    yield from (f"{path}.reward_signals.{key}" for key in _LEFT_OUT_SIGNALS if key in signals)


def read_trainer(given: Mapping[str, Any], path: str, deterministic: bool) -> Trainer:
    """`given` has passed `unsupported_keys`."""
    others = (*_SECTIONS, *_LEFT_OUT_SECTIONS, "framework")
    settings = read_section(TrainerSettings, given, path, others)
    kind, place = HYPERPARAMETERS[settings.trainer_type], f"{path}.hyperparameters"
    hyperparameters = read_section(kind, given.get("hyperparameters"), place)
    network = read_section(
        NetworkSettings, given.get("network_settings"), f"{path}.network_settings", ["memory"]
    )
    signals = as_mapping(given.get("reward_signals"), f"{path}.reward_signals")
    check_keys(signals, ["extrinsic"], f"{path}.reward_signals")
    # The extrinsic signal has no network, but mlagents-learn writes the section for it anyway.
    place_of_reward = f"{path}.reward_signals.extrinsic"
    reward = read_section(
        RewardSettings, signals.get("extrinsic"), place_of_reward, ["network_settings"]
    )

    batch_size = getattr(hyperparameters, "batch_size", 0)
    if batch_size > hyperparameters.buffer_size:
        raise CanterError(
            f"{place}.batch_size is {batch_size:,}, which is more than its buffer_size of "
            f"{hyperparameters.buffer_size:,}. Lower the one, or raise the other."
        )
    if settings.even_checkpoints and settings.keep_checkpoints < 1:
        raise CanterError(f"{path}.even_checkpoints needs keep_checkpoints of 1 or more.")
    network = replace(network, deterministic=network.deterministic or deterministic)
    return Trainer(settings, _with_schedules(hyperparameters), network, reward)


def _with_schedules(hyperparameters: Any) -> Hyperparameters:
    unset = [
        name
        for name in ("beta_schedule", "epsilon_schedule")
        if getattr(hyperparameters, name, "absent") is None
    ]
    return replace(hyperparameters, **dict.fromkeys(unset, hyperparameters.learning_rate_schedule))
