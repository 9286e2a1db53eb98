"""What a command asks of a run, as plain data that a later command can compare with its own."""

import functools
import inspect
import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canter.config.config import tagged
from canter.config.declaration import Tag
from canter.envs.source import Source
from canter.experiments.fingerprints import SUFFIX, changed, fingerprints, only_fingerprints


def request(source: Source, settings: Mapping[str, Any], encoder: Any) -> dict[str, Any]:
    """The settings that bear on the result, and the fingerprints, as they read back from JSON."""
    asked = {name: value for name, value in settings.items() if name not in tagged(Tag.INCIDENTAL)}
    asked |= {"env": env_identity(source), "env_option": dict(source.options)}
    for name in asked.keys() & tagged(Tag.CODE):  # A file may move, as the environment's may.
        is_text = isinstance(asked[name], str)
        asked[name] = Path(asked[name]).name if is_text else _describe(asked[name])
    asked |= fingerprints(source, settings)
    asked |= {} if encoder is None else {"encoder": _describe(encoder)}
    return json.loads(json.dumps(_with_text_keys(asked), default=lambda own: type(own).__name__))


def _with_text_keys(value: Any) -> Any:
    """JSON spells a number or None as a key, but refuses a tuple or a date."""
    if isinstance(value, list | tuple):
        return [_with_text_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key if isinstance(key, str | int | float | None) else str(key): _with_text_keys(item)
        for key, item in value.items()
    }


def difference(earlier: Mapping[str, Any], asked: Mapping[str, Any]) -> str | None:
    """The first setting that two requests differ in, if any. Fingerprints are left out."""
    names = sorted(name for name in earlier.keys() | asked.keys() if not name.endswith(SUFFIX))
    # As text, since NaN is not equal to itself.
    spell = functools.partial(json.dumps, sort_keys=True)
    pairs = ((name, earlier.get(name, "not given"), asked.get(name, "not given")) for name in names)
    return next((name for name, was, now in pairs if was != now and spell(was) != spell(now)), None)


def has_other_opponent(earlier: Mapping[str, Any], asked: Mapping[str, Any]) -> bool:
    """Whether the opponent is a run whose policies have changed. One that is code, as in
    "file.py:function", may only have been mended, and does not count."""
    return ":" not in str(asked.get("opponent")) and f"opponent{SUFFIX}" in changed(earlier, asked)


def as_trained(
    earlier: Mapping[str, Any], asked: Mapping[str, Any], goes_on: bool
) -> dict[str, Any]:
    """The request to record for a run that is kept, with the code that it really trained on."""
    request = dict(asked)
    for name in changed(earlier, asked):
        digests = only_fingerprints(earlier)[name].split("+")
        request[name] = "+".join(digests + [asked[name]] * (goes_on and digests[-1] != asked[name]))
    return request


def env_identity(source: Source) -> str:
    """The environment's name, without the folder of its file, so that the file may move."""
    if source.files:
        return f"{source.files[0].name}:{str(source.reference).rpartition(':')[2]}"
    return source.reference or _describe(source.target)


def _describe(thing: Any, depth: int = 2) -> str:
    """Tells callables apart by the names and the plain values in them, alike in any process."""
    if isinstance(thing, int | float | str | None):
        return repr(thing)
    name, parts = getattr(thing, "__qualname__", type(thing).__qualname__), []
    if isinstance(thing, functools.partial):
        parts = [thing.func, *thing.args, *itertools.chain(*sorted(thing.keywords.items()))]
    elif isinstance(thing, tuple | list):
        parts = list(thing)
    elif inspect.isfunction(thing) and thing.__name__ == "<lambda>":
        seen, code = inspect.getclosurevars(thing), thing.__code__
        parts = [*code.co_names, *code.co_consts, *(thing.__defaults__ or ())]
        parts += [value for _, value in sorted({**seen.globals, **seen.nonlocals}.items())]
    inside = [_describe(part, depth - 1) for part in parts if depth]
    return f"{name}({', '.join(inside)})" if inside else name
