"""What a job reserves on a Ray cluster, and whether it may use a warm process there."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import ray

from canter.errors import CanterError
from canter.experiments.jobs import Job
from canter.experiments.transfer import NodeRunner, folders_to_send
from canter.remote.local import thread_limits
from canter.remote.ray import Mailbox, RayTask


def task_options(job: Job, nodes: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    """`nodes` has the resources of each node."""
    with_gpu = [node for node in nodes if node.get("GPU")]
    if job.settings.get("device") == "gpu" and not with_gpu:
        raise CanterError("device is gpu, but no node of the cluster has one. Use --device cpu.")
    takes_gpu = job.suits_gpu and bool(with_gpu)
    most_cpus = max(node.get("CPU", 0) for node in (with_gpu if takes_gpu else nodes))
    # Ray shows a task that has reserved no GPU all those of its node.
    variables = thread_limits(job.jax_threads) | ({} if takes_gpu else {"JAX_PLATFORMS": "cpu"})
    return {
        "num_cpus": max(1, min(job.cores, most_cpus)),
        "num_gpus": int(takes_gpu),
        "max_retries": 0,  # Ray's own would start from the folder as it was first sent.
        # Ray keeps a process for tasks with the same variables, and so the same threads.
        "runtime_env": {"env_vars": variables},
    }


class RayJobs:
    def __init__(self) -> None:
        self.needs_new_processes = False  # Once a job has changed its process.
        self._mailbox, self._id = Mailbox(), uuid.uuid4().hex

    def start(self, job: Job) -> RayTask:
        folders = folders_to_send(job)
        options = task_options(job, [node["Resources"] for node in ray.nodes() if node["Alive"]])
        # JAX keeps to the GPU that it started on, and keeps its memory, so such a process must end.
        is_new = self.needs_new_processes or options["num_gpus"] > 0
        # This keeps it from the warm processes, and from those of an earlier experiment.
        options["runtime_env"]["env_vars"]["CANTER_POOL"] = self._id + ("-new" if is_new else "")
        task = RayTask(NodeRunner, self._mailbox, options, new_process=is_new)
        # A run that carries on may have had another device before.
        task.call("run", replace(job, settings={"device": "auto", **job.settings}), folders)
        return task

    def close(self) -> None:
        self._mailbox.close()
