"""Tuned presets, and the other settings that override the defaults but not the user's."""

import functools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from canter.config.algorithms import ALGORITHMS, algorithm_in
from canter.config.config import read_settings, tagged
from canter.config.declaration import Tag, declarations
from canter.envs.adapters import atari
from canter.errors import CanterError
from canter.logs.saved import holds_logs
from canter.planning.defaults import critic_rate
from canter.runs.folder import RunFolder


@functools.cache
def all_presets() -> dict[str, dict[str, dict[str, Any]]]:
    """Read presets.yaml, without the checks of a user's file, which would slow every start."""
    presets: dict = yaml.safe_load(Path(__file__).with_name("presets.yaml").read_bytes())
    del presets["(base)"]
    return presets


def find_preset(name: str | None, chosen: Mapping[str, Any]) -> dict[str, Any]:
    if name is None or not chosen.get("preset", True):
        return {}
    return read_settings(all_presets().get(name, {}).get(algorithm_in(chosen), {}))


def _after_imitation(earlier: Mapping[str, Any], algo: str) -> dict[str, Any]:
    """A clone has no critic, and the advice of an untrained one would wreck it."""
    settings: dict[str, Any] = {} if algo == "dqn" else {"critic_warmup": 0.1}
    if Path(earlier["demonstrations"]).exists():
        settings |= {"demonstrations": earlier["demonstrations"], "cloning_share": 1.0}
    return settings


def _after_import(earlier: Mapping[str, Any], names: Collection[str], algo: str) -> dict[str, Any]:
    """Its critic has learned in its library's units, but from no steps of this run."""
    known = declarations(ALGORITHMS[algo]).keys() & earlier.keys()
    settings = {name: earlier[name] for name in known & {*names} - {*tagged(Tag.INHERITED)}}
    if algo == "dqn":  # Its policy is its critic, and so cannot wait. It takes small steps instead.
        return settings | {"learning_rate": earlier["learning_rate"] / 10}
    return settings | {"critic_warmup": 0.1}


def _after_logs(folder: RunFolder, earlier: Mapping[str, Any], algo: str) -> dict[str, Any]:
    """A new policy is fitted to the earlier one, so it needs only to see and remember as much."""
    if not holds_logs(folder.path):
        raise CanterError(
            f"To go on from {folder.given_path}, Canter needs its logs, and it has no "
            "logs.safetensors. Copy the whole run folder."
        )
    kept = earlier.keys() & {"frame_stack", "memory", "memory_size", "image_layout"}
    settings = {name: earlier[name] for name in kept} | {"demonstrations": str(folder.path)}
    if (usual := ALGORITHMS[algo]()).learns_from_replay:  # New steps never push the logs out.
        settings["buffer_size"] = vars(usual)["buffer_size"] + folder.record["offline"]["rows"]
    return settings | ({} if algo == "dqn" else {"critic_warmup": 0.1})


def starting_settings(
    env_id: str | None, chosen: Mapping[str, Any], has_encoder: bool
) -> tuple[dict[str, Any], bool]:
    """Return the settings that the user's will override, and whether they include a preset."""
    is_atari = atari.is_atari(env_id) and chosen.get("env_option", {}).get("obs_type") != "ram"
    preset = find_preset("Atari" if is_atari else env_id, chosen)
    settings = (atari.SETTINGS if is_atari else {}) | preset
    if "learning_rate" in chosen and {"learning_rate", "critic_learning_rate"} <= preset.keys():
        settings["critic_learning_rate"] = critic_rate(preset, chosen["learning_rate"])
    if has_encoder:
        settings["normalize_observations"] = False  # An encoder expects observations as they are.
    if chosen.get("init_from") is not None:
        folder = RunFolder.open(chosen["init_from"])
        earlier = folder.read_config()
        if "offline" in folder.record:
            return settings | _after_logs(folder, earlier, algorithm_in(chosen)), bool(preset)
        if folder.record.get("imitation"):
            settings |= _after_imitation(earlier, algorithm_in(chosen))
        if origin := folder.record.get("imported"):
            settings |= _after_import(earlier, origin["settings"], algorithm_in(chosen))
        elif earlier.get("reward_scale") and "normalize_rewards" not in chosen:
            # Its critic carries over, and has learned in these units.
            settings |= {"normalize_rewards": False, "reward_scale": earlier["reward_scale"]}
        # Neither has layers that are the critic's alone.
        if chosen.get("shared_trunk") or algorithm_in(chosen) == "dqn":
            earlier.pop("critic_hidden", None)
        if chosen.keys() & {"critic_hidden", "critic_epochs"}:  # They need a critic of its own.
            earlier.pop("shared_trunk", None)
        known = declarations(ALGORITHMS[algorithm_in(chosen)]).keys() & earlier.keys()
        settings |= {name: earlier[name] for name in tagged(Tag.INHERITED) if name in known}
    return settings, bool(preset)
