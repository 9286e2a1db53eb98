"""Upgrades what an earlier Canter saved, in memory, as it is read. Private.

Each module takes its format to the next one.
"""

from collections.abc import Mapping
from typing import Any

from canter.config.config import saved_names
from canter.config.yaml_files import read_yaml
from canter.runs.migrations import format_1, format_2
from canter.runs.tensor_files import Snapshot

ADDED_SETTINGS = format_1.ADDED_SETTINGS | format_2.ADDED_SETTINGS
_REMOVED_SETTINGS = format_1.REMOVED_SETTINGS + format_2.REMOVED_SETTINGS


def drop_removed_settings(document: dict[Any, Any]) -> dict[str, Any]:
    """Returns those that it has dropped."""
    return {name: document.pop(name) for name in _REMOVED_SETTINGS if name in document}


def upgraded_settings(settings: Mapping[str, Any], by_agent: bool) -> dict[str, Any]:
    """Add the settings that are newer than the run, with the values that it had in effect."""
    in_effect = saved_names({**ADDED_SETTINGS, **settings}, by_agent)
    lacking = [name for name in in_effect if name in ADDED_SETTINGS and name not in settings]
    upgraded = {**settings, **{name: ADDED_SETTINGS[name] for name in lacking}}
    return format_2.agent_settings(upgraded) if by_agent else upgraded


def upgraded_policy(saved: Snapshot, config: str | None) -> Snapshot:
    """`config` is the text of its run's config.yaml. Before format 3, a policy had no version."""
    return saved if "format_version" in saved else format_2.policy(saved, _settings_in(config))


def upgraded_checkpoint(saved: Snapshot, record: Mapping[str, Any]) -> Snapshot:
    """`record` is the checkpoint's copy of run.json, which format 1 lacks."""
    for step in (format_1, format_2)[record.get("format_version", 1) - 1 :]:
        saved = step.checkpoint(saved, _settings_in(record.get("config")))
    return saved


def _settings_in(config: str | None) -> Mapping[str, Any]:
    return read_yaml(config.encode(), "run.json") if config else {}
