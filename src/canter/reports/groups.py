"""Sorts runs into groups that differ only in their seeds, and scores each group."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from canter.config.algorithms import algorithm_in
from canter.envs.contract import DEFAULT_BEHAVIOR
from canter.experiments.grids import spell
from canter.reports.listing import Listed
from canter.reports.statistics import bootstrap_interval, interquartile_mean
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
    absent: list[Listed] = field(default_factory=list)  # Runs of which nothing is saved.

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
        counts = Counter({"unfinished": len(self.members) - len(self.scores)})
        counts.update(map(absence, self.absent))
        notes = [f"(+{count} {status})" for status, count in counts.items() if count]
        if len({member.seed for member in self.members}) < len(self.members):
            notes.append("(a seed repeats)")
        interval = self.interval
        return [
            self.label,
            " ".join([str(len(self.scores)), *notes]),
            number(self.score),
            " to ".join(map(number, interval)) if interval else "-",
        ]


HEADINGS = ["Settings", "Runs", "Final score (IQM)", "95% interval"]


def absence(run: Listed) -> str:
    return "not started" if run.failure is None else "failed"


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"


def compare(runs: Sequence[Listed]) -> list[Group]:
    """By environment, and within each, from the best down."""
    groups: dict[str, Group] = {}
    configs = [run.config for run in runs]
    # Those without a folder come last, and take their policies from a neighbour that has one.
    neighbours = {run.path.parent: run.folder for run in runs if run.folder}
    for run in sorted(runs, key=lambda run: run.folder is None):
        path, config, folder, _ = run
        env = environment_name(config)
        if not env:  # Only a sweep's runs are known to have had the same callable.
            is_swept = (path.resolve().parent / "sweep.json").exists()
            env = f"The environment of {path.parent if is_swept else path}"
        elif len({each["env"] for each in configs if environment_name(each) == env}) > 1:
            env = config["env"]
        ignored = ("env", "env_option", *_BESIDE_THE_POINT)
        settings = {name: value for name, value in config.items() if name not in ignored}
        settings |= {f"env_option.{k}": v for k, v in config.get("env_option", {}).items()}
        model = folder or neighbours.get(path.parent)
        settings |= {"encoder": "own"} if model and model.record.get("encoder") else {}
        for name in model.policy_names if model else [DEFAULT_BEHAVIOR]:
            own = settings | ({} if name == DEFAULT_BEHAVIOR else {"policy": name})
            group = groups.setdefault(repr((env, sorted(own.items()))), Group(env, own))
            if folder:
                group.members.append(Member(folder, name, config.get("seed"), _score(folder, name)))
            else:
                group.absent.append(run)
    for group in groups.values():
        algo = algorithm_in(group.settings)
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
            "runs": _runs_as_data(group),
        }
        for group in groups
    ]


def _runs_as_data(group: Group) -> list[dict[str, Any]]:
    rows: list[tuple[Any, ...]] = [
        (folder.given_path, seed, score, "unfinished" if score is None else "finished")
        for folder, _, seed, score in group.members
    ]
    rows += [(run.path, run.config.get("seed"), None, absence(run)) for run in group.absent]
    return [
        {"run_dir": str(path), "seed": seed, "score": score, "status": status}
        for path, seed, score, status in rows
    ]


def _score(folder: RunFolder, name: str) -> float | None:
    """A run of `canter unity` or of an Agent has no final evaluation, so its training speaks."""
    if result := folder.record.get("result"):
        return result["by_policy"].get(name, {}).get("mean_return")
    if not (folder.record.get("unity") or folder.record.get("agent")):
        return None
    means = list(read_rows(folder.metrics_file, name, "mean_return"))
    return means[-1][0] if means else None
