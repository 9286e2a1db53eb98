"""Reads `environment_parameters`. Each becomes a list of lessons: just one without a curriculum."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import count
from typing import Any, Literal

from canter.config.values import read_as
from canter.envs.unity.settings import FLOAT32, INT32
from canter.envs.unity.side_channels import Sampler
from canter.errors import CanterError
from canter.unity.read_section import as_mapping, check_keys, read_coerced, read_section
from canter.unity.schema import CompletionCriteria

_Kind = Literal["constant", "uniform", "gaussian", "multirangeuniform"]
_DEFAULTS: dict[str, dict[str, Any]] = {
    "constant": {"value": 0.0},
    "uniform": {"min_value": 0.0, "max_value": 1.0},
    "gaussian": {"mean": 1.0, "st_dev": 1.0},
    "multirangeuniform": {"intervals": [[0.0, 1.0]]},
}


@dataclass(frozen=True)
class Lesson:
    name: str
    sampler: Sampler
    criteria: CompletionCriteria | None = None  # The last lesson has none.

    def to_data(self) -> dict[str, Any]:
        kind, numbers, seed = self.sampler
        pairs = [list(numbers[start : start + 2]) for start in range(0, len(numbers), 2)]
        values = [pairs] if kind == "multirangeuniform" else numbers
        parameters = dict(zip(_DEFAULTS[kind], values, strict=True)) | {"seed": seed}
        return {
            "name": self.name,
            "value": {"sampler_type": kind, "sampler_parameters": parameters},
            "completion_criteria": self.criteria and asdict(self.criteria),
        }


def read_parameters(given: Any, run_seed: int, notes: list[str]) -> dict[str, list[Lesson]]:
    """Samplers without a seed get run_seed, run_seed + 1 and so on, as in mlagents-learn."""
    seeds = (seed % 2**31 for seed in count(run_seed))
    parameters = {}
    for name, value in as_mapping(given, "environment_parameters").items():
        path = f"environment_parameters.{name}"
        if not name.isascii():
            raise CanterError(f"Unity reads only ASCII in a parameter's name. Rename {path}.")
        if isinstance(value, Mapping) and "curriculum" in value:
            check_keys(as_mapping(value, path), ["curriculum"], path)
            parameters[name] = _read_lessons(
                value["curriculum"], f"{path}.curriculum", seeds, notes
            )
        else:
            parameters[name] = [Lesson(name, _read_sampler(value, path, seeds, notes))]
    return parameters


def _read_lessons(given: Any, path: str, seeds: Iterator[int], notes: list[str]) -> list[Lesson]:
    if not isinstance(given, list) or not given:
        raise CanterError(f"{path} must be a list of lessons, each starting with '- name: ...'.")
    lessons = []
    for index, entry in enumerate(given):
        entry = as_mapping(entry, place := f"{path}[{index}]")
        check_keys(entry, ["name", "value", "completion_criteria"], place)
        criteria, place_of_criteria = None, f"{place}.completion_criteria"
        if index < len(given) - 1:
            criteria = _read_criteria(entry.get("completion_criteria"), place_of_criteria, notes)
        elif entry.get("completion_criteria"):
            notes.append(f"{place_of_criteria} has no effect, since the last lesson never ends.")
        sampler = _read_sampler(entry.get("value"), f"{place}.value", seeds, notes)
        lessons.append(Lesson(str(entry.get("name", f"Lesson{index}")), sampler, criteria))
    return lessons


def _read_criteria(given: Any, path: str, notes: list[str]) -> CompletionCriteria:
    criteria = read_section(CompletionCriteria, given, path, notes)
    if not criteria.behavior:
        raise CanterError(f"Every lesson but the last needs {path}, with a behavior in it.")
    if criteria.measure == "progress" and not 0 <= criteria.threshold <= 1:
        raise CanterError(f"{path}.threshold is a share of max_steps, and must be from 0 to 1.")
    return criteria


def _read_sampler(given: Any, path: str, seeds: Iterator[int], notes: list[str]) -> Sampler:
    if not isinstance(given, Mapping):
        return Sampler("constant", (read_coerced(path, float, given, FLOAT32, notes),), next(seeds))
    check_keys(as_mapping(given, path), ["sampler_type", "sampler_parameters"], path)
    kind = read_as(f"{path}.sampler_type", _Kind, given.get("sampler_type"))
    parameters = as_mapping(given.get("sampler_parameters"), path := f"{path}.sampler_parameters")
    check_keys(parameters, [*_DEFAULTS[kind], "seed"], path)
    seed = read_coerced(f"{path}.seed", int, parameters.pop("seed", -1), INT32, notes)
    values = list((_DEFAULTS[kind] | parameters).items())
    if kind == "multirangeuniform":
        pairs = values[0][1] if isinstance(values[0][1], list) else []
        if not pairs or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise CanterError(f"{path}.intervals must be pairs, such as [[1, 2], [5, 6]].")
        values = [("intervals", side) for pair in pairs for side in pair]
    numbers = tuple(
        read_coerced(f"{path}.{key}", float, value, FLOAT32, notes) for key, value in values
    )
    if "uniform" in kind and any(map(float.__gt__, numbers[::2], numbers[1::2])):
        raise CanterError(f"{path} has a minimum above its maximum. Swap them.")
    return Sampler(kind, numbers, next(seeds) if seed == -1 else seed)
