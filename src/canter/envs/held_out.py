"""Finds the environment that `eval_env` and `eval_env_option` describe."""

import reprlib
from collections.abc import Mapping
from typing import Any

from canter.envs.source import Source, find, unwrapped
from canter.envs.unity.api import UnityEnv
from canter.errors import CanterError


def find_held_out(source: Source, env: Any, options: Mapping[str, Any] | None) -> Source | None:
    """None if the run evaluates on its own environment, `source`.

    Where both come from one function, `options` change those of training and keep the rest.
    """
    if env is None and not options:
        return None
    if env is None and source.is_ready_made:
        raise CanterError(
            "eval_env_option cannot reach inside an environment that is already made. Give "
            "eval_env."
        )
    try:
        if env is not None:
            held_out = find(env, options, source.max_episode_steps)
        if env is None or _have_one_maker(held_out, source):
            held_out = source.with_options(options or {})
    except CanterError as error:
        raise CanterError(f"eval_env: {error}") from None
    if source.is_ready_made and unwrapped(held_out.target) is unwrapped(source.target):
        raise CanterError(
            "eval_env is the very environment that training uses, so evaluating would break off "
            "its episodes. Make another one for eval_env, or leave that out."
        )
    if UnityEnv in (source.target, held_out.target):
        raise CanterError(
            "A Unity game cannot have a held-out environment. Leave out eval_env and "
            "eval_env_option, and score the finished run with `canter eval --env-option`."
        )
    return held_out


def _have_one_maker(one: Source, other: Source) -> bool:
    # A file that was imported as a module, and again by its path, gives two objects of one name.
    is_same_name = one.reference is not None and one.reference == other.reference
    return (is_same_name or one.target == other.target) and not other.is_ready_made


def in_words(source: Source) -> str:
    """Such as "trading with fee=0.1, split='test'"."""
    options = ", ".join(f"{key}={reprlib.repr(value)}" for key, value in source.options.items())
    return f"{source.name} with {options}" if options else source.name
