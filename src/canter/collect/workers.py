"""Several host collectors, each in a process of its own, that together look like one."""

import queue
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from canter.collect.pool import Order, Pool
from canter.collect.worker import SECONDS_BETWEEN_HEARTBEATS
from canter.envs.opening import Recipe
from canter.errors import CanterError
from canter.remote.local import cause_of_death, forward_replies, launch, send

_SECONDS_TO_CLOSE = 3.0


class CannotStartError(CanterError):
    """The environment cannot be made in another process."""


class WorkerPool(Pool):
    def __init__(
        self,
        recipe: Recipe,
        seeds: Sequence[int],
        rngs: Sequence[np.random.Generator],
        timeout: float | None,
        overlap: bool = False,
    ) -> None:
        """There is a worker for each generator, and the environments' seeds are shared out."""
        try:
            packed = cloudpickle.dumps(recipe)
        except Exception as error:
            raise CannotStartError(f"It cannot be sent to another process: {error}") from None
        super().__init__(len(seeds), len(rngs), timeout, overlap)
        self._replies: queue.SimpleQueue = queue.SimpleQueue()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._timeouts: deque[float | None] = deque()  # Of the orders that are open.
        # Replies that came before their turn. A failure waits too: its rollout may go unused.
        self._early: list[deque[tuple[str, Any]]] = [deque() for _ in rngs]
        self._is_waiting = False
        try:
            for index in range(len(rngs)):
                self._launch(index)
            orders = [
                ("open", sys.path, packed, [seeds[copy] for copy in share], rng, int(share[0]))
                for share, rng in zip(self._shares, rngs, strict=True)
            ]
            self._open(orders)
        except BaseException as error:
            self.close()
            raise (
                CannotStartError(str(error)) if isinstance(error, CanterError) else error
            ) from None

    def close(self) -> None:
        for process in self._processes:
            with suppress(OSError, ValueError):
                send(process.stdin, "close")
        deadline = time.monotonic() + (0.5 if self._is_waiting else _SECONDS_TO_CLOSE)
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))
            process.kill()
            process.wait()
            with suppress(OSError):
                process.stdin.close()  # type: ignore[union-attr]
        self._processes = []

    def _launch(self, index: int) -> None:
        process = launch("canter.collect.worker", threads=1)  # Each has one core's worth of work.
        self._processes.append(process)
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):  # Wider pipes move images and weights in fewer turns.
                for pipe in (process.stdout, process.stdin):
                    fcntl.fcntl(pipe or -1, fcntl.F_SETPIPE_SZ, 2**20)
        forward_replies(process, index, self._replies)

    def _send(self, orders: Sequence[Order], timeout: float | None) -> None:
        self._timeouts.append(timeout)
        for process, order in zip(self._processes, orders, strict=True):
            with suppress(OSError):  # Its listener reports the death.
                send(process.stdin, *order)

    def _receive(self) -> list[Any]:
        self._is_waiting, timeout = True, self._timeouts.popleft()
        answers = {
            index: self._answer(index, *own.popleft())
            for index, own in enumerate(self._early)
            if own
        }
        quiet_for = {index: 0.0 for index in range(len(self._early)) if index not in answers}
        looked_at = time.monotonic()
        while quiet_for:
            try:
                index, kind, content = self._replies.get(timeout=SECONDS_BETWEEN_HEARTBEATS)
            except queue.Empty:
                index, kind, content = None, None, None
            # A longer gap was this process's own: a laptop's sleep or a Ctrl-Z is no stall.
            gap = min(time.monotonic() - looked_at, 2 * SECONDS_BETWEEN_HEARTBEATS)
            quiet_for = {each: 0.0 if each == index else s + gap for each, s in quiet_for.items()}
            looked_at, quietest = time.monotonic(), max(quiet_for, key=quiet_for.__getitem__)
            if timeout and quiet_for[quietest] > timeout + SECONDS_BETWEEN_HEARTBEATS:
                raise CanterError(
                    f"{self._describe(quietest)} stalled: no step finished in {timeout:g} s. Fix "
                    "the environment, or raise --env-timeout if it is just slow."
                )
            if kind not in ("done", "failed", "died"):
                continue
            if index in answers:
                self._early[index].append((kind, content))
            else:
                answers[index] = self._answer(index, kind, content)
                del quiet_for[index]
        self._is_waiting = False
        return [answers[index] for index in range(len(answers))]

    def _answer(self, index: int, kind: str, content: Any) -> Any:
        if kind == "failed":
            raise CanterError(f"{self._describe(index)} failed:\n{content}")
        if kind == "died":
            raise self._death_of(index)
        return content

    def _death_of(self, index: int) -> CanterError:
        cause = cause_of_death(self._processes[index])
        return CanterError(
            f"{self._describe(index)} {cause}. The environment may have crashed, or the machine "
            "may have run out of memory. --workers 0 runs it in the main process, to debug it."
        )
