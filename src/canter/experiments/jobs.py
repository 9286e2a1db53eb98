"""One run as a piece of work for another process, and the events that it sends back."""

import math
import pickle
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

import gymnasium

from canter.config.config import Config, tagged
from canter.config.declaration import Tag
from canter.envs.source import Source
from canter.errors import explain
from canter.experiments import totals
from canter.experiments.process_state import ProcessState
from canter.planning.resolve import resolve
from canter.remote.protocol import Parent
from canter.remote.shipping import PackedSource
from canter.runs import locking
from canter.runs.folder import RunFolder
from canter.system.console import Console
from canter.system.text import plain_lines
from canter.training.api import start_run
from canter.training.recording.hook import Hook
from canter.training.resume import carry_on

_SECONDS_BETWEEN_REPORTS = 0.25
CHECKS = 10  # The parts of a run. Progress is sent at the end of each, however fast it is.

# plan: only find out its threads and workers. trial: train, but keep nothing except the score.
JobKind = Literal["plan", "run", "trial"]


@dataclass(frozen=True)
class Job:
    name: str
    kind: JobKind
    source: PackedSource
    settings: Mapping[str, Any]  # Those that the user chose.
    encoder: bytes  # Pickled.
    out: Path | None = None
    suits_gpu: bool = False  # From its plan, as is `threads_in_jax`.
    objects: bytes = b""  # The settings that hold functions or environments, pickled.
    threads_in_jax: bool = True

    @property
    def threads(self) -> int:
        return 1 if self.kind == "plan" else self.settings["threads"]

    @property
    def jax_threads(self) -> int:
        """JAX's threads are fixed for the life of a process. Those of the kernels can change."""
        return self.threads if self.threads_in_jax else 1

    @property
    def cores(self) -> int:
        """Workers and the learner share the same cores, mostly by taking turns."""
        return 1 if self.kind == "plan" else max(self.threads, self.settings["workers"])


class JobPlan(NamedTuple):
    threads: int
    workers: int
    num_envs: int
    rollout_steps: int
    unused_settings: list[str]
    suits_gpu: bool  # Whether it would take one, if there were one.
    threads_in_jax: bool

    def threads_among(self, runs: int, cores: int) -> int:
        """Where threads change no result, runs side by side use the cores better than they do."""
        share = max(1, cores // runs, self.workers)
        return self.threads if self.threads_in_jax else min(self.threads, share)


class JobProgress(NamedTuple):
    progress: float
    steps: int
    mean_return: float  # Of recent training episodes.


class JobResult(NamedTuple):
    # declined: an earlier job changed this Ray process, so the job must be started in another.
    status: Literal["finished", "stopped", "failed", "declined"]
    value: Any = None  # A JobPlan, a run's result, or the text of an error.
    seconds: float = 0.0
    changed_process: bool = False  # If so, the next job needs a new one.


class Reporter(Console):
    """The console of a job, which sends its warnings to the process that started it."""

    def __init__(
        self, send: Callable[[JobProgress | str], bool], on_pause: Callable[[], None] = lambda: None
    ) -> None:
        """`send` takes progress or a warning, and returns whether the run should stop. `on_pause`
        is called between updates and after the last, which is where checkpoints are written."""
        super().__init__(quiet=True)
        self.send, self.on_pause = send, on_pause

    def warn(self, text: str) -> None:
        self.send(text)


class _Reporting(Hook):
    """Sends a run's progress. It stops the run as SIGTERM does: with a checkpoint, and no score."""

    def __init__(self, reporter: Reporter, recorder: Any) -> None:
        self._reporter, self._recorder = reporter, recorder
        self._sent_at, self._checks = -math.inf, 0

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._reporter.on_pause()

    def after_advance(self, learned: Any) -> None:
        self._reporter.on_pause()
        recorder = self._recorder
        now, checks = time.monotonic(), int(recorder.progress * CHECKS)
        if checks > self._checks or now - self._sent_at > _SECONDS_BETWEEN_REPORTS:
            self._sent_at, self._checks = now, checks
            # With limits, the highest returns are those that pass them.
            returns = (
                math.nan if own.has_limits else own.mean_return for own in recorder.scores.values()
            )
            mean = fmean(returns)
            if self._reporter.send(JobProgress(recorder.progress, recorder.position.steps, mean)):
                signal.raise_signal(signal.SIGTERM)


class JobRunner:
    """The object that a job's process hosts on this machine."""

    def __init__(self, parent: Parent) -> None:
        self._send = parent.send

    def run(self, job: Job) -> JobResult:
        return work(job, Reporter(self._send))


def work(job: Job, reporter: Reporter) -> JobResult:
    started, state = time.perf_counter(), ProcessState()
    try:
        with _warnings_sent(reporter):
            if job.kind == "trial":
                with TemporaryDirectory(prefix="canter-trial-") as scratch:
                    value = _work(replace(job, out=Path(scratch, "run")), reporter, state)
            else:
                value = _work(job, reporter, state)
        result = JobResult("finished", value, time.perf_counter() - started)
    except KeyboardInterrupt:
        result = JobResult("stopped")
    except (Exception, SystemExit) as error:
        result = JobResult("failed", explain(error))
    return result._replace(changed_process=state.has_changed())


@contextmanager
def _warnings_sent(reporter: Reporter) -> Iterator[None]:
    """The command shows each of Python's warnings once, however many processes give it."""
    before = warnings.showwarning

    def send(message: Warning | str, *details: Any, **named: Any) -> None:
        if threading.current_thread() is thread:
            reporter.warn(str(message))
        else:  # Two threads must not write to the pipe at once.
            before(plain_lines(str(message)), *details, **named)

    thread, warnings.showwarning = threading.current_thread(), send
    try:
        yield
    finally:
        warnings.showwarning = before


def _work(job: Job, reporter: Reporter, state: ProcessState) -> Any:
    from canter.hardware import jax_setup

    jax_setup.start(job.jax_threads)
    source = job.source.open()
    encoder, code = pickle.loads(job.encoder), pickle.loads(job.objects) if job.objects else {}
    named = job.settings.keys() & tagged(Tag.CODE)
    code |= {name: job.source.moved(job.settings[name]) for name in named if job.settings[name]}
    _import_entry_point(source)
    state.note()
    hooks = [partial(_Reporting, reporter)]
    if job.out is not None and locking.is_run(job.out) and not job.settings.get("force"):
        free = set(tagged(Tag.RESUMABLE | Tag.INCIDENTAL)) - set(tagged(Tag.NOT_SAVED))
        changes = {name: job.settings[name] for name in free if name in job.settings} | code
        changes |= totals.new_total(RunFolder.open(job.out), job.settings.get("steps"))
        return carry_on(job.out, changes, source, reporter, encoder, hooks=hooks).record["result"]
    settings = {**job.settings, **code, "out": job.out and str(job.out)}
    config = resolve(source, settings, encoder is not None)
    if job.kind == "plan":
        return _plan(config, source, encoder)
    return start_run(config, source, reporter, encoder, hooks=hooks).record["result"]


def _import_entry_point(source: Source) -> None:
    """Now, so that this does not count as a change to the process."""
    if source.id and isinstance(entry_point := gymnasium.spec(source.id).entry_point, str):
        with suppress(Exception):  # Making the environment explains it.
            gymnasium.envs.registration.load_env_creator(entry_point)


def _plan(config: Config, source: Source, encoder: Any) -> JobPlan:
    from canter.training.assemble import Setup
    from canter.training.run import plan_run

    config, suits_gpu, unused, _, threads_in_jax = plan_run(
        Setup(config, source, Reporter(lambda _: False), encoder)
    )
    run, own = config.run, config.algorithm
    sizes = run.threads or 1, run.workers or 0, own.num_envs, own.rollout_steps
    return JobPlan(*sizes, unused, suits_gpu, threads_in_jax)
