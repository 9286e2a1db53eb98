"""Objects on a Ray cluster. Ray is optional, so import this only where it is needed.

An actor keeps its process and its state. A task holds its resources for one call only, and waits
in Ray's own queue, where the autoscaler sees it.
"""

import os
import uuid
from collections import deque
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from canter.errors import explain
from canter.remote.local import without_preallocation
from canter.remote.protocol import Parent, Reply
from canter.remote.shipping import Files
from canter.system.guard import Guard


class _Actor:
    def __init__(self, hosted: type) -> None:
        os.environ.update(without_preallocation())  # For an environment that uses JAX.
        self._guard = Guard(None)
        self._object = hosted(Parent(heartbeat=self._guard.heartbeat))

    def call(self, method: str, arguments: tuple, timeout: float | None) -> Reply:
        self._guard.timeout = timeout
        try:
            with self._guard.active(), self._guard.environment():
                return Reply("done", getattr(self._object, method)(*arguments))
        except Exception as error:
            return Reply("failed", explain(error))


class RayActor:
    """A Remote that sends no events. It times its own calls, so one that stalls has "failed"."""

    def __init__(self, hosted: type, cpus: int) -> None:
        actor = ray.remote(_Actor).options(num_cpus=cpus, scheduling_strategy="SPREAD")
        self._actor: Any = actor.remote(hosted)
        self._results: deque[Any] = deque()  # Ray's references, for the unanswered calls.

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> None:
        self._results.append(self._actor.call.remote(method, arguments, timeout))

    def receive(self, seconds: float) -> Reply | None:
        if not ray.wait([self._results[0]], timeout=seconds, fetch_local=False)[0]:
            return None
        try:
            return ray.get(self._results.popleft())
        except RayError as error:
            return Reply("lost", str(error))

    def stop(self) -> None:
        """Nothing reaches an actor during a call, so its calls run to their end."""

    def is_busy(self) -> bool:
        return bool(self._results)

    def close(self) -> None:
        ray.kill(self._actor)


class _MailboxActor:
    def __init__(self) -> None:
        self._events: list[tuple[str, Any]] = []
        self._files: dict[str, Files] = {}  # Only the latest, if they come faster than they go.
        self._stopping: set[str] = set()

    def send(self, task_id: str, event: Any) -> bool:
        if isinstance(event, dict):
            self._files[task_id] = event
        elif event is not None:
            self._events.append((task_id, event))
        return task_id in self._stopping

    def stop(self, task_id: str) -> None:
        self._stopping.add(task_id)

    def take(self) -> list[tuple[str, Any]]:
        taken = [*self._files.items(), *self._events]
        self._events, self._files = [], {}
        return taken


class Mailbox:
    """Tasks leave their events here, and learn whether to stop. One poll serves all of them."""

    def __init__(self) -> None:
        # On this process's own node, whose loss would be the end anyway.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor = ray.remote(_MailboxActor).options(num_cpus=0, scheduling_strategy=here)
        self.actor: Any = actor.remote()
        self.running: dict[str, RayTask] = {}

    def poll(self, seconds: float) -> None:
        ids = {task.result: task_id for task_id, task in self.running.items()}
        # Before the events are taken, so that none from a task that has ended is left behind.
        ended, _ = ray.wait(list(ids), num_returns=len(ids), timeout=seconds)
        for task_id, event in ray.get(self.actor.take.remote()):
            if task_id in self.running:
                self.running[task_id].replies.append(Reply("event", event))
        for result in ended:
            replies = self.running.pop(ids[result]).replies
            try:
                replies.append(ray.get(result))
            except RayError as error:
                kind: Any = "failed" if isinstance(error, RayTaskError) else "lost"
                replies.append(Reply(kind, str(error)))

    def close(self) -> None:
        ray.kill(self.actor)


def _run_task(hosted: type, method: str, mailbox: Any, task_id: str, *arguments: Any) -> Reply:
    def send(event: Any) -> bool:
        return ray.get(mailbox.send.remote(task_id, event))

    if send(None):
        return Reply("stopped")
    return Reply("done", getattr(hosted(Parent(send=send)), method)(*arguments))


_IN_WARM_PROCESS: Any = ray.remote(_run_task)
_IN_NEW_PROCESS: Any = ray.remote(max_calls=1)(_run_task)


class RayTask:
    """A Remote for a single call, which is not timed. `options` are those of a Ray task."""

    def __init__(self, hosted: type, mailbox: Mailbox, options: dict, new_process: bool) -> None:
        self._hosted, self._mailbox, self._id = hosted, mailbox, uuid.uuid4().hex
        self._function = (_IN_NEW_PROCESS if new_process else _IN_WARM_PROCESS).options(**options)
        self.replies: deque[Reply] = deque()

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> None:
        mailbox = self._mailbox.actor
        self.result = self._function.remote(self._hosted, method, mailbox, self._id, *arguments)
        self._mailbox.running[self._id] = self

    def receive(self, seconds: float) -> Reply | None:
        """With no time to wait, it returns only what an earlier poll has brought."""
        if seconds and not self.replies:
            self._mailbox.poll(seconds)
        return self.replies.popleft() if self.replies else None

    def stop(self) -> None:
        self._mailbox.actor.stop.remote(self._id)

    def is_busy(self) -> bool:
        return self._id in self._mailbox.running or bool(self.replies)

    def close(self) -> None:
        if self._mailbox.running.pop(self._id, None):
            with suppress(Exception):  # The cluster may be what failed.
                ray.cancel(self.result, force=True)
