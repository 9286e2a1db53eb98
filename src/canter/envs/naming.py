"""From the text that names an environment to the id or the function that makes it."""

import re
import sys
from pathlib import Path
from typing import Any

import gymnasium

from canter.envs.adapters import atari
from canter.envs.adapters.pettingzoo import registry
from canter.envs.libraries import named_in
from canter.envs.results import PORTING_ADVICE
from canter.envs.user_code.importing import directory_of, import_file, import_module
from canter.errors import CanterError, suggest


def find_named(text: str) -> tuple[Any, str, str | None]:
    """The `target`, the `reference` and the `directory` of its Source."""
    location, colon, name = text.rpartition(":")
    if text.endswith(".py"):
        raise CanterError(f"Name the function that makes the environment too: {text}:make")
    if not colon:
        return *_registered(name), None
    if named := named_in(text):
        return named[0].factory_for(name), text, None
    if location.endswith(".py"):
        location = str(Path(location).expanduser().resolve())
        module = import_file(Path(location))
    else:
        module = import_module(location)
    if name in gymnasium.registry:
        return name, f"{location}:{name}", directory_of(module)
    if callable(factory := getattr(module, name, None)):
        return factory, f"{location}:{name}", directory_of(module)
    if "pettingzoo" in sys.modules and (game := registry.find_game(name)):
        return game[0], f"{location}:{game[1]}", directory_of(module)
    if "gym" in sys.modules and re.search(r"-v\d+$", name):
        raise CanterError(
            f"{location} registers no {name} with Gymnasium, and it imports the old Gym. "
            + PORTING_ADVICE
        )
    _refuse_game_module(f"{location}.{name}")
    known = [key for key, value in vars(module).items() if callable(value)]
    known += registry.known_ids() if "pettingzoo" in sys.modules else []
    raise CanterError(
        f"{location} has no function or class called {name}, and registers no such id."
        + suggest(name, [*known, *gymnasium.registry])
    )


def _refuse_game_module(name: str) -> None:
    """PettingZoo's games are modules, such as mpe2.simple_spread_v4."""
    if re.fullmatch(r"\w+(\.\w+)+_v\d+", name):
        raise CanterError(
            f"If {name} is a PettingZoo game, name its function too: {name}:parallel_env, or "
            f"{name}:env for a game of turns."
        )


def _registered(id: str) -> tuple[Any, str]:
    """What makes the environment, and its id."""
    if id not in gymnasium.registry or atari.is_atari(id):
        atari.register_games(id)
    if id in gymnasium.registry:
        return id, id
    if game := registry.find_game(id):
        return game
    _refuse_game_module(id)
    versions = [key for key, spec in gymnasium.registry.items() if spec.name == id.split("-v")[0]]
    known = [*gymnasium.registry, *registry.known_ids()]
    hint = f" Did you mean {versions[-1]}?" if versions else suggest(id, known)
    raise CanterError(
        f"Gymnasium has no environment called {id}.{hint} For an id that a package registers, "
        "write package:Id, and for your own environment, my_env.py:make."
    )
