"""What a run tells its user, on stderr: a live bar on a terminal, and plain lines elsewhere."""

import math
import sys
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from canter.system.text import plain_line, plain_lines

Warn = Callable[[str], None]

_SECONDS_BETWEEN_FRAMES = 0.1
_SECONDS_BETWEEN_LINES = 5.0


class WarnOnce:
    """Passes on only the first warning about each subject. The default subject is the text."""

    def __init__(self, warn: Warn) -> None:
        self._warn = warn
        self._subjects: set[Hashable] = set()

    def __call__(self, text: str, subject: Hashable = None) -> None:
        subject = text if subject is None else subject
        if subject not in self._subjects:
            self._subjects.add(subject)
            self._warn(text)


class Progress(Protocol):
    """What `Console.show` displays: `progress` from 0 to 1, followed by `str()` of the object."""

    @property
    def progress(self) -> float: ...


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
        text = plain_line(str(status))
        if not self._live:
            self._print(f"{status.progress:4.0%}  {text}")
            return
        with self._printing():
            if self._bar is None:
                self._bar = _make_bar()
                self._bar.start()
            (task,) = self._bar.task_ids
            self._bar.update(task, completed=status.progress, description=text, refresh=True)

    def close(self) -> None:
        if self._bar is not None:
            with suppress(OSError):
                self._bar.stop()
            self._bar = None

    def _print(self, text: str) -> None:
        if sys.stderr is None:  # `print` would fall back on stdout, which is for results.
            return
        text = plain_lines(text)
        with self._printing():
            if self._bar is None:
                print(text, file=sys.stderr, flush=True)
            else:
                self._bar.console.print(text, markup=False, highlight=False, emoji=False)

    @contextmanager
    def _printing(self) -> Iterator[None]:
        """Ignore a closed terminal or pipe, which is no reason to lose a run."""
        try:
            yield
        except OSError:
            self._live = False  # The bar would buffer every frame that it could not draw.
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
        redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
    )
    bar.add_task("", total=1.0)
    return bar


class QuietConsole(Console):
    """Shows nothing, and hands each warning to a function."""

    def __init__(self, warn: Warn) -> None:
        super().__init__(quiet=True)
        self._on_warning = warn

    def warn(self, text: str) -> None:
        self._on_warning(text)
