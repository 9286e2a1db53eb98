"""Learning curves."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from canter.errors import CanterError
from canter.runs.folder import RunFolder, environment_name
from canter.runs.logs import read_rows
from canter.system.console import Warn
from canter.system.files import write_atomically

Axis = Literal["steps", "seconds"]
_MOST_POINTS = 60
_FORMATS = ("png", "svg", "pdf")


def plot_runs(folders: Sequence[RunFolder], out: Path, axis: Axis = "steps") -> None:
    """Draw each policy's training episodes as a line with a band, and its evaluations as dots."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import EngFormatter

    kind = out.suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise CanterError(f"A plot is saved as .png, .svg or .pdf. Give {out} such an ending.")
    figure = Figure(figsize=(7.5, 4.2), dpi=120)
    figure.subplots_adjust(left=0.11, right=0.97, bottom=0.12, top=0.92)
    axes = figure.add_subplot()
    curves = [(folder, name) for folder in folders for name in folder.policy_names]
    entries = []
    for index, (folder, name) in enumerate(curves):
        _draw(axes, folder, name, "step" if axis == "steps" else "seconds", f"C{index % 10}")
        if len(curves) > 1:
            parts = [_label(folder, folders)] if len(folders) > 1 else []
            parts += [name] if len(folder.policy_names) > 1 else []
            entries.append((Line2D([], [], color=f"C{index % 10}"), ": ".join(parts)))
    color = "C0" if len(curves) == 1 else "grey"
    label = "training episodes (mean, 10th to 90th percentile)"
    entries.append((Line2D([], [], color=color), label))
    entries.append((Line2D([], [], color=color, marker="o", markersize=4, ls=":"), "evaluation"))
    legend = axes.legend(*zip(*entries, strict=True), fontsize=8, edgecolor="none", loc="best")
    # Names come from the user, so a pair of dollar signs must not start a formula.
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.set_title(_title(folders), loc="left", fontsize=11, parse_math=False)
    axes.set(xlabel=axis.title(), ylabel="Return", xlim=(0, None))
    if axis == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)

    picture = io.BytesIO()
    figure.savefig(picture, format=kind)
    write_atomically(out, picture.getvalue())


def draw_curve(folder: RunFolder, warn: Warn) -> None:
    """Write the run's curve.png. A failure only warns, so that the run keeps its result."""
    try:
        plot_runs([folder], folder.curve_file)
    except Exception as error:
        cause = str(error) if isinstance(error, CanterError) else f"{error!r}."
        warn(f"The learning curve was not drawn. {cause} `canter plot` tries again.")


def _points(path: Path, name: str, *columns: str) -> np.ndarray:
    """Return the finite points [rows, 2] by x, since a spreadsheet may have reordered them."""
    pair: Any = np.dtype((float, 2))
    points = np.fromiter(read_rows(path, name, *columns), pair)
    points = points[np.isfinite(points).all(axis=1)]
    return points[np.argsort(points[:, 0], kind="stable")]


def _draw(axes: Any, folder: RunFolder, name: str, column: str, color: str) -> None:
    episodes = _points(folder.episodes_file, name, column, "return")
    if len(episodes):
        edges = np.linspace(0, episodes[-1, 0], min(_MOST_POINTS, len(episodes) // 4 + 2))[1:-1]
        groups = list(filter(len, np.split(episodes, np.searchsorted(episodes[:, 0], edges))))
        x, mean = np.array([group.mean(axis=0) for group in groups]).T
        low, high = np.array([np.percentile(group[:, 1], (10, 90)) for group in groups]).T
        axes.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)
        axes.plot(x, mean, color=color, marker="." if len(x) == 1 else "")
    scores = _points(folder.metrics_file, name, column, "eval_return")
    axes.plot(*scores.T, color=color, marker="o", markersize=4, linestyle=":", linewidth=1)


def _label(folder: RunFolder, folders: Sequence[RunFolder]) -> str:
    names = [other.path.name for other in folders]
    return folder.path.name if len(set(names)) == len(names) else str(folder.given_path)


def _title(folders: Sequence[RunFolder]) -> str:
    configs = [folder.read_config() for folder in folders]
    envs = dict.fromkeys(environment_name(config) for config in configs)
    algos = dict.fromkeys(str(config.get("algo", "")).upper() for config in configs)
    return " on ".join(filter(None, (", ".join(algos), ", ".join(filter(None, envs)))))
