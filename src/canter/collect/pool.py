"""Workers: host collectors in other processes, here or on Ray, that together look like one."""

import gc
import math
import pickle
import traceback
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from canter.collect.host import HostCollector
from canter.collect.transitions import Acting, Experience
from canter.envs.contract import Behavior
from canter.envs.opening import Recipe
from canter.envs.spaces import check_same_actions
from canter.errors import CanterError, explain
from canter.policy.architecture import Architecture
from canter.policy.arrays import concatenate, take
from canter.remote.local import LocalRemote
from canter.remote.protocol import POLL_SECONDS, Parent, Remote, Reply, close_all
from canter.remote.shipping import Code, PackedSource, pickled, remove_installed_code
from canter.system.console import Warn

_SECONDS_TO_START = 60.0
_SECONDS_TO_CLOSE, _SECONDS_TO_CLOSE_IN_MID_ROLLOUT = 3.0, 0.5
_MOST_LOSSES_IN_A_ROW = 3


class CannotStartError(CanterError):
    """The environment cannot be made in another process on this machine."""


class RemoteCollector:
    """The object that a worker's process hosts."""

    def __init__(self, parent: Parent) -> None:
        self._heartbeat = parent.heartbeat
        self._collector: Any = None

    def open(
        self, source: PackedSource, options: bytes, seeds: list[int], rng: Any, first_copy: int
    ) -> tuple[dict[str, Behavior], int | None]:
        environment = Recipe(source.open(), **pickle.loads(options)).open(seeds)
        self._collector = HostCollector(environment, seeds, rng, self._heartbeat, first_copy)
        gc.freeze()  # The garbage collector need not walk all that was imported, again and again.
        return dict(self._collector.behaviors), self._collector.time_limit

    def start(
        self, architectures: Mapping[str, Architecture], noise_color: float, in_groups: bool = False
    ) -> None:
        self._collector.start(architectures, noise_color, in_groups)

    def collect(self, acting: Mapping[str, Acting], count: int) -> dict[str, Experience]:
        return self._collector.collect(acting, count)

    def call(self, request: bytes) -> tuple[bytes, str | None]:
        """Return the pickled results, and the text of any error. A failed call ends no worker."""
        try:
            method, arguments, keywords = pickle.loads(request)
            return pickled(self._collector.call(method, *arguments, **keywords), "The result"), None
        except Exception as error:
            return b"", explain(error)

    def close(self) -> None:
        try:
            if self._collector is not None:
                self._collector.close()
        except Exception:
            traceback.print_exc()  # The pool does not read the reply to this call.
        finally:
            remove_installed_code()


class _Call(NamedTuple):
    method: str
    arguments: tuple[Any, ...]
    timeout: float | None


@dataclass(eq=False)
class _Worker:
    index: int
    copies: np.ndarray  # The numbers of its environments in the whole run.
    rng: np.random.Generator
    remote: Remote
    calls: deque[_Call] = field(default_factory=deque)  # Those that are unanswered.
    # The rest is for replacing it, if it is lost.
    starts: list[_Call] = field(default_factory=list)
    agent_counts: dict[str, int] = field(default_factory=dict)  # By behaviour.
    losses: int = 0  # Since its last answer.
    replies_to_skip: int = 0

    def call(self, call: _Call) -> None:
        self.calls.append(call)
        self.remote.call(call.method, *call.arguments, timeout=call.timeout)

    def __str__(self) -> str:
        first, last = self.copies[[0, -1]]
        if first == last:
            return f"Worker {self.index} (environment {first})"
        return f"Worker {self.index} (environments {first} to {last})"


class WorkerPool:
    """Each worker is called once for each rollout: weights go out, and transitions come back."""

    def __init__(
        self,
        recipe: Recipe,
        seeds: Sequence[int],
        rngs: Sequence[np.random.Generator],
        timeout: float | None,
        overlap: bool = False,
        ray: str | None = None,
        warn: Warn = lambda text: None,
    ) -> None:
        """There is a worker for each generator, and the environments' seeds are shared out.

        With `overlap` the workers are kept one call ahead, so they collect while the learner
        learns. What `collect` returns is then from the weights of the call before. `ray` is the
        address of a cluster. There, a worker that is lost is replaced, and the run goes on.
        """
        self._copies, self._timeout, self._must_get_ahead = len(seeds), timeout, overlap
        self._ray, self._warn = ray, warn
        self._workers: list[_Worker] = []
        self._connection = ExitStack()
        self._is_waiting = False
        self.broken: Mapping[str, np.ndarray] = {}
        self._newly_broken: dict[str, np.ndarray] = {}
        self._ahead: list[Any] | None = None  # A rollout that came back before its turn.
        self._latest_calls: dict[str, _Call] = {}  # Of the user's methods, for a replaced worker.
        try:
            source = PackedSource.of(recipe.source, Code.of(recipe.source) if ray else None)
            options = {name: own for name, own in vars(recipe).items() if name != "source"}
            self._packed = source, pickled(options, "The opponent")
            self._open(seeds, rngs)
        except BaseException as error:
            self.close()
            if isinstance(error, CanterError) and not ray:
                raise CannotStartError(str(error)) from None
            raise

    def start(
        self, architectures: Mapping[str, Architecture], noise_color: float, in_groups: bool = False
    ) -> None:
        call = _Call("start", (architectures, noise_color, in_groups), _SECONDS_TO_START)
        for worker in self._workers:
            worker.call(call)
        self._receive()
        for worker in self._workers:
            worker.starts.append(call)

    def collect(self, acting: Mapping[str, Acting], count: int) -> dict[str, Experience]:
        for _ in range(2 if self._must_get_ahead else 1):
            for worker in self._workers:
                share = math.ceil(count * len(worker.copies) / self._copies)
                worker.call(_Call("collect", (acting, share), self._timeout))
        self._must_get_ahead = False
        answers, self._ahead = self._ahead or self._receive(), None
        self.broken, self._newly_broken = self._newly_broken, {}
        names = [name for name in self.behaviors if any(name in answer for answer in answers)]
        return {name: self._merge(name, answers) for name in names}

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        request = pickled((method, arguments, keywords), f"An argument of {method}")
        if self._workers[0].calls:  # With overlap, they are in the middle of a rollout.
            self._ahead = self._receive()
        call = _Call("call", (request,), self._timeout)
        for worker in self._workers:
            worker.call(call)
        answers = self._receive()
        for worker, (_, problem) in zip(self._workers, answers, strict=True):
            if problem:
                raise CanterError(f"{worker} failed to call {method}: {problem}")
        self._latest_calls.pop(method, None)
        self._latest_calls[method] = call
        return [result for results, _ in answers for result in pickle.loads(results)]

    def close(self) -> None:
        remotes, self._workers = [worker.remote for worker in self._workers], []
        is_hurried = self._is_waiting and not self._ray
        with self._connection:
            for remote in remotes:
                remote.stop()
                remote.call("close")
            close_all(
                remotes, _SECONDS_TO_CLOSE_IN_MID_ROLLOUT if is_hurried else _SECONDS_TO_CLOSE
            )

    def _open(self, seeds: Sequence[int], rngs: Sequence[np.random.Generator]) -> None:
        free_cpus = self._connect(self._ray, len(rngs)) if self._ray else len(rngs)
        for index, copies in enumerate(np.array_split(np.arange(len(seeds)), len(rngs))):
            remote = self._launch(has_cpu=index < free_cpus)
            self._workers.append(_Worker(index, copies, rngs[index], remote))
        timeout = self._timeout and self._timeout + _SECONDS_TO_START
        for worker in self._workers:
            own = [seeds[copy] for copy in worker.copies], worker.rng, int(worker.copies[0])
            worker.call(_Call("open", (*self._packed, *own), timeout))
        (self.behaviors, self.time_limit), *others = self._receive()
        for behaviors, _ in others:
            for first, other in zip(self.behaviors.values(), behaviors.values(), strict=False):
                check_same_actions(first.action_space, other.action_space)

    def _connect(self, address: str, workers: int) -> int:
        """Returns the number of free CPUs in the cluster."""
        from canter.remote.cluster import connected

        ray = self._connection.enter_context(connected(address, workers))
        if (free := int(ray.available_resources().get("CPU", 0))) < workers:
            self._warn(f"The cluster has {free} free CPUs, so some of {workers} workers share one.")
        return free

    def _launch(self, has_cpu: bool) -> Remote:
        if not self._ray:
            return LocalRemote(RemoteCollector, threads=1)  # Each has one core's worth of work.
        from canter.remote.ray import RayActor

        return RayActor(RemoteCollector, cpus=1 if has_cpu else 0)

    def _receive(self) -> list[Any]:
        """Each worker's answer to its oldest call. Later replies wait for their turn, and so does
        a later failure, because that rollout may go unused."""
        self._is_waiting = True
        answers: dict[_Worker, Any] = {}
        while waiting := [worker for worker in self._workers if worker not in answers]:
            for worker in waiting:  # All are polled, so that a slow one hides no other's fault.
                reply = worker.remote.receive(POLL_SECONDS if worker is waiting[0] else 0)
                if reply is None:
                    continue
                if reply.kind == "lost" and self._ray:
                    self._replace(worker)
                elif reply.kind != "done":
                    raise CanterError(_explain(worker, reply))
                elif worker.replies_to_skip:
                    worker.replies_to_skip -= 1
                else:
                    answers[worker], worker.losses = reply.value, 0
                    worker.calls.popleft()
        self._is_waiting = False
        return [answers[worker] for worker in self._workers]

    def _replace(self, worker: _Worker) -> None:
        """The new one asks for no CPU, since a cluster that has lost a node may have none free."""
        worker.losses += 1
        if worker.losses > _MOST_LOSSES_IN_A_ROW:
            raise CanterError(
                f"{worker} was lost {worker.losses} times in a row. Check that every node has "
                "this Canter, and that the environment does not crash."
            )
        self._warn(f"{worker} was lost, and is being replaced.")
        worker.remote.close()
        worker.remote = self._launch(has_cpu=False)
        catching_up = []
        if worker.calls[0].method != "open":
            (rng,) = worker.rng.spawn(1)
            own = rng.integers(2**31, size=len(worker.copies)).tolist(), rng, int(worker.copies[0])
            catching_up = [_Call("open", (*self._packed, *own), None), *worker.starts]
            catching_up += self._latest_calls.values()
        worker.replies_to_skip = len(catching_up)
        for call in (*catching_up, *worker.calls):
            worker.remote.call(call.method, *call.arguments, timeout=call.timeout)
        broken = self._newly_broken
        for name, count in worker.agent_counts.items():
            agents = self._numbers_in_run(worker, np.arange(count))
            broken[name] = np.union1d(broken.get(name, agents), agents)

    def _numbers_in_run(self, worker: _Worker, agents: np.ndarray) -> np.ndarray:
        """From one worker's numbers for its agents to those in the whole run."""
        member, copy = np.divmod(agents, len(worker.copies))
        return member * self._copies + worker.copies[copy]

    def _merge(self, name: str, answers: list[dict[str, Experience]]) -> Experience:
        parts, times, unplayed = [], [], tuple[float, ...]()
        for worker, answer in zip(self._workers, answers, strict=True):
            if name in answer:
                agents, seen = answer[name].agents, worker.agent_counts.get(name, 0)
                worker.agent_counts[name] = max(seen, int(agents.max()) + 1)
                in_run = self._numbers_in_run(worker, agents)
                unplayed += answer[name].unplayed
                parts.append(answer[name]._replace(agents=in_run, unplayed=()))
                times.append(np.arange(len(agents)) // len(worker.copies))
        if len(parts) == 1:
            return parts[0]._replace(unplayed=unplayed)
        # In order of time, as if one process had stepped them all.
        order = np.argsort(np.concatenate(times), kind="stable")
        return take(concatenate(parts), order)._replace(unplayed=unplayed)


def _explain(worker: _Worker, reply: Reply) -> str:
    if reply.kind == "stalled":
        return (
            f"{worker} stalled: no step finished in {worker.calls[0].timeout:g} s. Fix the "
            "environment, or raise --env-timeout if it is just slow."
        )
    if reply.kind == "lost":
        return (
            f"{worker} {reply.value}. The environment may have crashed, or the machine may have "
            "run out of memory. --workers 0 runs it in the main process, to debug it."
        )
    return f"{worker} failed:\n{reply.value}"
