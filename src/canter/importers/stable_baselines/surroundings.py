"""What lies around a model and is needed with it: a normaliser, and the RL Zoo's config.yml."""

import re
import reprlib
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from canter.errors import CanterError
from canter.importers.files.opening import read_bytes, reading
from canter.system.console import Warn

_WRAPPER_KEYS = ("env_wrapper", "vec_env_wrapper")
_LARGEST_CONFIG = 2**16  # Bytes.
_NO_NORMALIZER = "If it was trained without normalised observations, give --normalizer none."


class Zoo(NamedTuple):
    """What the Zoo's config says."""

    file: Path | None = None
    wrappers: tuple[str, ...] = ()
    normalizes: bool = False
    frame_stack: int | None = None
    env_kwargs: str | None = None


def read_zoo(model: Path) -> Zoo:
    """The Zoo writes it into a folder beside the model, which has the environment's name."""
    inner = [
        own
        for own in sorted(model.parent.glob("*/config.yml"))
        if own.with_name("args.yml").exists()
    ]
    near = [
        model.with_suffix("") / "config.yml",
        model.with_name("config.yml"),
        *inner[:1] * (len(inner) == 1),
    ]
    if (
        file := next(filter(Path.is_file, near), None)
    ) is None or file.stat().st_size > _LARGEST_CONFIG:
        return Zoo()
    with reading(file, "a config of the RL Baselines3 Zoo"):
        try:  # This loader reads every value as text, and ignores the tags that name code.
            document = yaml.load(read_bytes(file), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError from error
        config: dict[str, Any] = dict(document[0] if isinstance(document, list) else document or {})
        config = {
            key: own
            for key, own in config.items()
            if own not in ("null", "None", "false", "False", {}, [])
        }
        wrappers = (config[key] for key in _WRAPPER_KEYS if key in config)
        listed = (item for own in wrappers for item in (own if isinstance(own, list) else [own]))
        return Zoo(
            file,
            tuple(
                str(next(iter(item)) if isinstance(item, dict) else item[:200]) for item in listed
            ),
            "normalize" in config,
            int(config["frame_stack"]) if "frame_stack" in config else None,
            reprlib.repr(config["env_kwargs"]) if "env_kwargs" in config else None,
        )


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
    if zoo.env_kwargs and not has_options:
        warn(f"{zoo.file} has the env_kwargs {zoo.env_kwargs}. Give them with --env-option.")


def find_normalizer(model: Path, zoo: Zoo, had_one: bool | None) -> Path | None:
    """`had_one` is what the model itself shows, if it shows anything."""
    folders = dict.fromkeys([model.parent, *([zoo.file.parent] if zoo.file else [])])
    found = [
        file
        for folder in folders
        for file in sorted(folder.iterdir())
        if file.is_file() and _is_normalizer(file)
    ]
    # As CheckpointCallback names the pair.
    paired = re.sub(r"(_\d+_steps)$", r"_vecnormalize\1", model.stem)
    if named := [file for file in found if file.stem == paired]:
        return named[0]
    is_alone = len(list(model.parent.glob("*.zip"))) <= 1 and had_one is not False
    if len(found) == 1 and (is_alone or zoo.normalizes):
        return found[0]
    if found:
        raise CanterError(
            f"{', '.join(map(str, found[:5]))} may hold the statistics of {model}. Name the right "
            f"file with --normalizer. {_NO_NORMALIZER}"
        )
    if zoo.normalizes or had_one:
        raise CanterError(
            f"{zoo.file if zoo.normalizes else model} shows that the model was trained with "
            "VecNormalize, and without those statistics it would act wrongly. Name the file that "
            f"VecNormalize.save wrote, with --normalizer. {_NO_NORMALIZER}"
        )
    return None


def _is_normalizer(file: Path) -> bool:
    """People give it any name. Its pickle begins by naming its class."""
    try:
        with file.open("rb") as stream:
            start = stream.read(200)
    except OSError:
        return False
    is_named = re.fullmatch(r"(?i).*vec_?normalize.*\.pkl", file.name)  # It may be damaged.
    return bool(is_named) or (start[:1] == b"\x80" and b"VecNormalize" in start)
