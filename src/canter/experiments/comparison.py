"""Sorts runs into groups that differ only in their seeds, and scores each group."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canter.envs.contract import DEFAULT_BEHAVIOR
from canter.errors import CanterError
from canter.experiments.grids import spell
from canter.experiments.statistics import bootstrap_interval, interquartile_mean
from canter.runs.folder import RunFolder, environment_name
from canter.runs.logs import read_rows

# These change a run no more than another seed would.
_BESIDE_THE_POINT = {"seed", "threads", "workers", "device", "preset"}
_BESIDE_THE_POINT |= {"env_timeout", "log_every", "checkpoint_every"}


class Member(NamedTuple):
    """One policy of one run."""

    folder: RunFolder
    policy: str
    seed: int | None
    score: float | None  # None until it has finished.


@dataclass
class Group:
    env: str
    settings: dict[str, Any]  # With "policy" where runs have several, and each env option apart.
    members: list[Member] = field(default_factory=list)
    label: str = ""

    @property
    def scores(self) -> np.ndarray:
        return np.array([each.score for each in self.members if each.score is not None])

    @property
    def score(self) -> float | None:
        return float(interquartile_mean(self.scores)) if len(self.scores) else None

    @property
    def interval(self) -> list[float] | None:
        return bootstrap_interval(self.scores).tolist() if len(self.scores) > 1 else None

    def cells(self) -> list[str]:
        """Under HEADINGS."""
        unfinished, interval = len(self.members) - len(self.scores), self.interval
        is_repeated = len({member.seed for member in self.members}) < len(self.members)
        notes = (
            f" (+{unfinished} unfinished)" * bool(unfinished) + " (a seed repeats)" * is_repeated
        )
        return [
            self.label,
            f"{len(self.scores)}{notes}",
            number(self.score),
            " to ".join(map(number, interval)) if interval else "-",
        ]


HEADINGS = ["Settings", "Runs", "Final score (IQM)", "95% interval"]


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"


def find_runs(locations: Iterable[str]) -> list[RunFolder]:
    found: dict[Path, RunFolder] = {}
    for location in locations:
        if not (top := Path(location).expanduser()).is_dir():
            raise CanterError(f"There is no folder {top}. Give the --out of a sweep or of a run.")
        runs = []
        for folder, inner, files in os.walk(top):
            is_run = "run.json" in files
            inner[:] = [] if is_run else sorted(name for name in inner if name[0] != ".")
            runs += RunFolder.open_all(folder) if is_run else []
        if not runs:
            raise CanterError(f"{top} holds no runs. Give the --out of a sweep or of a run.")
        found |= {run.path: run for run in runs}
    return list(found.values())


def compare(folders: Sequence[RunFolder]) -> list[Group]:
    """By environment, and within each, from the best down."""
    groups: dict[str, Group] = {}
    configs = [folder.read_config() for folder in folders]
    for folder, config in zip(folders, configs, strict=True):
        env = environment_name(config)
        if not env:  # Only a sweep's runs are known to have had the same callable.
            is_swept = (folder.path.parent / "sweep.json").exists()
            env = (
                f"The environment of {folder.given_path.parent if is_swept else folder.given_path}"
            )
        elif len({each["env"] for each in configs if environment_name(each) == env}) > 1:
            env = config["env"]
        ignored = ("env", "env_option", *_BESIDE_THE_POINT)
        settings = {name: value for name, value in config.items() if name not in ignored}
        settings |= {f"env_option.{k}": v for k, v in config.get("env_option", {}).items()}
        settings |= {"encoder": "own"} if folder.record.get("encoder") else {}
        for name in folder.policy_names:
            own = settings | ({} if name == DEFAULT_BEHAVIOR else {"policy": name})
            group = groups.setdefault(repr((env, sorted(own.items()))), Group(env, own))
            group.members.append(Member(folder, name, config.get("seed"), _score(folder, name)))
    for group in groups.values():
        algo = group.settings.get("algo", "ppo")
        kin = [g for g in groups.values() if (g.env, g.settings.get("algo")) == (group.env, algo)]
        names = differing(kin)
        if len({repr([g.settings.get(n) for n in names if n != "eval_every"]) for g in kin}) == len(
            kin
        ):
            names = [name for name in names if name != "eval_every"]  # It follows from the others.
        told_by = (f"{name}={spell(group.settings.get(name, 'unset'))}" for name in names)
        group.label = " ".join([algo, *told_by])
        group.members.sort(key=lambda member: member.seed or 0)
    return sorted(groups.values(), key=lambda g: (g.env, math.inf if g.score is None else -g.score))


def differing(groups: Sequence[Group]) -> list[str]:
    """The settings that are not the same in all of these."""
    names = dict.fromkeys(name for group in groups for name in group.settings)
    return [name for name in names if len({repr(group.settings.get(name)) for group in groups}) > 1]


def by_environment(groups: Sequence[Group]) -> dict[str, list[Group]]:
    return {env: [each for each in groups if each.env == env] for env in (g.env for g in groups)}


def as_table(groups: Sequence[Group]) -> str:
    lines = []
    for env, own in by_environment(groups).items():
        rows = [[env, *HEADINGS[1:]], *(group.cells() for group in own)]
        # A name must not be able to steer the terminal.
        rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines += [
            "   ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows
        ]
        lines.append("")
    return "\n".join(lines)


def as_data(groups: Sequence[Group]) -> list[dict[str, Any]]:
    return [
        {
            "env": group.env,
            "label": group.label,
            "score": group.score,
            "interval": group.interval,
            "runs": [
                {"run_dir": str(each.folder.given_path), "seed": each.seed, "score": each.score}
                for each in group.members
            ],
        }
        for group in groups
    ]


def _score(folder: RunFolder, name: str) -> float | None:
    """A run of `canter unity` or of an Agent has no final evaluation, so its training speaks."""
    if result := folder.record.get("result"):
        return result["by_policy"].get(name, {}).get("mean_return")
    if not (folder.record.get("unity") or folder.record.get("agent")):
        return None
    means = list(read_rows(folder.metrics_file, name, "mean_return"))
    return means[-1][0] if means else None
