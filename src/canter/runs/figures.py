"""What all of Canter's charts share. Importing this imports Matplotlib."""

import io
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import (
    EngFormatter,
    FixedLocator,
    FuncFormatter,
    MaxNLocator,
    PercentFormatter,
)

_FAR = 20  # Times the usual size of a chart's values.
_TINY = 1e-100  # Below this, the ratio of the largest value to the usual one may overflow.


class ShownFigure(Figure):
    """A figure that a notebook shows, without pyplot."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def tidy(axes: Any, in_steps: bool, ticks: int = 7) -> None:
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10]))
    if in_steps:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.tick_params(labelsize=9)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def scale_to_fit(axes: Any, is_rate: bool = False) -> None:
    """Choose the y axis. If a few values would flatten the rest, it turns logarithmic beyond the
    usual ones, which keep about half of the height. So no value is hidden."""
    if is_rate:
        axes.set_ylim(-0.04, 1.04)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        return
    values = np.concatenate([np.zeros(0), *(line.get_ydata() for line in axes.lines)])
    usual = np.percentile(np.abs(values), 70, method="lower") if len(values) else 0
    if not _TINY < _FAR * usual < np.abs(values).max(initial=0):
        return
    round_numbers = np.array([2, 5, 10, 20]) * 10.0 ** math.floor(math.log10(usual))
    edge = round_numbers[round_numbers >= 1.2 * usual][0]
    decades = math.log10(np.abs(values).max() / edge)
    axes.set_yscale("symlog", linthresh=edge, linscale=decades)
    axes.autoscale(axis="y")
    powers = np.arange(math.log10(edge) + 0.5, math.log10(edge) + decades + 2)
    beyond = 10 ** np.ceil(powers[:: math.ceil(decades / 4)])
    ticks = np.array([edge / 2, edge, *beyond])
    axes.yaxis.set_major_locator(FixedLocator([*-ticks[::-1], 0, *ticks]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.6g}"))
    axes.set_ylabel(f"{axes.get_ylabel()}\n(logarithmic beyond ±{edge:,.6g})".strip(), fontsize=9)
