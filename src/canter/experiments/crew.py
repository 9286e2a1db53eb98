"""Drives an engine: hands out jobs, shows one progress line for all, and stops them in order."""

import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from canter.envs.source import Source
from canter.errors import CanterError
from canter.experiments.engines import Engine, open_engine
from canter.experiments.jobs import Job, Outcome, Report
from canter.remote.shipping import pickled
from canter.system.console import Console
from canter.system.signals import STOP_SIGNALS, Interrupted, handling


class _Status(NamedTuple):
    progress: float
    text: str

    def __str__(self) -> str:
        return self.text


class Crew:
    def __init__(self, engine: Engine, console: Console, encoder: Any) -> None:
        self.engine, self.console, self._encoder = engine, console, pickled(encoder)
        self.signal_number: int | None = None
        self.active: dict[str, Report | None] = {}  # Submitted jobs, each with its latest report.
        self._warned: set[str] = set()
        self.count("runs", 0)

    def count(self, unit: str, total: int, done: int = 0) -> None:
        """Start the progress line anew. With a total of 0 there is none."""
        self.console.close()
        self._unit, self._total, self._done, self._steps = unit, total, done, 0
        self._started = time.perf_counter(), done

    def submit(
        self,
        name: str,
        kind: Any,
        source: Source,
        settings: Mapping[str, Any],
        out: Path | None = None,
        suits_gpu: bool = False,
    ) -> None:
        packed = self.engine.pack(source)
        self.engine.submit(Job(name, kind, packed, settings, self._encoder, out, suits_gpu))
        self.active[name] = None

    def events(self) -> Iterator[tuple[str, Report | Outcome]]:
        """Until no job is left. After a signal, raises once they have all saved and stopped."""
        stopping: set[str] = set()
        while self.active:
            for name in self.active.keys() - stopping if self.signal_number else ():
                self.engine.stop(name)
                stopping.add(name)
            for name, event in self.engine.events():
                if isinstance(event, str):
                    if event not in self._warned:  # Most come from every seed.
                        self.console.warn(f"{name}: {event}")
                    self._warned.add(event)
                elif name in self.active:
                    self._note(name, event)
                    yield name, event
            if self._total and not self.signal_number:
                self.console.show(self._status(), final=not self.active)
        if self.signal_number:
            raise Interrupted("Stopped.", self.signal_number)

    def stop_all(self) -> None:
        """Waits until they have saved. It shows nothing, since the terminal may have closed."""
        for name in self.active:
            self.engine.stop(name)
        while self.engine.is_busy():
            self.engine.events()

    def _note(self, name: str, event: Report | Outcome) -> None:
        if isinstance(event, Report):
            earlier, self.active[name] = self.active[name], event
            self._steps += max(0, event.steps - (earlier.steps if earlier else 0))
        else:
            del self.active[name]
            self._done += 1

    def _status(self) -> _Status:
        reports = [report for report in self.active.values() if report]
        done = self._done + sum(report.progress for report in reports)
        seconds, gained = time.perf_counter() - self._started[0], done - self._started[1]
        text = f"{self._done} of {self._total} {self._unit} done, {len(reports)} going"
        if gained:
            left = timedelta(seconds=round(seconds * (self._total - done) / gained))
            text += f", {self._steps / seconds:,.0f} steps/s, {left} left"
        return _Status(done / self._total, text)


@contextmanager
def open_crew(ray: str | None, console: Console, encoder: Any, source: Source) -> Iterator[Crew]:
    """A signal to stop, or an error here, lets each run save. A second Ctrl-C does not wait."""
    if source.is_ready_made:
        raise CanterError(
            "Each run needs an environment of its own. Pass a function that makes it."
        )
    with open_engine(ray) as engine, closing(console):
        crew = Crew(engine, console, encoder)

        def on_signal(number: int, frame: Any) -> None:
            if crew.signal_number and number == signal.SIGINT:
                raise Interrupted("Stopped.", number)
            crew.signal_number = number

        try:
            with handling(dict.fromkeys(STOP_SIGNALS, on_signal)):
                try:
                    yield crew
                except Exception:
                    with suppress(Exception):  # The engine may be what failed.
                        crew.stop_all()
                    raise
        except KeyboardInterrupt as interruption:
            interruption.add_note("The same command carries on from here.")
            raise
