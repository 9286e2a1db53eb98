"""The settings that lie between the defaults and the user's own."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canter.config.config import read_settings
from canter.config.declaration import declarations
from canter.config.files import read_file
from canter.config.settings import ALGORITHM_SETTINGS, POLICY_SETTINGS
from canter.envs import atari
from canter.runs.folder import RunFolder


@functools.cache
def all_presets() -> dict[str, dict[str, dict[str, Any]]]:
    return read_file(Path(__file__).with_name("presets.yaml"))


def find_preset(name: str | None, chosen: Mapping[str, Any]) -> dict[str, Any]:
    if name is None or not chosen.get("preset", True):
        return {}
    return read_settings(all_presets().get(name, {}).get(chosen.get("algo", "ppo"), {}))


def starting_settings(
    env_id: str | None, chosen: Mapping[str, Any], has_encoder: bool
) -> tuple[dict[str, Any], bool]:
    """Also returns whether a preset is among them."""
    is_game = atari.is_atari(env_id) and chosen.get("env_option", {}).get("obs_type") != "ram"
    preset = find_preset("Atari" if is_game else env_id, chosen)
    settings = (atari.SETTINGS if is_game else {}) | preset
    if "learning_rate" in chosen and {"learning_rate", "critic_learning_rate"} <= preset.keys():
        # Otherwise a user who lowers the rate would leave the critic's as high as it was.
        settings["critic_learning_rate"] *= chosen["learning_rate"] / preset["learning_rate"]
    if has_encoder:
        settings["normalize_observations"] = False  # An encoder expects observations as they are.
    if chosen.get("init_from") is not None:
        earlier = RunFolder.open(chosen["init_from"]).read_config()
        known = declarations(ALGORITHM_SETTINGS[chosen.get("algo", "ppo")])
        shaping = (*POLICY_SETTINGS, "state_dependent_std", "shared_trunk")
        settings |= {name: earlier[name] for name in shaping if name in earlier and name in known}
    return settings, bool(preset)
