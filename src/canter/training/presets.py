"""The settings that lie between the defaults and the user's own."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from canter.config.algorithms import ALGORITHMS, algorithm_in
from canter.config.config import read_settings, tagged
from canter.config.declaration import Tag, declarations
from canter.envs import atari
from canter.runs.folder import RunFolder


@functools.cache
def all_presets() -> dict[str, dict[str, dict[str, Any]]]:
    """As they are written. A user's file gets checks, which would add to every run's start."""
    return yaml.safe_load(Path(__file__).with_name("presets.yaml").read_bytes())


def find_preset(name: str | None, chosen: Mapping[str, Any]) -> dict[str, Any]:
    if name is None or not chosen.get("preset", True):
        return {}
    return read_settings(all_presets().get(name, {}).get(algorithm_in(chosen), {}))


def _critic_rate(preset: Mapping[str, Any], learning_rate: float) -> float:
    """It falls with the user's rate, but is never raised beyond a rate that somebody chose."""
    tuned: float = preset["critic_learning_rate"]
    in_ratio: float = tuned * learning_rate / preset["learning_rate"]
    return min(in_ratio, max(tuned, learning_rate))


def starting_settings(
    env_id: str | None, chosen: Mapping[str, Any], has_encoder: bool
) -> tuple[dict[str, Any], bool]:
    """Also returns whether a preset is among them."""
    is_game = atari.is_atari(env_id) and chosen.get("env_option", {}).get("obs_type") != "ram"
    preset = find_preset("Atari" if is_game else env_id, chosen)
    settings = (atari.SETTINGS if is_game else {}) | preset
    if "learning_rate" in chosen and {"learning_rate", "critic_learning_rate"} <= preset.keys():
        settings["critic_learning_rate"] = _critic_rate(preset, chosen["learning_rate"])
    if has_encoder:
        settings["normalize_observations"] = False  # An encoder expects observations as they are.
    if chosen.get("init_from") is not None:
        earlier = RunFolder.open(chosen["init_from"]).read_config()
        known = declarations(ALGORITHMS[algorithm_in(chosen)]).keys() & earlier.keys()
        settings |= {name: earlier[name] for name in tagged(Tag.INHERITED) if name in known}
    return settings, bool(preset)
