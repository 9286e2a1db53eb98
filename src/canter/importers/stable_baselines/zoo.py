"""What the RL Baselines3 Zoo saves beside a model: how its environment was made."""

import reprlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from canter.config.config import read_settings
from canter.errors import CanterError
from canter.importers.files.opening import read_text_tree
from canter.system.console import Warn

_NOTHING = ("", "~", "null", "none", "false", "no", "off", "0")


class Zoo(NamedTuple):
    file: Path | None = None  # Its config.yml.
    wrappers: tuple[str, ...] = ()
    normalizes: bool = False
    frame_stack: int | None = None
    env_kwargs: str | None = None
    learning_rate: float | None = None  # The model has a function, even for a constant.


def read_zoo(model: Path) -> Zoo:
    """The Zoo writes into a folder beside the model, which has the environment's name."""
    inner = [own.with_name("config.yml") for own in model.parent.glob("*/args.yml")]
    near = [model.with_suffix("") / "config.yml", model.with_name("config.yml")]
    if (file := next(filter(Path.is_file, near + inner * (len(inner) == 1)), None)) is None:
        return Zoo()
    config, rate = _entries(file), None
    if (arguments := file.with_name("args.yml")).is_file():
        config |= {key: own for key, own in _entries(arguments).items() if key == "env_kwargs"}
    named = [config[key] for key in ("env_wrapper", "vec_env_wrapper") if key in config]
    wrappers = [item for own in named for item in (own if isinstance(own, list) else [own])]
    with suppress(KeyError, TypeError, CanterError):
        rate = read_settings({"learning_rate": config["learning_rate"][:40]})["learning_rate"]
    frames = {"frame_stack": _text(config["frame_stack"])} if "frame_stack" in config else {}
    return Zoo(
        file,
        tuple(
            _text(next(iter(own), "") if isinstance(own, dict) else own) for own in wrappers[:20]
        ),
        "normalize" in config,
        read_settings(frames, str(file)).get("frame_stack"),
        _text(config["env_kwargs"]) if "env_kwargs" in config else None,
        rate,
    )


def _entries(file: Path) -> dict[str, Any]:
    """Those that are turned on. Another program's file of the same name may have none."""
    document = read_text_tree(file)
    with suppress(LookupError, TypeError, ValueError):
        entries = dict(document[0] if isinstance(document, list) else document)  # An OrderedDict.
        return {
            key: own for key, own in entries.items() if own and _text(own).lower() not in _NOTHING
        }
    return {}


def _text(value: Any) -> str:
    """Short, since YAML's aliases can make a small file stand for a huge value."""
    shortened = reprlib.Repr()
    shortened.maxlevel = 2
    return value[:200] if isinstance(value, str) else shortened.repr(value)


def check_wrappers(zoo: Zoo, is_registered: bool, has_options: bool, warn: Warn) -> None:
    """`is_registered` says that the environment was given by its id, and so has no wrappers."""
    wrappers = ", ".join(zoo.wrappers)
    if wrappers and is_registered:
        raise CanterError(
            f"{zoo.file} says that the model needs the wrapper {wrappers}, which Canter cannot "
            "reproduce. Apply it in a function of your own, and name that, as in --env "
            "my_env.py:make."
        )
    if wrappers:
        warn(f"{zoo.file} names the wrapper {wrappers}. The policy needs what that gives it.")
    if zoo.env_kwargs and is_registered and not has_options:
        raise CanterError(
            f"The Zoo made the environment with the env_kwargs {zoo.env_kwargs}. Give them with "
            "--env-option, or the model would be scored on another task."
        )
    if zoo.env_kwargs and not has_options:
        warn(f"The Zoo had the env_kwargs {zoo.env_kwargs}. Give them with --env-option.")
