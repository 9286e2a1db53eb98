"""From a sweep's algorithms, seeds and grid to the name and the settings of each run."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from canter.config.ambiguity import comma_in_list
from canter.config.config import OPTIONS, algorithms_with, merge, read_settings, tagged
from canter.config.declaration import Tag
from canter.config.yaml_files import read_option
from canter.errors import CanterError
from canter.system.files import file_name

_MOST_RUNS = 10_000
_NOT_IN_A_GRID = {
    "algo": "Give several with --algo.",
    "seed": "Give several with --seeds.",
    **dict.fromkeys(("env", *tagged(Tag.NOT_SAVED)), "It holds for the whole sweep."),
    **{name: f"Name the option: {name}.NAME=1,2." for name in OPTIONS},
}


def read_seeds(given: Any) -> list[int]:
    """Numbers, and text such as "0-9" or "1,5,7-8"."""
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    seeds: list[Any] = []
    for item in [given] if is_one else itertools.islice(given, _MOST_RUNS + 1):
        if isinstance(item, str) and (problem := comma_in_list(item)):
            raise CanterError(f"In the seeds, {problem}.")
        for word in item.replace(",", " ").split() if isinstance(item, str) else [item]:
            if span := re.fullmatch(r"(\d{1,20})-(\d{1,20})", str(word)):
                first, last = int(span[1]), int(span[2])
                if last < first:
                    raise CanterError(f"The seeds {word} run backwards. Write {last}-{first}.")
                seeds += range(first, min(last, first + _MOST_RUNS) + 1)
            else:
                seeds.append(word)
    return _distinct("seeds", [read_settings({"seed": seed})["seed"] for seed in seeds])


def read_algorithms(given: Any) -> list[str]:
    words = given if isinstance(given, list | tuple) else [given]
    names = [name for word in words for name in str(word).replace(",", " ").split()]
    return _distinct("algo", [read_settings({"algo": name})["algo"] for name in names])


def read_grid_flags(words: Iterable[str]) -> dict[str, list[Any]]:
    """From `key=a,b`. Commas in brackets belong to their value: hidden=[64,64],[256,256]."""
    grid: dict[str, list[Any]] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not key:
            raise CanterError(f"A grid is written key=a,b, such as gamma=0.9,0.99, not {word!r}.")
        if key in grid:
            raise CanterError(f"The grid has {key} twice. List its values once, with commas.")
        if ambiguity := comma_in_list(text):
            raise CanterError(f"In the grid of {key}, {ambiguity}.")
        values = re.findall(r"(?:\[[^\]]*\]|[^,])+", text)
        is_option = key.replace("-", "_").partition(".")[0] in OPTIONS
        grid[key] = [read_option(f"{key}={each}")[1] if is_option else each for each in values]
    return grid


def settings_at(key: str, value: Any) -> dict[str, Any]:
    """One point of a grid or of a search space, checked. A key may be env_option.NAME."""
    name, _, option = str(key).partition(".")
    if (name := name.replace("-", "_")) in OPTIONS and option:
        return {name: {option: value}}
    if name in _NOT_IN_A_GRID:
        raise CanterError(f"{name} cannot vary here. {_NOT_IN_A_GRID[name]}")
    return read_settings({key: value})


def expand(
    common: Mapping[str, Any],
    algorithms: Sequence[str],
    seeds: Sequence[int],
    grid: Mapping[str, Any],
) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Also returns notes on the settings that only some of the algorithms have."""
    axes = {}
    for key, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise CanterError(f"The grid needs a list of values for {key}, not {values!r}.")
        axes[key] = _distinct(key, [settings_at(key, value) for value in values])
    names = [*common, *(name for points in axes.values() for name in points[0])]
    owners = {name: algorithms_with(name) or algorithms for name in names}
    notes = []
    for name, own in owners.items():
        if not (users := [algo for algo in algorithms if algo in own]):
            raise CanterError(
                f"{name} is for {' and '.join(own)}, which this sweep does not run. Leave it out."
            )
        if len(users) < len(algorithms):
            notes.append(f"{name} applies only to {' and '.join(users)}.")

    runs: dict[str, dict[str, Any]] = {}
    for algo in algorithms:
        base = {name: value for name, value in common.items() if algo in owners[name]}
        own_axes = [points for points in axes.values() if algo in owners[next(iter(points[0]))]]
        for points, seed in itertools.product(itertools.product(*own_axes), seeds):
            settings = base | {"algo": algo, "seed": seed}
            for point in points:
                settings = merge(settings, point)
            stem = _readable(",".join([algo, *map(_label, points)]))
            if (name := f"{stem},seed={seed}") in runs:
                raise CanterError(f"Two points of the grid would both be called {name}. Drop one.")
            runs[name] = settings
            if len(runs) > _MOST_RUNS:
                raise CanterError(f"That is over {_MOST_RUNS:,} runs. Use fewer, or canter tune.")
    return runs, notes


def spell(value: Any) -> str:
    if isinstance(value, tuple | list):
        return "x".join(map(spell, value)) or "none"
    if isinstance(value, float):
        return f"{value:.10g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _label(point: Mapping[str, Any]) -> str:
    ((name, value),) = point.get("env_option", point).items()
    if name == "eval_env_option":
        ((option, value),) = value.items()
        name = f"eval_{option}"
    return f"{name}={spell(value)}"


def _readable(text: str) -> str:
    """A folder's name that keeps ".", "=" and ",", which are safe after an algorithm's name."""
    return file_name(text).replace("%2E", ".").replace("%3D", "=").replace("%2C", ",")


def _distinct(name: str, values: list[Any]) -> list[Any]:
    if not 0 < len(values) <= _MOST_RUNS:
        raise CanterError(f"{name} needs from 1 to {_MOST_RUNS:,} values.")
    if len(set(map(repr, values))) < len(values):
        raise CanterError(f"{name} has the same value twice. Give each once.")
    return values
