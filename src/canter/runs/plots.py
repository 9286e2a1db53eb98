"""Learning curves."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from canter.errors import CanterError, cause_of
from canter.runs.folder import RunFolder, environment_name
from canter.runs.limits import LIMIT_COLUMNS
from canter.runs.logs import is_info, read_points, read_table
from canter.runs.results import baselines_in, unsaved_in
from canter.system.console import Warn
from canter.system.files import write_atomically
from canter.system.text import plain_line

SIGNATURE = "Drawn by Canter"
Axis = Literal["steps", "seconds"]
SUCCESS_TITLE = "Success rate"
_OWN_PANELS = {
    "success_rate": SUCCESS_TITLE,
    "mean_cost": "Cost of an episode",
    "over_limit_rate": "Episodes over the limit",
    "action_change": "Change of actions",
    "rating": "Rating",
    "win_rate": "Win rate",
    "draw_rate": "Draw rate",
    "loss_rate": "Loss rate",
    "cloning_loss": "Cloning loss",
    "held_out_loss": "Held-out loss",
}
_MOST_POINTS, _MOST_INFO_PANELS = 60, 5
_FORMATS = ("png", "svg", "pdf")


def plot_runs(
    folders: Sequence[RunFolder],
    out: Path | None,
    axis: Axis = "steps",
    info: Sequence[str] | None = None,
) -> Any:
    """Draw the return, and below it any success rate and `info`. Returns the Matplotlib figure."""
    from canter.runs.figures import ShownFigure, scale_to_fit, tidy

    kind = out.suffix.lower().removeprefix(".") if out else "png"
    if kind not in _FORMATS:
        raise CanterError(f"A plot is saved as .png, .svg or .pdf. Give {out} such an ending.")
    column = "step" if axis == "steps" else "seconds"
    panels = other_panels([folder.metrics_file for folder in folders], info)
    across = min(len(panels), 2 if len(panels) == 4 else 3) or 1
    rows = math.ceil(len(panels) / across)
    figure = ShownFigure(figsize=(7.5, 4.2 + 1.9 * rows), dpi=120, layout="constrained")
    grid = figure.add_gridspec(1 + rows, across, height_ratios=[2.6] + [1] * rows)
    main = figure.add_subplot(grid[0, :])
    others = [figure.add_subplot(grid[1 + at // across, at % across]) for at in range(len(panels))]
    curves = [(folder, name) for folder in folders for name in folder.policy_names]
    for index, (folder, name) in enumerate(curves):
        color, metrics = f"C{index % 10}", folder.metrics_file
        _draw_episodes(main, read_points(folder.episodes_file, name, column, "return"), color)
        _draw_evaluations(main, read_points(metrics, name, column, "eval_return"), color)
        for axes, metric in zip(others, panels.values(), strict=True):
            axes.plot(*read_points(metrics, name, column, metric).T, color=color)
            _draw_evaluations(axes, read_points(metrics, name, column, f"eval_{metric}"), color)
            for limit in (own for own, names in LIMIT_COLUMNS.items() if metric == names[0]):
                axes.plot(*read_points(metrics, name, column, limit).T, color="red", ls="--", lw=1)
    _add_legend(main, folders, curves, _draw_baselines(main, curves))
    main.set(ylabel="Return")
    for axes, title in zip([main, *others], [_title(folders), *panels], strict=True):
        # Names come from the user, so a pair of dollar signs must not start a formula.
        size = 11 if axes is main else 9
        axes.set_title(plain_line(title), loc="left", fontsize=size, parse_math=False)
        axes.set_xlabel(axis.title(), fontsize=10 if axes is main else 8)
        tidy(axes, axis == "steps", 7 if axes is main else 4)
        scale_to_fit(axes, is_rate=panels.get(title, "").endswith("_rate") and "/" not in title)
    if out:
        picture = io.BytesIO()
        figure.savefig(picture, format=kind, metadata={"Creator": SIGNATURE})
        write_atomically(out, picture.getvalue())
    return figure


def other_panels(files: Sequence[Path], info: Sequence[str] | None = None) -> dict[str, str]:
    """The columns to draw beside the return, by their titles. Without `info`, those are the first
    few of the environment's numbers that ever change."""
    values: dict[str, set[float]] = {}
    for table in (read_table(file) for file in files if file.exists()):
        for name in (n for n in table if is_info(n) or n.removeprefix("eval_") in _OWN_PANELS):
            known = table[name][np.isfinite(table[name])]
            values.setdefault(name.removeprefix("eval_"), set()).update(known.tolist())
    names = [name.removeprefix("info/") for name in values if name.startswith("info/")]
    for name in (name for name in info or () if name not in names):
        found = f"These runs have {', '.join(names)}." if names else "These runs have none."
        raise CanterError(f"There is no number called {name!r} in info. {found}")
    if info is None:
        info = [name for name in names if len(values[f"info/{name}"]) > 1][:_MOST_INFO_PANELS]
    own = {title: name for name, title in _OWN_PANELS.items() if values.get(name)}
    return own | {f"info/{name}": f"info/{name}" for name in info}


def _draw_baselines(axes: Any, curves: Sequence[tuple[RunFolder, str]]) -> list[tuple[Any, str]]:
    """A level line for each, in its run's colour if there are several. Returns their legend."""
    entries: dict[str, Any] = {}
    for index, (folder, name) in enumerate(curves):
        for kind, own in baselines_in(folder).items():
            style = "--" if kind == "random_play" else "-."
            color = f"C{index % 10}" if len(curves) > 1 else "grey"
            line = axes.axhline(own.of_policy(name).mean_return, color=color, ls=style, lw=1)
            entries.setdefault(own.title, line)
    return [(line, title) for title, line in entries.items()]


def _add_legend(
    axes: Any,
    folders: Sequence[RunFolder],
    curves: Sequence[tuple[RunFolder, str]],
    others: Sequence[tuple[Any, str]],
) -> None:
    from matplotlib.lines import Line2D

    entries = []
    for index, (folder, name) in enumerate(curves if len(curves) > 1 else ()):
        parts = [_label(folder, folders)] if len(folders) > 1 else []
        parts += [name] if len(folder.policy_names) > 1 else []
        entries.append((Line2D([], [], color=f"C{index % 10}"), ": ".join(parts)))
    color = "C0" if len(curves) == 1 else "grey"
    label = "training episodes (mean, 10th to 90th percentile)"
    entries.append((Line2D([], [], color=color), label))
    label = "held-out evaluation" if all(map(_has_held_out, folders)) else "evaluation"
    entries.append((Line2D([], [], color=color, marker="o", markersize=4, ls=":"), label))
    # The names are set afterwards, since Matplotlib may leave out one that begins with "_".
    lines, labels = zip(*entries, *others, strict=True)
    legend = axes.legend(lines, ["-"] * len(lines), fontsize=8, edgecolor="none", loc="best")
    legend.set_in_layout(False)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=plain_line(label), parse_math=False)


def _has_held_out(folder: RunFolder) -> bool:
    config = folder.read_config()
    is_named = config.get("eval_env") or config.get("eval_env_option")
    return bool(is_named) or "eval_env" in unsaved_in(folder)


def draw_curve(folder: RunFolder, warn: Warn) -> None:
    """Write the run's curve.png. A failure only warns, so that the run keeps its result."""
    try:
        plot_runs([folder], folder.curve_file)
    except Exception as error:
        cause = cause_of(error)
        warn(f"The learning curve was not drawn. {cause} `canter plot` tries again.")


def _draw_episodes(axes: Any, episodes: np.ndarray, color: str) -> None:
    if len(episodes):
        edges = np.linspace(0, episodes[-1, 0], min(_MOST_POINTS, len(episodes) // 4 + 2))[1:-1]
        groups = list(filter(len, np.split(episodes, np.searchsorted(episodes[:, 0], edges))))
        x, mean = np.array([group.mean(axis=0) for group in groups]).T
        low, high = np.array([np.percentile(group[:, 1], (10, 90)) for group in groups]).T
        axes.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)
        axes.plot(x, mean, color=color, marker="." if len(x) == 1 else "")


def _draw_evaluations(axes: Any, scores: np.ndarray, color: str) -> None:
    axes.plot(*scores.T, color=color, marker="o", markersize=4, linestyle=":", linewidth=1)


def _label(folder: RunFolder, folders: Sequence[RunFolder]) -> str:
    names = [other.path.name for other in folders]
    return folder.path.name if len(set(names)) == len(names) else str(folder.given_path)


def _title(folders: Sequence[RunFolder]) -> str:
    configs = [folder.read_config() for folder in folders]
    envs = dict.fromkeys(environment_name(config) for config in configs)
    algos = dict.fromkeys(str(config.get("algo", "")).upper() for config in configs)
    return " on ".join(filter(None, (", ".join(algos), ", ".join(filter(None, envs)))))
