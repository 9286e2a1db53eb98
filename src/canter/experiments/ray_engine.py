"""Jobs as Ray tasks. Ray places them, and starts them again elsewhere when their node is lost."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from canter.collect.processes import thread_limits
from canter.envs.source import Source
from canter.errors import CanterError
from canter.experiments.engines import SECONDS_BETWEEN_LOOKS
from canter.experiments.jobs import Event, Job, Outcome, Reporter, work
from canter.runs import claiming
from canter.runs.folder import RunFolder
from canter.training.parcels import (
    Code,
    Files,
    PackedSource,
    read_files,
    remove_installed_code,
    write_files,
)

_MOST_RETRIES = 5  # Ray cannot tell a lost node from an environment that crashes its process.


class _Hub:
    """Running jobs leave their events here, and learn whether to stop."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._stopping: set[str] = set()

    def tell(self, name: str, event: Any) -> bool:
        self._events += [] if event is None else [(name, event)]
        return name in self._stopping

    def stop(self, name: str) -> None:
        self._stopping.add(name)

    def take(self) -> list[Event]:
        events, self._events = self._events, []
        return events


def _work_on_node(job: Job, folders: dict[str, Files], hub: Any) -> tuple[Outcome, Files]:
    """`folders` has the run so far, and the one that it starts from, where there are such."""
    import ray

    def tell(event: Any) -> bool:
        return ray.get(hub.tell.remote(job.name, event))

    if tell(None):
        return Outcome("stopped", None), {}
    with TemporaryDirectory(prefix="canter-run-") as scratch:
        for name, files in folders.items():
            write_files(Path(scratch, name), files)
        earlier = {"init_from": str(Path(scratch, "init_from"))} if "init_from" in folders else {}
        out = Path(scratch, "run") if job.out else None
        outcome = work(replace(job, out=out, settings={**job.settings, **earlier}), Reporter(tell))
        remove_installed_code()
        return outcome, read_files(out) if out and claiming.is_run(out) else {}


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
        "max_retries": _MOST_RETRIES,
        # Ray keeps a process for tasks with the same variables, and so the same threads.
        "runtime_env": {"env_vars": variables},
    }


class RayEngine:
    def __init__(self, ray: Any) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self._ray = ray
        # JAX keeps to the GPU that it started on, and keeps its memory, so such a process must end.
        self._on_cpu, self._on_gpu = (
            ray.remote(_work_on_node),
            ray.remote(max_calls=1)(_work_on_node),
        )
        self.cores = max(1, int(ray.cluster_resources().get("CPU", 0)))
        # On this process's own node, whose loss would be the end anyway.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._hub = ray.remote(_Hub).options(num_cpus=0, scheduling_strategy=here).remote()
        self._running: dict[Any, Job] = {}
        self._code: Code | None = None

    def pack(self, source: Source) -> PackedSource:
        self._code = self._code or Code.of(source)
        return PackedSource.of(source, self._code)

    def submit(self, job: Job) -> None:
        folders = {}
        if job.out and claiming.is_run(job.out):
            folders["run"] = read_files(job.out)
        if earlier := job.settings.get("init_from"):
            folders["init_from"] = read_files(RunFolder.open(earlier).path)
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        options = task_options(job, nodes)
        # A run that carries on may have had another device before.
        job = replace(job, settings={"device": "auto", **job.settings})
        task = (self._on_gpu if options["num_gpus"] else self._on_cpu).options(**options)
        self._running[task.remote(job, folders, self._hub)] = job

    def stop(self, name: str) -> None:
        self._hub.stop.remote(name)

    def events(self) -> list[Event]:
        done, _ = self._ray.wait(list(self._running), timeout=SECONDS_BETWEEN_LOOKS)
        events: list[Event] = self._ray.get(self._hub.take.remote())
        for reference in done:
            job = self._running.pop(reference)
            try:
                outcome, files = self._ray.get(reference)
                if files:
                    self._bring_home(job, files)
            except (self._ray.exceptions.RayError, CanterError) as error:
                outcome = Outcome("failed", str(error))
            events.append((job.name, outcome))
        return events

    def close(self) -> None:
        for reference in self._running:
            with suppress(Exception):
                self._ray.cancel(reference, force=True)
        self._ray.kill(self._hub)

    def _bring_home(self, job: Job, files: Files) -> None:
        """The folder is made whole beside its place, and only then takes it."""
        assert job.out
        arriving = job.out.with_name(f".{job.out.name}.arriving")
        shutil.rmtree(arriving, ignore_errors=True)
        write_files(arriving, files)
        with claiming.locked(job.out):
            claiming.check_free(job.out, force=True)
            claiming.set_aside(job.out)
            for item in sorted(arriving.iterdir(), key=lambda item: item.name == "run.json"):
                item.rename(job.out / item.name)
            arriving.rmdir()
            # The node's paths mean nothing here.
            folder = RunFolder.open(job.out)
            config = folder.read_config()
            earlier = config["init_from"] and str(RunFolder.open(job.settings["init_from"]).path)
            folder.write_config(
                config | {"env": config["env"] and job.source.reference, "init_from": earlier}
            )
