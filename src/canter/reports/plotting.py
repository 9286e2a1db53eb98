"""`canter.plot`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canter.config.values import read_as
from canter.errors import CanterError
from canter.runs.folder import RunFolder
from canter.runs.plots import Axis, plot_runs
from canter.training.api import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RunOrFolder = Run | str | os.PathLike[str]


def plot(
    runs: _RunOrFolder | Sequence[_RunOrFolder],
    out: str | os.PathLike[str] | None = None,
    *,
    x: Axis = "steps",
    info: Sequence[str] | None = None,
) -> "Figure":
    """Draw learning curves, and return the Matplotlib figure. A notebook shows it.

    Args:
        runs: A `Run` or a run folder, or a list of them.
        out: A .png, .svg or .pdf file to save it in.
        x: "steps" or "seconds".
        info: The numbers of the environment's `info` to draw. By default, the first five that vary.
    """
    if not isinstance(out, str | os.PathLike | None):
        raise CanterError(f"out must be the path of a .png, .svg or .pdf file, not {out!r}.")
    given: Sequence[Any] = runs if isinstance(runs, list | tuple) else [runs]
    if not given:
        raise CanterError("plot needs at least one run.")
    places = (run._folder.path if isinstance(run, Run) else run for run in given)
    folders = [folder for place in places for folder in RunFolder.open_all(place)]
    names = read_as("info", tuple[str, ...] | None, info)
    return plot_runs(folders, Path(out).expanduser() if out else None, read_as("x", Axis, x), names)
