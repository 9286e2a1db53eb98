"""What a run tells its user, on stderr: a live bar on a terminal, and plain lines elsewhere."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple, Protocol

Warn = Callable[[str], None]

_SECONDS_BETWEEN_FRAMES = 0.1
_SECONDS_BETWEEN_LINES = 5.0


class Progress(Protocol):
    """As text, it is the rest of the line."""

    @property
    def progress(self) -> float: ...


class Status(NamedTuple):
    progress: float  # From 0 to 1.
    steps: int
    steps_per_second: float
    seconds_left: float
    mean_returns: dict[str, float]  # Of each policy's last 100 episodes; NaN before the first.

    def __str__(self) -> str:
        named = len(self.mean_returns) > 1
        score = ", ".join(
            ("-" if math.isnan(value) else f"{value:,.2f}") + f" ({name})" * named
            for name, value in self.mean_returns.items()
        )
        return (
            f"{self.steps:,} steps, {self.steps_per_second:,.0f}/s, "
            f"{timedelta(seconds=math.ceil(self.seconds_left))} left, mean return {score}"
        )


class Console:
    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._live = sys.stderr is not None and sys.stderr.isatty()
        self._bar: Any = None
        self._shown_at = -math.inf

    def say(self, text: str) -> None:
        if not self._quiet:
            self._print(text)

    def warn(self, text: str) -> None:
        self._print(f"Warning: {text}")

    def show(self, status: Progress, final: bool = False) -> None:
        now = time.perf_counter()
        pause = _SECONDS_BETWEEN_FRAMES if self._live else _SECONDS_BETWEEN_LINES
        if self._quiet or (now - self._shown_at < pause and not final):
            return
        self._shown_at = now
        if not self._live:
            self._print(f"{status.progress:4.0%}  {status}")
            return
        with self._printing():
            if self._bar is None:
                self._bar = _make_bar()
                self._bar.start()
            (task,) = self._bar.task_ids
            self._bar.update(task, completed=status.progress, description=str(status), refresh=True)

    def close(self) -> None:
        if self._bar is not None:
            with suppress(OSError):
                self._bar.stop()
            self._bar = None

    def _print(self, text: str) -> None:
        with self._printing():
            if self._bar is None:
                print(text, file=sys.stderr, flush=True)
            else:
                self._bar.console.print(text, markup=False, highlight=False, emoji=False)

    @contextmanager
    def _printing(self) -> Iterator[None]:
        """A terminal or a pipe that has closed is no reason to lose a run."""
        try:
            yield
        except OSError:
            self._live = False  # The bar would hoard every frame that it could not draw.
            self.close()


def _make_bar() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Bar

    bar = Bar(
        TextColumn("{task.percentage:3.0f}%"),
        BarColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        redirect_stdout=sys.stdout.isatty(),
    )
    bar.add_task("", total=1.0)
    return bar
