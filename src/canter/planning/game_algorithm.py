"""Chooses between klent and ppo, for self-play that names no algorithm."""

from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Discrete

from canter.config.algorithms import DEFAULT_ALGORITHM, GAME_ALGORITHM
from canter.config.config import Config, build_config
from canter.envs.contract import Traits
from canter.envs.results import close_all
from canter.envs.source import UNITY_REFERENCE, Source
from canter.envs.twins import jax_game_in
from canter.envs.user_code.isolation import Isolation
from canter.errors import CanterError
from canter.planning.features import check_combinations
from canter.planning.presets import starting_settings


def with_algorithm(source: Source, chosen: Mapping[str, Any]) -> Mapping[str, Any]:
    """Self-play on a game in JAX takes klent, unless a setting or the actions rule that out."""
    if not _is_left_open(chosen) or _is_stepped_by_python(source) or _obstacle_in(chosen):
        return chosen
    with Isolation().active():  # Only a copy shows what a function makes.
        game = jax_game_in(env := source.make())
        close_all(() if source.is_ready_made else [env])
    is_suited = game and isinstance(game.action_space, Discrete)
    return {**chosen, "algo": GAME_ALGORITHM} if is_suited else chosen


def why_not_klent(config: Config, env: Any) -> str | None:
    """What made `with_algorithm` leave `env` to ppo, if it is a game in JAX.

    `config` is not planned yet, so it has the settings as they were given.
    """
    values = config.values()
    chosen = {name: values[name] for name in values if name in config.from_user}
    if not (_is_left_open(chosen) and jax_game_in(env)):
        return None
    return _obstacle_in(chosen) or "klent needs a Discrete action."


def _is_left_open(chosen: Mapping[str, Any]) -> bool:
    return bool(chosen.get("self_play")) and "algo" not in chosen


def _is_stepped_by_python(source: Source) -> bool:
    """Whether that is known without a copy, which may be slow to make."""
    bases = source.target.__mro__ if isinstance(source.target, type) else ()
    is_pettingzoo = any(base.__module__.startswith("pettingzoo.") for base in bases)
    return is_pettingzoo or source.reference == UNITY_REFERENCE


def _obstacle_in(chosen: Mapping[str, Any]) -> str | None:
    """A sentence that says which of these settings rules klent out."""
    try:
        wanted = {**chosen, "algo": GAME_ALGORITHM}
        # What init_from brings counts too, such as a clone's demonstrations.
        config = build_config(starting_settings(None, wanted, False)[0], wanted)
        check_combinations(config, Traits(has_teams=True))
        config.algorithm.reconciled(chosen, lambda _: None)
    except CanterError as error:
        return str(error).partition(". ")[0] + "."  # The rest is advice on how to keep klent.
    run, as_usual = config.run, config.replace(algo=DEFAULT_ALGORITHM)
    if run.separate_policies:
        return "klent has one policy for all seats, and separate_policies is on."
    if run.env_backend not in ("auto", "compiled"):
        return f"klent compiles the game, and env_backend is {run.env_backend}."
    of_the_pool = config.without_effect().keys() - as_usual.without_effect().keys()
    if given := sorted(chosen.keys() & of_the_pool):
        return f"klent meets no past policies, so it has no use for {', '.join(given)}."
    return None
