"""A policy's actions beside the logged ones."""

import io
from pathlib import Path

import numpy as np

from canter.policy.architecture import Architecture
from canter.policy.columns import Column
from canter.policy.spaces import field_name, walk
from canter.system.files import write_atomically
from canter.system.text import plain_line

_MOST_ACTIONS, _STEPS, _MOST_TICKS = 8, 200, 12


def draw_actions(
    out: Path, architecture: Architecture, logged: np.ndarray, own: np.ndarray
) -> None:
    """From samples. Each action has its first steps, and how often it takes each value."""
    from canter.runs.figures import ShownFigure, tidy

    columns = architecture.columns.actions if architecture.columns else ()
    columns = columns or tuple(
        Column(field_name((*path, *[index] * (leaf.size > 1)), "action"))
        for path, leaf in walk(architecture.action_space)
        for index in range(leaf.size)
    )
    values = [
        np.hstack([leaf.reshape(len(leaf), -1) for leaf in architecture.actions.write(samples)])
        for samples in (logged, own)
    ]
    shown = columns[:_MOST_ACTIONS]
    figure = ShownFigure(figsize=(9, 0.6 + 2 * len(shown)), dpi=120, layout="constrained")
    rows = figure.subplots(len(shown), 2, squeeze=False, sharey="row", width_ratios=[4, 1])
    for place, (column, (steps, shares)) in enumerate(zip(shown, rows, strict=True)):
        low, high = values[0][:, place].min(), values[0][:, place].max()
        bins = np.arange(low - 0.5, high + 1) if column.labels else 30
        for each, color, label in zip(values, ("grey", "C0"), ("logged", "policy"), strict=True):
            steps.plot(each[:_STEPS, place], color=color, lw=1, drawstyle="steps-post", label=label)
            shares.hist(each[:, place], bins, orientation="horizontal", color=color, alpha=0.5)
        if 0 < len(column.labels) <= _MOST_TICKS:
            labels = [plain_line(str(own)[:20]) for own in column.labels]
            steps.set_yticks(np.arange(len(labels)) + column.first_code, labels, parse_math=False)
        steps.set_title(plain_line(column.name), loc="left", fontsize=10, parse_math=False)
        for axes in (steps, shares):
            tidy(axes, False, 7 if axes is steps else 3)
    rows[0, 0].legend(fontsize=8, edgecolor="none")
    rows[-1, 0].set_xlabel("Held-out steps")
    rows[-1, 1].set_xlabel("Count of all")
    figure.savefig(picture := io.BytesIO(), format="png")
    write_atomically(out, picture.getvalue())
