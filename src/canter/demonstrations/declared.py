"""Holds what a Minari dataset says of its spaces and its task against the environment.

A dataset's env_spec is only ever compared, as plain data. Nothing that it names is imported.
"""

import inspect
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator

from canter.envs.spaces import UnusableSpaceError, describe
from canter.errors import CanterError
from canter.policy.spaces import Leaf, Space, field_name

_UNBOUNDED = 1e30  # People write the largest float32 to mean "no bound".
# These leave observations, actions, rewards and real ends as they are.
_ONLOOKERS = re.compile(
    "(Record(EpisodeStatistics|Video)|RenderCollection|HumanRendering|AddWhiteNoise|ObstructView"
    r"|TimeLimit|OrderEnforcing|PassiveEnvChecker|ClipAction|ActionMasker|DataCollector)(V\d)?"
)


def check_space(declared: spaces.Space, own: Space, role: str, path: tuple = ()) -> None:
    if isinstance(own, Leaf):
        if _is_same_leaf(declared, own, role):
            return
    elif isinstance(declared, spaces.Dict if own.kind == "dict" else spaces.Tuple):
        keys = declared.spaces if own.kind == "dict" else range(len(declared))
        if {key for key in keys if key not in own.ignored} == set(own.keys):
            for key, part in zip(own.keys, own.parts, strict=True):
                check_space(declared[key], part, role, (*path, key))  # type: ignore[index]
            return
    raise CanterError(
        f"The dataset declares its {field_name(path, role)} as {declared}, but the environment's "
        f"is {own}. Use the environment and the wrappers that it was recorded with, or convert "
        "it and save it with this environment's spaces."
    )


def _is_same_leaf(declared: spaces.Space, own: Leaf, role: str) -> bool:
    """Dtypes may differ, since each value is checked against the environment's."""
    try:
        leaf = describe(declared, role)
    except UnusableSpaceError:
        return False
    if not isinstance(leaf, Leaf) or (leaf.kind, leaf.shape) != (own.kind, own.shape):
        return False
    if leaf.kind == "choice":
        return (leaf.low, leaf.high) == (own.low, own.high)
    theirs, ours = (np.clip(each.bounds, -_UNBOUNDED, _UNBOUNDED) for each in (leaf, own))
    if role == "action" and (np.abs(theirs) == _UNBOUNDED).all():
        return True  # As under ClipAction. The values will show their units.
    return np.allclose(theirs, ours, rtol=1e-6, atol=0)


def check_task(metadata: Mapping[str, Any], spec: EnvSpec | None) -> None:
    """The environment must be the one that recorded the dataset, or the one meant to score it."""
    if spec is None or metadata.get("env_spec") is None:
        return
    stated = (metadata.get(key) for key in ("env_spec", "eval_env_spec"))
    found = [list(_differences(json.loads(text), spec)) for text in stated if text is not None]
    if all(found):
        raise CanterError(
            f"The dataset is of another task: {found[0][0]}. Use the environment that it was "
            "recorded in. To learn from it all the same, remove env_spec from its metadata.json."
        )


def _differences(theirs: Mapping[str, Any], spec: EnvSpec) -> Iterator[str]:
    """Time limits may differ, since a step that one cuts short is read as a truncation."""
    if theirs["id"] != spec.id and theirs.get("entry_point") != spec.entry_point:
        yield f"it was recorded in {theirs['id']}, and this is {spec.id}"
    defaults = _defaults(spec)
    recorded, own = defaults | (theirs.get("kwargs") or {}), defaults | _plain(spec.kwargs)
    for name in sorted(recorded.keys() | own.keys()):
        if not name.startswith("render_") and recorded.get(name) != own.get(name):
            yield f"its {name} was {recorded.get(name)!r}, and here it is {own.get(name)!r}"
    before = _that_matter(theirs.get("additional_wrappers") or [])
    now = _that_matter([vars(wrapper) for wrapper in spec.additional_wrappers])
    names = [", ".join(each["name"] for each in side) or "none" for side in (before, now)]
    if names[0] != names[1]:
        yield f"its wrappers were {names[0]}, and here they are {names[1]}"
    for old, new in zip(before, now, strict=False):
        if None not in (old["kwargs"], new["kwargs"]) and old["kwargs"] != _plain(new["kwargs"]):
            yield f"its {old['name']} had {old['kwargs']}, and here it has {new['kwargs']}"


def _that_matter(wrappers: list[Any]) -> list[Any]:
    return [
        wrapper
        for wrapper in wrappers
        if not (_ONLOOKERS.fullmatch(wrapper["name"]) or wrapper["entry_point"][:7] == "canter.")
    ]


def _defaults(spec: EnvSpec) -> dict[str, Any]:
    """Those of the user's own environment. An option given at its default changes nothing."""
    try:
        maker: Any = spec.entry_point
        found = inspect.signature(load_env_creator(maker) if isinstance(maker, str) else maker)
    except (ImportError, AttributeError, TypeError, ValueError):
        return {}
    given = (own for own in found.parameters.values() if own.default is not own.empty)
    return _plain({own.name: own.default for own in given})


def _plain(options: Mapping[str, Any]) -> dict[str, Any]:
    """As they would come back from JSON, which has lists for tuples and arrays."""

    def convert(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)

    return json.loads(json.dumps(options, default=convert, skipkeys=True))
