"""Sorts runs into groups that differ only in their seeds, and scores each group."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canter.config.algorithms import algorithm_in
from canter.envs.contract import DEFAULT_BEHAVIOR
from canter.experiments.grids import spell
from canter.reports import tasks
from canter.reports.baselines import GroupBaseline, summarized
from canter.reports.listing import Listed
from canter.reports.statistics import interquartile_mean, interval
from canter.runs.baselines import BaselineScore
from canter.runs.folder import RunFolder
from canter.runs.logs import read_points
from canter.runs.results import baselines_in, is_number, result_in
from canter.system.text import plain_line


class Member(NamedTuple):
    """One policy of one run."""

    folder: RunFolder
    policy: str
    seed: int | None
    score: float | None  # None until it has finished.
    baselines: Sequence[BaselineScore] = ()


@dataclass
class RunGroup:
    env: str
    settings: dict[str, Any]  # Includes "policy" and "env_option.NAME" where they apply.
    members: list[Member] = field(default_factory=list)
    label: str = ""
    absent: list[Listed] = field(default_factory=list)  # A sweep's runs that have saved nothing.

    @property
    def scores(self) -> np.ndarray:
        return np.array([member.score for member in self.members if member.score is not None])

    @property
    def score(self) -> float | None:
        return float(interquartile_mean(self.scores)) if len(self.scores) else None

    @property
    def interval(self) -> list[float] | None:
        return interval(self.scores).tolist() if len(self.scores) > 1 else None

    @property
    def own_numbers(self) -> dict[str, float]:
        """The IQM of the final success rates, and of each "info/NAME"."""
        values: dict[str, list[float]] = {}
        for member in self.members:
            result = result_in(member.folder) or {}
            of_policy = result.get("by_policy", {}).get(member.policy, {})
            own = {"success_rate": of_policy.get("success_rate")}
            own |= {name: result.get(name) for name in ("mean_cost", "action_change")}
            own |= {f"info/{name}": mean for name, mean in result.get("info", {}).items()}
            for name in (name for name in own if is_number(own[name])):
                values.setdefault(name, []).append(own[name])
        return {name: float(interquartile_mean(np.array(own))) for name, own in values.items()}

    @property
    def baselines(self) -> list[GroupBaseline]:
        return summarized([own for member in self.members for own in member.baselines])

    def cells(self) -> list[str]:
        """Return the group's row of the table, in the order of HEADINGS."""
        counts = Counter(_status(own) for own in self.members if own.score is None)
        counts.update(map(absence, self.absent))
        notes = [f"(+{count} {status})" for status, count in counts.items()]
        results = [result_in(own.folder) or {} for own in self.members]
        if any(result.get("cut_episodes") for result in results):
            notes.append("(episodes were cut off)")
        if over := sum(result.get("within_limits") is False for result in results):
            notes.append(f"({over} over a limit)")
        if len({member.seed for member in self.members}) < len(self.members):
            notes.append("(a seed repeats)")
        return [
            self.label,
            " ".join([str(len(self.scores)), *notes]),
            number(self.score),
            _span(self.interval),
        ]


HEADINGS = ["Settings", "Runs", "Final score (IQM)", "95% interval"]
BASELINE_HEADINGS = ["Settings", "Compared with", "Its score", "Difference", "95% interval"]


def baseline_cells(own: GroupBaseline) -> list[str]:
    """A row in the order of BASELINE_HEADINGS, without the first."""
    title = own.title + " (episodes were cut off)" * bool(own.cut_episodes)
    return [title, number(own.score), number(own.difference), _span(own.interval)]


def _span(interval: Sequence[float] | None) -> str:
    return " to ".join(map(number, interval)) if interval else "-"


def _status(member: Member) -> str:
    if member.score is not None:
        return "finished"
    record = member.folder.record  # These two kinds of run may have had no environment.
    return "unscored" if record.get("estimate") or record.get("imported") else "unfinished"


def absence(run: Listed) -> str:
    return "not started" if run.failure is None else "failed"


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"


def compare(runs: Sequence[Listed], played: Mapping[Path, BaselineScore] = {}) -> list[RunGroup]:
    """Group the runs, and sort the groups by environment and then from the best score down.

    `played` has a baseline for some runs' folders, besides those that they were saved with.
    """
    groups: dict[str, RunGroup] = {}
    # A run without a folder comes last, and takes its policies' names from a run beside it.
    neighbours = {run.path.parent: run.folder for run in runs if run.folder}
    runs = sorted(runs, key=lambda run: run.folder is None)
    titles = tasks.titles(runs)
    versions = tasks.versions(runs, titles)
    for run, env, version in zip(runs, titles, versions, strict=True):
        config, folder = run.config, run.folder
        template = folder or neighbours.get(run.path.parent)
        settings = tasks.identity(run, template) | version
        for name in template.policy_names if template else [DEFAULT_BEHAVIOR]:
            identity = settings | ({} if name == DEFAULT_BEHAVIOR else {"policy": name})
            group = groups.setdefault(
                repr((env, sorted(identity.items()))), RunGroup(env, identity)
            )
            if folder:
                met = filter(None, (*baselines_in(folder).values(), played.get(folder.path)))
                baselines = list({own.name: own.of_policy(name) for own in met}.values())
                seed, score = config.get("seed"), _score(folder, name)
                group.members.append(Member(folder, name, seed, score, baselines))
            else:
                group.absent.append(run)
    for group in groups.values():
        algo = algorithm_in(group.settings)
        peers = [g for g in groups.values() if (g.env, g.settings.get("algo")) == (group.env, algo)]
        names = differing(peers)
        # These follow from other settings, so they are shown only if nothing else differs.
        others = [name for name in names if name not in ("eval_every", "long_gae_lambda")]
        if len({repr([g.settings.get(name) for name in others]) for g in peers}) == len(peers):
            names = others
        # Between algorithms, other settings differ anyway. A difference of task must still show.
        neighbours_in_table = [other for other in groups.values() if other.env == group.env]
        of_task = filter(tasks.defines_task, differing(neighbours_in_table))
        names = list(dict.fromkeys([*names, *of_task]))
        pairs = (f"{name}={spell(group.settings.get(name, 'unset'))}" for name in names)
        group.label = " ".join([algo, *pairs])
        group.members.sort(key=lambda member: member.seed or 0)
    return sorted(groups.values(), key=lambda g: (g.env, math.inf if g.score is None else -g.score))


def differing(groups: Sequence[RunGroup]) -> list[str]:
    """Return the names of the settings that differ between the groups."""
    names = dict.fromkeys(name for group in groups for name in group.settings)
    return [name for name in names if len({repr(group.settings.get(name)) for group in groups}) > 1]


def by_environment(groups: Sequence[RunGroup]) -> dict[str, list[RunGroup]]:
    envs = (group.env for group in groups)
    return {env: [group for group in groups if group.env == env] for env in envs}


def as_table(groups: Sequence[RunGroup]) -> str:
    lines = []
    for env, env_groups in by_environment(groups).items():
        lines += _aligned([[env, *HEADINGS[1:]], *(group.cells() for group in env_groups)])
        rows = [
            [group.label, *baseline_cells(own)] for group in env_groups for own in group.baselines
        ]
        lines += _aligned([[env, *BASELINE_HEADINGS[1:]], *rows]) if rows else []
    return "\n".join(lines)


def _aligned(rows: list[list[str]]) -> list[str]:
    rows = [list(map(plain_line, row)) for row in rows]  # Now, so that the columns line up.
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["   ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows]
    return [*lines, ""]


def as_data(groups: Sequence[RunGroup]) -> list[dict[str, Any]]:
    return [
        {
            "env": group.env,
            "label": group.label,
            "score": group.score,
            "interval": group.interval,
            **group.own_numbers,
            "baselines": [own._asdict() for own in group.baselines],
            "runs": _runs_as_data(group),
        }
        for group in groups
    ]


def _runs_as_data(group: RunGroup) -> list[dict[str, Any]]:
    rows: list[tuple[Any, ...]] = [
        (own.folder.given_path, own.seed, own.score, _status(own)) for own in group.members
    ]
    rows += [(run.path, run.config.get("seed"), None, absence(run)) for run in group.absent]
    return [
        {"run_dir": str(path), "seed": seed, "score": score, "status": status}
        for path, seed, score, status in rows
    ]


def _score(folder: RunFolder, name: str) -> float | None:
    """Return the final score. Unity and Agent runs have none, so use their last training mean."""
    if result := result_in(folder):
        return result["by_policy"].get(name, {}).get("mean_return")
    if not (folder.record.get("unity") or folder.record.get("agent")):
        return None
    means = read_points(folder.metrics_file, name, "step", "mean_return")
    return float(means[-1, 1]) if len(means) else None
