"""Jobs as Ray tasks. Each checkpoint comes home, and a job whose node is lost goes on from it."""

import itertools
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from canter.envs.source import Source
from canter.errors import CanterError
from canter.experiments.engines import POLL_SECONDS
from canter.experiments.jobs import Event, Job, Outcome, Reporter, work
from canter.experiments.transfer import Sender, bring_home
from canter.remote.local import thread_limits
from canter.remote.shipping import (
    Code,
    Files,
    PackedSource,
    read_files,
    remove_installed_code,
    write_files,
)
from canter.runs import locking
from canter.runs.folder import RunFolder

_MOST_RETRIES = 5  # Ray cannot tell a lost node from an environment that crashes its process.


class _Hub:
    """Running jobs leave their events and their folders here, and learn whether to stop. Each
    attempt at a job has a number, so one that was given up for lost cannot pass for the next."""

    def __init__(self) -> None:
        self._events: list[tuple[int, Any]] = []
        self._folders: dict[int, Files] = {}  # Only the latest, if they come faster than they go.
        self._stopping: set[int] = set()

    def tell(self, number: int, event: Any) -> bool:
        self._events += [] if event is None else [(number, event)]
        return number in self._stopping

    def deliver(self, number: int, files: Files) -> None:
        self._folders[number] = files

    def stop(self, number: int) -> None:
        self._stopping.add(number)

    def take(self) -> tuple[list[tuple[int, Any]], dict[int, Files]]:
        taken = self._events, self._folders
        self._events, self._folders = [], {}
        return taken


class _ThisProcess:
    """A task cannot end its own process without Ray reporting a crash."""

    is_changed = False


def _work_on_node(job: Job, folders: dict[str, Files], hub: Any, number: int) -> None:
    """`folders` has the run so far, and the one that it starts from, where there are such. In a
    process that an earlier job has changed, this returns without an Outcome."""
    import ray

    def tell(event: Any) -> bool:
        return ray.get(hub.tell.remote(number, event))

    if _ThisProcess.is_changed:
        return
    if tell(None):
        tell(Outcome("stopped", None))
        return
    with TemporaryDirectory(prefix="canter-run-", ignore_cleanup_errors=True) as scratch:
        for name, files in folders.items():
            write_files(Path(scratch, name), files)
        earlier = {"init_from": str(Path(scratch, "init_from"))} if "init_from" in folders else {}
        out = Path(scratch, "run")
        sender = Sender(out, lambda files: ray.get(hub.deliver.remote(number, files)))
        job = replace(job, out=job.out and out, settings={**job.settings, **earlier})
        outcome = work(job, Reporter(tell, sender.send_if_saved))
        remove_installed_code()
        sender.send()
    _ThisProcess.is_changed = outcome.changed_process
    tell(outcome)


def task_options(job: Job, nodes: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    """What Ray is to reserve for a job. `nodes` has the resources of each."""
    with_gpu = [node for node in nodes if node.get("GPU")]
    if job.settings.get("device") == "gpu" and not with_gpu:
        raise CanterError("device is gpu, but no node of the cluster has one. Use --device cpu.")
    takes_gpu = job.suits_gpu and bool(with_gpu)
    most_cpus = max(node.get("CPU", 0) for node in (with_gpu if takes_gpu else nodes))
    # Ray shows a task that has reserved no GPU all those of its node.
    variables = thread_limits(job.threads) | ({} if takes_gpu else {"JAX_PLATFORMS": "cpu"})
    return {
        "num_cpus": max(1, min(job.cores, most_cpus)),
        "num_gpus": int(takes_gpu),
        "max_retries": 0,  # Ray's own would start from the folder as it was first sent.
        # Ray keeps a process for tasks with the same variables, and so the same threads.
        "runtime_env": {"env_vars": variables},
    }


@dataclass
class _Attempt:
    job: Job
    task: Any  # Ray's reference to it.
    losses: int  # Since a checkpoint last came home.
    is_stopping: bool = False
    trouble: str | None = None  # Why its latest folder could not be written.


class RayEngine:
    def __init__(self, ray: Any) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self._ray, self._in_warm_process = ray, ray.remote(_work_on_node)
        self._in_new_process = ray.remote(max_calls=1)(_work_on_node)
        self._jobs_change_processes = False
        self.cores = max(1, int(ray.cluster_resources().get("CPU", 0)))
        # On this process's own node, whose loss would be the end anyway.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._hub = ray.remote(_Hub).options(num_cpus=0, scheduling_strategy=here).remote()
        self._attempts: dict[int, _Attempt] = {}
        self._numbers = itertools.count()
        self._code: Code | None = None
        self._id = uuid.uuid4().hex

    def pack(self, source: Source) -> PackedSource:
        self._code = self._code or Code.of(source)
        return PackedSource.of(source, self._code)

    def submit(self, job: Job, losses: int = 0) -> None:
        folders = {}
        if job.out and locking.is_run(job.out) and not job.settings.get("force"):
            folders["run"] = read_files(job.out)
        if earlier := job.settings.get("init_from"):
            folders["init_from"] = read_files(RunFolder.open(earlier).path)
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        options = task_options(job, nodes)
        # JAX keeps to the GPU that it started on, and keeps its memory, so such a process must end.
        is_new = self._jobs_change_processes or options["num_gpus"]
        # This keeps it from the warm processes, and from those of an earlier experiment.
        options["runtime_env"]["env_vars"]["CANTER_POOL"] = self._id + ("-new" if is_new else "")
        # A run that carries on may have had another device before.
        job = replace(job, settings={"device": "auto", **job.settings})
        task = (self._in_new_process if is_new else self._in_warm_process).options(**options)
        number = next(self._numbers)
        self._attempts[number] = _Attempt(job, task.remote(job, folders, self._hub, number), losses)

    def stop(self, name: str) -> None:
        for number, attempt in self._attempts.items():
            if attempt.job.name == name:
                attempt.is_stopping = True
                self._hub.stop.remote(number)

    def events(self) -> list[Event]:
        tasks = {attempt.task: number for number, attempt in self._attempts.items()}
        # Before the hub is asked, so that it has all that these had to say.
        ended, _ = self._ray.wait(list(tasks), timeout=POLL_SECONDS)
        told, folders = self._ray.get(self._hub.take.remote())
        events: list[Event] = []
        for number, files in folders.items():
            if number in self._attempts:
                events += self._receive(self._attempts[number], files)
        for number, event in told:
            if number in self._attempts and isinstance(event, Outcome):
                events += self._conclude(self._attempts.pop(number), event)
            elif number in self._attempts:
                events.append((self._attempts[number].job.name, event))
        for task in ended:
            if attempt := self._attempts.pop(tasks[task], None):
                events += self._after_silent_end(attempt)
        return events

    def is_busy(self) -> bool:
        return bool(self._attempts)

    def close(self) -> None:
        for attempt in self._attempts.values():
            with suppress(Exception):
                self._ray.cancel(attempt.task, force=True)
        self._ray.kill(self._hub)

    def _receive(self, attempt: _Attempt, files: Files) -> list[Event]:
        """A run goes on if its checkpoint cannot be written here, since a later one may be."""
        job = attempt.job
        try:
            bring_home(job, files)
        except CanterError as error:
            attempt.trouble = str(error)
            return [(job.name, attempt.trouble)]
        attempt.job = replace(job, settings={**job.settings, "force": False})
        attempt.losses, attempt.trouble = 0, None
        return []

    def _conclude(self, attempt: _Attempt, outcome: Outcome) -> list[Event]:
        self._jobs_change_processes |= outcome.changed_process
        if attempt.trouble:
            outcome = Outcome("failed", attempt.trouble)
        elif outcome.status == "stopped":  # If not from here, then by a node that is shutting down.
            return self._try_again(attempt, "Its process was told to stop.")
        return [(attempt.job.name, outcome)]

    def _after_silent_end(self, attempt: _Attempt) -> list[Event]:
        try:
            self._ray.get(attempt.task)
        except self._ray.exceptions.RayTaskError as error:
            return [(attempt.job.name, Outcome("failed", str(error)))]
        except self._ray.exceptions.RayError as error:
            return self._try_again(attempt, str(error))
        self._jobs_change_processes = True
        return self._try_again(attempt, None)

    def _try_again(self, attempt: _Attempt, loss: str | None) -> list[Event]:
        """`loss` says how its process was lost. Without one, the job has not begun."""
        name, losses = attempt.job.name, attempt.losses + (0 if loss is None else 1)
        if attempt.is_stopping:
            return [(name, Outcome("stopped", None))]
        if losses > _MOST_RETRIES:
            problem = (
                f"Its process was lost {losses} times in a row. The environment may have crashed, "
                "or a node may be out of memory."
            )
            return [(name, Outcome("failed", f"{loss}\n{problem}"))]
        try:
            self.submit(attempt.job, losses)
        except CanterError as error:
            return [(name, Outcome("failed", str(error)))]
        warning = "Its process was lost. It goes on from its last checkpoint, if it has one."
        return [] if loss is None else [(name, warning)]
