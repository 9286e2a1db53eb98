"""Finds a game of OpenSpiel, which is imported only if the user names it."""

import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from canter.envs.ids import check_options
from canter.errors import CanterError, missing_extra, suggest


def is_open_spiel(thing: Any) -> bool:
    return isinstance(thing, getattr(sys.modules.get("pyspiel"), "Game", ()))


def factory_for(id: str) -> Callable[..., Any]:
    """The factory for "open_spiel:NAME". The options are the game's parameters, which the name may
    also give, as in "go(board_size=9)"."""
    if not all(map(importlib.util.find_spec, ("pyspiel", "pettingzoo"))):
        raise missing_extra(f"open_spiel:{id}", "open-spiel")
    import pyspiel

    name = id.partition("(")[0]
    if name not in pyspiel.registered_names():
        importlib.import_module("open_spiel.python.games")  # It registers those written in Python.
    kinds = {kind.short_name: kind for kind in pyspiel.registered_games()}
    if name not in kinds:
        raise CanterError(f"OpenSpiel has no game called {name}.{suggest(name, kinds)}")

    def make(**options: Any) -> Any:
        known = kinds[name].parameter_specification
        check_options(f"open_spiel:{name}", options, known)
        for key, value in options.items():
            if type(value) is int and type(known[key]) is float:  # OpenSpiel would refuse it.
                options[key] = float(value)
        try:
            in_name = pyspiel.game_parameters_from_string(id)
            del in_name["name"]
            return pyspiel.load_game(name, in_name | options)
        except (pyspiel.SpielError, TypeError, IndexError) as error:
            raise CanterError(f"open_spiel:{id} cannot be made: {error}") from None

    make.__name__ = name
    return make


def adapted(game: Any, max_episode_steps: int | None) -> Any:
    from canter.envs.open_spiel.game import SpielGame

    try:
        return SpielGame(game)
    except (sys.modules["pyspiel"].SpielError, IndexError) as error:
        raise CanterError(f"OpenSpiel cannot give the spaces of {game}: {error}") from None


def is_spiel_state(thing: Any) -> bool:
    return isinstance(thing, getattr(sys.modules.get("pyspiel"), "State", ()))


def game_at(state: Any, earlier: Any) -> Any:
    """A PettingZoo game in the state's position. It reuses an `earlier` one of that game."""
    if importlib.util.find_spec("pettingzoo") is None:
        raise missing_extra("Searching a game of OpenSpiel", "open-spiel")
    rules = state.get_game()
    game = earlier if earlier and earlier.rules_name == str(rules) else adapted(rules, None)
    game.take_position(state)
    return game
