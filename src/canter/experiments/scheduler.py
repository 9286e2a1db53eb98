"""Starts jobs when cores are free, here or on Ray, shows their progress, and stops them."""

import signal
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canter.config.config import tagged
from canter.config.declaration import Tag
from canter.config.values import is_object
from canter.envs.source import Source
from canter.errors import CanterError
from canter.experiments import transfer
from canter.experiments.jobs import Job, JobKind, JobPlan, JobProgress, JobResult, JobRunner
from canter.experiments.progress import ProgressLine
from canter.native import library
from canter.remote.cluster import connected
from canter.remote.local import SECONDS_TO_SAVE, LocalRemote
from canter.remote.protocol import Remote, Reply, close_all
from canter.remote.shipping import Code, Files, PackedSource, pickled
from canter.system.console import Console
from canter.system.machine import available_cores
from canter.system.signals import STOP_SIGNALS, Interrupted, handling

if TYPE_CHECKING:
    from canter.experiments.ray_jobs import RayJobs

WITHOUT_FORCE = "The same command without --force carries on from here."
_POLL_SECONDS = 0.05
_MOST_RETRIES = 5  # Ray cannot tell a lost node from an environment that crashes its process.


@dataclass
class _Attempt:
    job: Job
    remote: Remote
    losses: int = 0  # Of earlier attempts, since a checkpoint last came home.
    is_stopping: bool = False
    write_error: str | None = None  # Why its latest checkpoint could not be written here.


class Scheduler:
    """Each running job has a process to itself, so a crash takes only that job with it."""

    def __init__(
        self, console: Console, encoder: Any, cores: int, cluster: "RayJobs | None" = None
    ) -> None:
        self.console, self.cores = console, cores
        self.signal_number: int | None = None
        self.way_on = "The same command carries on from here."  # Said after a signal.
        self._encoder, self._cluster = pickled(encoder), cluster
        self._code: Code | None = None
        self._waiting: dict[str, Job] = {}  # On a cluster, they wait in Ray's queue instead.
        self._running: dict[str, _Attempt] = {}
        self._idle: dict[Remote, int] = {}  # Warm processes, and the threads that JAX has in each.
        self._events: deque[tuple[str, JobProgress | JobResult | str]] = deque()  # str: a warning.
        self._warned: set[str] = set()
        self._line: ProgressLine | None = None

    def count(self, unit: str, total: int, done: int = 0) -> None:
        """Start the progress line anew. With a total of 0 there is none."""
        self.console.close()
        self._line = ProgressLine(unit, total, done) if total else None

    def submit(
        self,
        name: str,
        kind: JobKind,
        source: Source,
        settings: Mapping[str, Any],
        out: Path | None = None,
        plan: JobPlan | None = None,
    ) -> None:
        if self._cluster and self._code is None:
            self._code = Code.of(source)
        packed = PackedSource.of(source, self._code)
        objects = {key: settings[key] for key in tagged(Tag.CODE) if is_object(settings.get(key))}
        plain = {key: value for key, value in settings.items() if key not in objects}
        sent = pickled(objects, " or ".join(objects)) if objects else b""
        job = Job(name, kind, packed, plain, self._encoder, out, objects=sent)
        if plan:
            job = replace(job, suits_gpu=plan.suits_gpu, threads_in_jax=plan.threads_in_jax)
        if self._cluster:
            self._running[name] = _Attempt(job, self._cluster.start(job))
        else:
            self._waiting[name] = job

    def stop(self, name: str) -> None:
        """Ask a job to save and end. It still has a JobResult."""
        if self._waiting.pop(name, None):
            self._events.append((name, JobResult("stopped")))
        elif (attempt := self._running.get(name)) and not attempt.is_stopping:
            attempt.is_stopping = True
            attempt.remote.stop()

    def events(self) -> Iterator[tuple[str, JobProgress | JobResult]]:
        """Until no job is left. After a signal, raises once they have all saved and stopped."""
        while self._waiting or self._running or self._events:
            if self.signal_number:
                self._stop_each()
            self._poll()
            while self._events:
                name, event = self._events.popleft()
                if not isinstance(event, str):
                    if self._line:
                        self._line.update(name, event)
                    yield name, event
                else:
                    self._warn(name, event)
            if self._line and not self.signal_number:
                self.console.show(self._line.status(), final=not (self._waiting or self._running))
        if self.signal_number:
            raise Interrupted("Stopped.", self.signal_number)

    def stop_all(self) -> None:
        """Waits until they have saved. It shows nothing, since the terminal may have closed."""
        self._stop_each()
        while self._running:
            self._poll()

    def close(self) -> None:
        """On this machine, a run that is still going saves a checkpoint first."""
        remotes = [*self._idle, *(attempt.remote for attempt in self._running.values())]
        self._stop_each()
        close_all(remotes, 0 if self._cluster else SECONDS_TO_SAVE)

    def _warn(self, name: str, text: str) -> None:
        # This process has the same library, and warns of it once, now or when it loaded a policy.
        if text.startswith(library.NO_KERNELS) and not self._cluster and not library.supported():
            return
        if text not in self._warned:  # Most warnings come from every seed.
            self._warned.add(text)
            self.console.warn(f"{name}: {text}")

    def _stop_each(self) -> None:
        for name in [*self._waiting, *self._running]:
            self.stop(name)

    def _poll(self) -> None:
        self._start_what_fits()
        for index, (name, attempt) in enumerate(list(self._running.items())):
            reply = attempt.remote.receive(_POLL_SECONDS if index == 0 else 0)
            while reply and reply.kind == "event":
                if isinstance(reply.value, dict):
                    self._bring_home(attempt, reply.value)
                else:
                    self._events.append((name, reply.value))
                reply = attempt.remote.receive(0)
            if reply:
                del self._running[name]
                if self._cluster:
                    self._end_on_cluster(self._cluster, attempt, reply)
                else:
                    self._end_here(attempt, reply)

    def _start_what_fits(self) -> None:
        while job := next(iter(self._waiting.values()), None):
            used = sum(attempt.job.cores for attempt in self._running.values())
            if used and used + job.cores > self.cores:
                return
            remote = self._process_with(job.jax_threads)
            self._running[job.name] = _Attempt(self._waiting.pop(job.name), remote)
            remote.call("run", job)

    def _process_with(self, threads: int) -> Remote:
        """A warm one if possible, which has its imports and compiled code ready."""
        for remote in [remote for remote in self._idle if self._idle[remote] == threads]:
            del self._idle[remote]
            if remote.receive(0) is None:
                return remote
            remote.close()  # It died while it was idle.
        if self._idle and len(self._idle) + len(self._running) >= self.cores:
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            oldest.close()
        return LocalRemote(JobRunner, threads, trains=True)

    def _end_here(self, attempt: _Attempt, reply: Reply) -> None:
        result = _result_of(reply)
        if reply.kind == "lost":
            advice = "The environment may have crashed, or the machine may be out of memory."
            result = JobResult("failed", f"Its process {reply.value}. {advice}")
        if reply.kind == "done" and not result.changed_process:
            self._idle[attempt.remote] = attempt.job.jax_threads
        else:
            attempt.remote.close()
        self._events.append((attempt.job.name, result))

    def _end_on_cluster(self, cluster: "RayJobs", attempt: _Attempt, reply: Reply) -> None:
        name, result = attempt.job.name, _result_of(reply)
        cluster.needs_new_processes |= result.changed_process
        if attempt.write_error and reply.kind == "done":
            self._events.append((name, JobResult("failed", attempt.write_error)))
        elif reply.kind != "lost" and result.status in ("finished", "failed"):
            self._events.append((name, result))
        elif attempt.is_stopping:
            self._events.append((name, JobResult("stopped")))
        else:  # It was lost or declined, or stopped by a node that is shutting down.
            try:
                self._retry(cluster, attempt, result)
            except CanterError as error:
                self._events.append((name, JobResult("failed", str(error))))

    def _retry(self, cluster: "RayJobs", attempt: _Attempt, result: JobResult) -> None:
        job, was_lost = attempt.job, result.status != "declined"
        losses = attempt.losses + 1 if was_lost else attempt.losses
        if losses > _MOST_RETRIES:
            cause = result.value or "Its process was asked to stop."
            raise CanterError(
                f"{cause}\nIts process was lost {losses} times in a row. The environment may have "
                "crashed, or a node may be out of memory."
            )
        self._running[job.name] = _Attempt(job, cluster.start(job), losses)
        if was_lost:
            warning = "Its process was lost. It goes on from its last checkpoint, if it has one."
            self._events.append((job.name, warning))

    def _bring_home(self, attempt: _Attempt, files: Files) -> None:
        """A run goes on if its checkpoint cannot be written here, since a later one may be."""
        job = attempt.job
        try:
            transfer.bring_home(job, files)
        except CanterError as error:
            attempt.write_error = str(error)
            self._events.append((job.name, attempt.write_error))
        else:
            attempt.job = replace(job, settings={**job.settings, "force": False})
            attempt.losses, attempt.write_error = 0, None


def _result_of(reply: Reply) -> JobResult:
    if reply.kind == "done":
        return reply.value
    return JobResult("stopped" if reply.kind == "stopped" else "failed", reply.value)


@contextmanager
def open_scheduler(
    ray: str | None, console: Console, encoder: Any, source: Source
) -> Iterator[Scheduler]:
    """A signal to stop, or an error here, lets each run save. A second Ctrl-C does not wait for
    runs on a cluster, and a third does not wait for those on this machine."""
    if source.is_ready_made:
        raise CanterError(
            "Each run needs an environment of its own. Pass a function that makes it."
        )
    with ExitStack() as stack:
        cores, cluster = available_cores(), None
        if ray is not None:
            resources = stack.enter_context(connected(ray, cores)).cluster_resources()
            from canter.experiments.ray_jobs import RayJobs

            cores = max(1, int(resources.get("CPU", 0)))
            cluster = stack.enter_context(closing(RayJobs()))
        scheduler = stack.enter_context(closing(Scheduler(console, encoder, cores, cluster)))

        def on_signal(number: int, frame: Any) -> None:
            if scheduler.signal_number and number == signal.SIGINT:
                raise Interrupted("Stopped.", number)
            scheduler.signal_number = number

        try:
            with closing(console), handling(dict.fromkeys(STOP_SIGNALS, on_signal)):
                try:
                    yield scheduler
                except Exception:
                    with suppress(Exception):  # The scheduler may be what failed.
                        scheduler.stop_all()
                    raise
        except KeyboardInterrupt as interruption:
            interruption.add_note(scheduler.way_on)
            raise
