"""Reads what a behaviour learns from: its reward_signals and its behavioral_cloning."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from canter.errors import CanterError
from canter.unity.read_section import as_mapping, check_keys, read_section
from canter.unity.schema import (
    SIGNALS,
    CloningSettings,
    GAILSettings,
    NetworkSettings,
    RewardSettings,
)


class SignalConfig(NamedTuple):
    settings: Any  # Of the class that SIGNALS names.
    network: NetworkSettings


@dataclass(frozen=True)
class Teaching:
    reward: RewardSettings  # The game's own. Its strength is 0 if the config leaves it out.
    signals: Mapping[str, SignalConfig] = field(default_factory=dict)
    cloning: CloningSettings | None = None

    @property
    def demo_paths(self) -> list[str]:
        users = [self.cloning, *(signal.settings for signal in self.signals.values())]
        return list(dict.fromkeys(filter(None, (getattr(own, "demo_path", None) for own in users))))

    def to_data(self) -> dict[str, Any]:
        signals = {
            name: asdict(settings) | {"network_settings": asdict(network)}
            for name, (settings, network) in self.signals.items()
        }
        cloning = {"behavioral_cloning": asdict(self.cloning)} if self.cloning else {}
        return {"reward_signals": {"extrinsic": asdict(self.reward), **signals}, **cloning}


def read_teaching(given: Mapping[str, Any], path: str, notes: list[str]) -> Teaching:
    place = f"{path}.reward_signals"
    sections = as_mapping(given.get("reward_signals"), place)
    check_keys(sections, ["extrinsic", *SIGNALS], place)
    signals = {
        name: _read_signal(SIGNALS[name], section, f"{place}.{name}", notes)
        for name, section in sections.items()
        if name in SIGNALS and _is_on(section, f"{place}.{name}", notes)
    }
    # The extrinsic signal has no network, but mlagents-learn writes the section for it anyway.
    extrinsic = sections.get("extrinsic")
    reward = read_section(
        RewardSettings, extrinsic, f"{place}.extrinsic", notes, ["network_settings"]
    )
    if signals and "extrinsic" not in sections:
        reward = RewardSettings(next(iter(signals.values())).settings.gamma, 0.0)
    cloning, section = None, given.get("behavioral_cloning")
    if section is not None and _is_on(section, f"{path}.behavioral_cloning", notes):
        cloning = read_section(CloningSettings, section, f"{path}.behavioral_cloning", notes)
        cloning = _with_demos(cloning, f"{path}.behavioral_cloning")
    if reward.strength == 0 and not signals and not cloning:
        notes.append(f"{place}.extrinsic.strength is 0, so agents learn nothing from rewards.")
    return Teaching(reward, signals, cloning)


def _is_on(section: Any, place: str, notes: list[str]) -> bool:
    if is_off := as_mapping(section, place).get("strength") == 0:
        notes.append(f"{place} has a strength of 0, so it is left out.")
    return not is_off


def _read_signal(kind: type, section: Any, place: str, notes: list[str]) -> SignalConfig:
    settings: Any = read_section(kind, section, place, notes, ["network_settings"])
    given = as_mapping(section, place).get("network_settings")
    own_place = f"{place}.network_settings"
    network = read_section(NetworkSettings, given, own_place, notes, ["memory"])
    if as_mapping(given, own_place).get("memory") is not None:
        notes.append(f"{own_place}.memory has no effect, as in mlagents-learn.")
    if settings.encoding_size and given is None:
        network = replace(network, hidden_units=settings.encoding_size)
    elif settings.encoding_size:
        notes.append(f"{place}.encoding_size has no effect beside network_settings.")
    if isinstance(settings, GAILSettings):
        if settings.use_vail:
            raise CanterError(
                f"Canter cannot train {place}.use_vail. Set it to false: a gradient penalty keeps "
                "the discriminator in check."
            )
        settings = _with_demos(settings, place)
    return SignalConfig(replace(settings, encoding_size=None), network)


def _with_demos(settings: Any, place: str) -> Any:
    """The path becomes absolute, so that the saved config works from any folder."""
    if not settings.demo_path:
        raise CanterError(f"{place} needs a demo_path. Give a .demo file, or a folder of them.")
    return replace(settings, demo_path=str(Path(settings.demo_path).expanduser().absolute()))
