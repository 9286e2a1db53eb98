"""Tuned settings, picked by environment id."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canter.config.config import read_settings
from canter.config.files import read_file


@functools.cache
def all_presets() -> dict[str, dict[str, dict[str, Any]]]:
    return read_file(Path(__file__).with_name("presets.yaml"))


def find_preset(env_id: str | None, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The preset for the user's algorithm, with its variant for their objective laid over it."""
    if env_id is None or not chosen.get("preset", True):
        return {}
    algo, presets = chosen.get("algo", "ppo"), all_presets().get(env_id, {})
    variant = presets.get(f"{algo}-{chosen.get('objective')}", {})
    return read_settings(presets.get(algo, {}) | variant)
