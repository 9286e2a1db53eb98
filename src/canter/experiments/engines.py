"""Where jobs run: in processes on this machine, or on a Ray cluster."""

import queue
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from canter.envs.source import Source
from canter.experiments.jobs import Event, Job, Outcome
from canter.remote.local import cause_of_death, forward_replies, launch, send
from canter.remote.shipping import PackedSource
from canter.system.machine import available_cores

POLL_SECONDS = 0.1


class Engine(Protocol):
    cores: int

    def pack(self, source: Source) -> PackedSource: ...

    def submit(self, job: Job) -> None:
        """It starts once there are cores for it."""

    def stop(self, name: str) -> None:
        """Ask a job to save and end. It still has an Outcome."""

    def events(self) -> list[Event]:
        """Waits a moment for some."""

    def is_busy(self) -> bool:
        """Whether any job is waiting or at work."""

    def close(self) -> None: ...


@contextmanager
def open_engine(ray: str | None) -> Iterator[Engine]:
    if ray is None:
        with closing(LocalEngine(available_cores())) as engine:
            yield engine
        return
    from canter.experiments.ray_engine import RayEngine
    from canter.remote.cluster import connected

    with connected(ray, available_cores()) as module, closing(RayEngine(module)) as cluster:
        yield cluster


@dataclass(eq=False)
class _Runner:
    process: "subprocess.Popen[bytes]"
    threads: int  # JAX's number is fixed for the life of a process.
    job: Job | None = None

    def order(self, job: Job | None) -> None:
        with suppress(OSError):  # Its death is reported among its replies.
            send(self.process.stdin, job)

    def dismiss(self) -> None:
        with suppress(OSError):
            self.process.stdin.close()  # type: ignore[union-attr]


class LocalEngine:
    """A crash takes one run with it, which is why this is no `concurrent.futures` pool."""

    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._waiting: deque[Job] = deque()
        self._runners: list[_Runner] = []
        self._dismissed: list[_Runner] = []
        self._replies: queue.SimpleQueue = queue.SimpleQueue()
        self._unstarted: list[Event] = []

    def pack(self, source: Source) -> PackedSource:
        return PackedSource.of(source)

    def submit(self, job: Job) -> None:
        self._waiting.append(job)

    def stop(self, name: str) -> None:
        for job in [job for job in self._waiting if job.name == name]:
            self._waiting.remove(job)
            self._unstarted.append((name, Outcome("stopped", None)))
        for runner in self._runners:
            if runner.job and runner.job.name == name:
                runner.order(None)

    def events(self) -> list[Event]:
        events, self._unstarted = self._unstarted, []
        self._start_what_fits()
        with suppress(queue.Empty):
            runner, kind, event = self._replies.get(timeout=0 if events else POLL_SECONDS)
            if kind == "died" and runner in self._runners:
                self._dismiss(runner)
                cause = cause_of_death(runner.process)
                advice = "The environment may have crashed, or the machine may be out of memory."
                event = Outcome("failed", f"Its process {cause}. {advice}")
            if runner.job is not None:
                events.append((runner.job.name, event))
                if isinstance(event, Outcome):
                    runner.job = None
                    if event.changed_process:
                        self._dismiss(runner)
        return events

    def is_busy(self) -> bool:
        return bool(self._waiting) or any(runner.job for runner in self._runners)

    def close(self) -> None:
        """A run that is still going saves a checkpoint first."""
        for runner in list(self._runners):
            self._dismiss(runner)
        try:
            for runner in self._dismissed:
                if runner.job is not None:
                    runner.process.wait()
        finally:
            for runner in self._dismissed:
                runner.process.kill()
                runner.process.wait()

    def _start_what_fits(self) -> None:
        while self._waiting:
            used = sum(runner.job.cores for runner in self._runners if runner.job)
            if used and used + self._waiting[0].cores > self.cores:
                return
            job = self._waiting.popleft()
            runner = self._idle_runner(job.threads)
            runner.job = job
            runner.order(job)

    def _idle_runner(self, threads: int) -> _Runner:
        idle = [runner for runner in self._runners if runner.job is None]
        if warm := next((runner for runner in idle if runner.threads == threads), None):
            return warm
        if idle and len(self._runners) >= self.cores:
            self._dismiss(idle[0])
        # In a session of its own, it hears of Ctrl-C once, and from here.
        process = launch(
            "canter.experiments.runner",
            threads,
            starts_jax=True,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._runners.append(runner := _Runner(process, threads))
        forward_replies(process, runner, self._replies)
        with suppress(OSError):
            send(process.stdin, sys.path)
        return runner

    def _dismiss(self, runner: _Runner) -> None:
        runner.dismiss()
        self._runners.remove(runner)
        # A long sweep may get through thousands.
        self._dismissed = [each for each in self._dismissed if each.process.poll() is None]
        self._dismissed.append(runner)
