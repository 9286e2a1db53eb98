"""Rewords the messages of Canter's shared code in the keys and flags of ML-Agents."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from canter.errors import CanterError
from canter.system.console import Console


def _changed_network(match: re.Match[str]) -> str:
    setting, value = match["setting"], match["value"]
    widths = re.findall(r"\d+", value)
    unity_keys = {
        "hidden": " and ".join(
            [f"num_layers {len(widths)}", *map("hidden_units {}".format, widths[:1])]
        ),
        "normalize_observations": f"normalize {value.lower()}",
        "goal_conditioning": f"goal_conditioning_type {'hyper' if value == 'True' else 'none'}",
        "image_layout": "vis_encode_type fully_connected"
        if value == "flat"
        else "another vis_encode_type",
        "image_encoder": f"vis_encode_type {value.replace('auto', 'resnet or fully_connected')}",
    }
    if setting in unity_keys and (setting != "hidden" or len(set(widths)) <= 1):
        return f"has {unity_keys[setting]}, which cannot change. Put that back in network_settings."
    return "has a network that no ML-Agents config can ask for. Start from a run of canter unity."


# Patterns match whole phrases, since one word may also be in a path, a name or a game's log.
_REWORDINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"has (?P<setting>\w+) (?P<value>[^.]+|[\d.]+), which cannot change\. Leave out \w+, or put it "
    r"back\.": _changed_network,
    r"this (algorithm|state_dependent_std) cannot use": "this trainer_type cannot use",
    r"this run's settings and environment \(\S+ differs\)": "this config and this game",
    r"the environment and the env options that it was trained with": (
        "a game with the sensors and actions that it was trained with"
    ),
    r"Use sac, ppo": "Set trainer_type to sac, ppo",
    r"Choose another: match3": "Choose another network_settings.vis_encode_type: match3",
    r"Lower num_envs or rollout_steps": "Lower hyperparameters.buffer_size",
    r"Lower batch_size": "Lower hyperparameters.batch_size, or for a2c buffer_size",
    r"Lower hidden\b": "Lower network_settings.hidden_units or num_layers",
    r"Lower (buffer_size|learning_rate)\b": r"Lower hyperparameters.\1",
    r"keep normalize_observations and normalize_rewards on": (
        "set network_settings.normalize to true. If rewards are large, lower "
        "reward_signals.extrinsic.strength"
    ),
    r"turn on normalize_rewards": "lower reward_signals.extrinsic.strength",
    r"(?<![\w/\\])normalize_observations\b": "network_settings.normalize",
    r"^device is gpu": "torch_settings.device is cuda",
    r"^device is cpu": "torch_settings.device is cpu",
    r"use --device cpu": "use --torch-device cpu",
    r"use --device gpu": "use --torch-device cuda",
    r"--init-from\b": "--initialize-from",
    r", or choose one with name= in Python, or --name for export": " as init_path",
}


def reworded(text: str) -> str:
    for pattern, replacement in _REWORDINGS.items():
        text = re.sub(pattern, replacement, text)
    return text


class RewordingConsole(Console):
    def warn(self, text: str) -> None:
        super().warn(reworded(text))


@contextmanager
def rewording_errors() -> Iterator[None]:
    try:
        yield
    except CanterError as error:
        error.args = (reworded(str(error)),)
        raise
