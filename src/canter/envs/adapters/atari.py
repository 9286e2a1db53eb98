"""Atari games, with the standard preprocessing (Mnih et al. 2015; Machado et al. 2018)."""

import importlib
import importlib.util
import re
from typing import Any

import gymnasium
from gymnasium.wrappers import AtariPreprocessing, TimeLimit

from canter.errors import CanterError, missing_extra

# The part of the preprocessing that Canter does through its settings, not through wrappers.
SETTINGS = {"frame_stack": 4, "clip_rewards": True}
_FRAME_SKIP = 4


def register_games(id: str) -> None:
    """Register Atari's ids. Without ale_py, raise if `id` looks like an Atari id."""
    if importlib.util.find_spec("ale_py") is not None:
        ale = importlib.import_module("ale_py")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    elif re.match(r"ALE/|.*NoFrameskip", id):
        raise missing_extra(id, "atari")


def is_atari(id: str | None) -> bool:
    return id is not None and str(gymnasium.spec(id).entry_point).startswith("ale_py")


def make_game(id: str, options: dict[str, Any], max_episode_steps: int | None) -> gymnasium.Env:
    """Up to 30 no-ops, four frames a step with the last two pooled, and 84×84 grey pixels.

    Losing a life ends nothing and rewards are not clipped here, so returns are true game scores.
    """
    if options.get("obs_type") == "ram":
        return gymnasium.make(id, max_episode_steps=max_episode_steps, **options)
    if importlib.util.find_spec("cv2") is None:
        raise missing_extra(id, "atari")
    skip = options.get("frameskip", _FRAME_SKIP)
    if options.get("continuous") or options.get("obs_type") == "rgb" or type(skip) is not int:
        raise CanterError(
            "The standard preprocessing of Atari games needs discrete actions, grey pixels and "
            "one whole number for frameskip. For anything else, make the game in a function of "
            "your own, and name that, as in my_env.py:make."
        )
    options = {"obs_type": "grayscale", **options, "frameskip": 1}
    env = gymnasium.make(id, disable_env_checker=True, **options)
    frames = (gymnasium.spec(id).kwargs | options).get("max_num_frames_per_episode") or 108_000
    env = _FireOnReset(AtariPreprocessing(env, frame_skip=skip))
    env.metadata = env.metadata | {"render_fps": 60 / skip}
    return TimeLimit(env, max_episode_steps or frames // skip)


class _FireOnReset(gymnasium.Wrapper):
    """Some games wait for the fire button before they start."""

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        game: Any = self.unwrapped
        if not game.continuous and "FIRE" in (meanings := game.get_action_meanings()):
            observation, *_, info = self.env.step(meanings.index("FIRE"))
        return observation, info
