"""Host collectors as Ray actors. One that is lost is replaced, and the run goes on."""

import os
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np

from canter.collect.host import HostCollector
from canter.collect.pool import Order, Pool
from canter.collect.transitions import Acting, Experience
from canter.envs.opening import Recipe
from canter.errors import CanterError, explain
from canter.remote.cluster import connected
from canter.remote.local import without_preallocation
from canter.remote.shipping import Code, PackedSource, remove_installed_code
from canter.system.console import Warn
from canter.system.guard import Guard

_MOST_LOSSES_IN_A_ROW = 3
_POLL_SECONDS = 0.2  # Ray's own waits do not always let a signal through.


class _Sent(NamedTuple):
    orders: Sequence[Order]
    timeout: float | None
    answers: list[Any]  # Ray's references to them.


class _Actor:
    def __init__(self) -> None:
        self._guard, self._collector = Guard(None), None
        os.environ.update(without_preallocation())  # For an environment that uses JAX.

    def ask(self, order: Order, timeout: float | None) -> tuple[str, Any]:
        self._guard.timeout = timeout
        try:
            method = self._open if order[0] == "open" else getattr(self._collector, order[0])
            with self._guard.active(), self._guard.environment():
                return "done", method(*order[1:])
        except Exception as error:
            return "failed", explain(error)
        finally:
            if order[0] == "close":
                remove_installed_code()

    def _open(self, source: PackedSource, options: tuple, seeds: list[int], *others: Any) -> Any:
        environment = Recipe(source.open(), *options).open(seeds)
        collector: Any = HostCollector(
            environment, seeds, others[0], self._guard.heartbeat, others[1]
        )
        self._collector = collector
        return dict(collector.behaviors), collector.time_limit


class RayPool(Pool):
    def __init__(
        self,
        address: str,
        recipe: Recipe,
        seeds: Sequence[int],
        rngs: Sequence[np.random.Generator],
        timeout: float | None,
        overlap: bool,
        warn: Warn,
    ) -> None:
        """As a WorkerPool, and until an actor is lost it collects the very same."""
        super().__init__(len(seeds), len(rngs), timeout, overlap)
        self._source = PackedSource.of(recipe.source, Code.of(recipe.source))
        self._options = (recipe.use_envpool,)
        self._rngs, self._warn = rngs, warn
        self._actors: list[Any] = []
        self._sent: deque[_Sent] = deque()  # The orders that are open.
        self._started: list[Order] = []  # The orders that a replacement must catch up on.
        self._seen: dict[tuple[int, str], int] = {}  # The most agents, by actor and behaviour.
        self._connection = ExitStack()
        try:
            self._ray = self._connection.enter_context(connected(address, len(rngs)))
            free = int(self._ray.available_resources().get("CPU", 0))
            if free < len(rngs):
                warn(f"The cluster has {free} free CPUs, so some of {len(rngs)} workers share one.")
            self._actors = [self._launch(has_cpu=index < free) for index in range(len(rngs))]
            orders = [
                self._opening(index, [seeds[copy] for copy in share], rngs[index])
                for index, share in enumerate(self._shares)
            ]
            self._open(orders)
        except BaseException:
            self.close()
            raise

    def collect(self, acting: Mapping[str, Acting], count: int) -> dict[str, Experience]:
        self.broken = {}
        return super().collect(acting, count)

    def close(self) -> None:
        with self._connection:
            if actors := self._actors:
                closing = [actor.ask.remote(("close",), None) for actor in actors]
                self._ray.wait(closing, num_returns=len(closing), timeout=3.0)
                for actor in actors:
                    self._ray.kill(actor)
                self._actors = []

    def _launch(self, has_cpu: bool) -> Any:
        actor = self._ray.remote(_Actor)
        return actor.options(num_cpus=int(has_cpu), scheduling_strategy="SPREAD").remote()

    def _opening(self, index: int, seeds: list[int], rng: np.random.Generator) -> Order:
        return "open", self._source, self._options, seeds, rng, int(self._shares[index][0])

    def _send(self, orders: Sequence[Order], timeout: float | None) -> None:
        pairs = zip(self._actors, orders, strict=True)
        answers = [actor.ask.remote(order, timeout) for actor, order in pairs]
        self._sent.append(_Sent(orders, timeout, answers))

    def _receive(self) -> list[Any]:
        orders, _, pending = self._sent[0]
        answers = []
        for index, order in enumerate(orders):
            for losses in range(_MOST_LOSSES_IN_A_ROW + 1):
                with suppress(self._ray.exceptions.RayError):
                    if losses:
                        self._replace(index, is_open=order[0] != "open")
                    answers.append(self._answer(index, pending[index]))
                    break
            else:
                raise CanterError(
                    f"{self._describe(index)} was lost {losses + 1} times in a row. Check that "
                    "every node has this Canter, and that the environment does not crash."
                )
        self._sent.popleft()
        if orders[0][0] == "start":
            self._started.append(orders[0])
        return answers

    def _answer(self, index: int, pending: Any) -> Any:
        while not self._ray.wait([pending], timeout=_POLL_SECONDS)[0]:
            pass
        kind, content = self._ray.get(pending)
        if kind == "failed":
            raise CanterError(f"{self._describe(index)} failed:\n{content}")
        return content

    def _replace(self, index: int, is_open: bool) -> None:
        """The new one asks for no CPU, since a cluster that has lost a node may have none free."""
        self._warn(f"{self._describe(index)} was lost, and is being replaced.")
        self._ray.kill(self._actors[index])
        self._actors[index] = actor = self._launch(has_cpu=False)
        if is_open:
            (rng,) = self._rngs[index].spawn(1)
            seeds = rng.integers(2**31, size=len(self._shares[index])).tolist()
            for order in (self._opening(index, seeds, rng), *self._started):
                self._answer(index, actor.ask.remote(order, None))
            broken = dict(self.broken)
            for (owner, name), count in self._seen.items():
                if owner == index:
                    own = self._numbers(name, index, np.arange(count))
                    broken[name] = np.union1d(broken.get(name, own), own)
            self.broken = broken
        for orders, timeout, answers in self._sent:
            answers[index] = actor.ask.remote(orders[index], timeout)

    def _merge(self, name: str, replies: list[dict[str, Experience]]) -> Experience:
        for index, reply in enumerate(replies):
            if name in reply:
                most = int(reply[name].agents.max()) + 1
                self._seen[index, name] = max(most, self._seen.get((index, name), 0))
        return super()._merge(name, replies)
