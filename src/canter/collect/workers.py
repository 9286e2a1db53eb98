"""Several host collectors, each in a process of its own, that together look like one."""

import math
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from canter.collect.transitions import Acting, Experience
from canter.collect.worker import SECONDS_BETWEEN_HEARTBEATS, send
from canter.envs.opening import Recipe
from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.arrays import concatenate, take

# Each worker has one core's worth of work.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC"), "1")
_SECONDS_TO_START, _SECONDS_TO_CLOSE = 60.0, 3.0


class CannotStartError(CanterError):
    """The environment cannot be made in another process."""


class WorkerPool:
    """Processes talk once for each rollout: weights go out, and transitions come back."""

    def __init__(
        self,
        recipe: Recipe,
        seeds: Sequence[int],
        rngs: Sequence[np.random.Generator],
        timeout: float | None,
    ) -> None:
        """There is a worker for each generator, and the environments' seeds are shared out."""
        try:
            packed = cloudpickle.dumps(recipe)
        except Exception as error:
            raise CannotStartError(f"It cannot be sent to another process: {error}") from None
        self._shares = np.array_split(np.arange(len(seeds)), len(rngs))
        self._timeout = timeout
        self._replies: queue.SimpleQueue = queue.SimpleQueue()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._busy = False
        try:
            for index in range(len(rngs)):
                self._launch(index)
            orders = [
                ("open", sys.path, packed, [seeds[copy] for copy in share], rng, int(share[0]))
                for share, rng in zip(self._shares, rngs, strict=True)
            ]
            patience = timeout and timeout + _SECONDS_TO_START
            self.behaviors, self.time_limit = self._ask(orders, patience)[0]
        except BaseException as error:
            self.close()
            raise (
                CannotStartError(str(error)) if isinstance(error, CanterError) else error
            ) from None

    def start(self, architectures: Mapping[str, Architecture], noise_color: float) -> None:
        self._ask([("start", architectures, noise_color)] * len(self._shares), _SECONDS_TO_START)

    def collect(self, acting: Mapping[str, Acting], count: int) -> dict[str, Experience]:
        copies = sum(map(len, self._shares))
        counts = (math.ceil(count * len(share) / copies) for share in self._shares)
        replies = self._ask([("collect", acting, own) for own in counts], self._timeout)
        names = [name for name in self.behaviors if any(name in reply for reply in replies)]
        return {name: self._merge(name, replies) for name in names}

    def close(self) -> None:
        for process in self._processes:
            with suppress(OSError, ValueError):
                send(process.stdin, "close")
        deadline = time.monotonic() + (0.5 if self._busy else _SECONDS_TO_CLOSE)
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))
            process.kill()
            process.wait()
            with suppress(OSError):
                process.stdin.close()  # type: ignore[union-attr]
        self._processes = []

    def _launch(self, index: int) -> None:
        # -P keeps the current folder off the path until the parent's own path has arrived.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "canter.collect.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": _path_to_canter()},
        )
        self._processes.append(process)
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):  # A wider pipe moves a rollout of images in fewer turns.
                fcntl.fcntl(process.stdout or -1, fcntl.F_SETPIPE_SZ, 2**20)
        threading.Thread(target=self._listen, args=(index, process.stdout), daemon=True).start()

    def _listen(self, index: int, channel: Any) -> None:
        with channel, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self._replies.put((index, *pickle.load(channel)))
        self._replies.put((index, "died", None))

    def _ask(self, orders: Sequence[tuple[Any, ...]], timeout: float | None) -> list[Any]:
        self._busy = True
        for process, order in zip(self._processes, orders, strict=True):
            with suppress(OSError):  # Its listener reports the death.
                send(process.stdin, *order)
        answers, quiet_for = {}, dict.fromkeys(range(len(orders)), 0.0)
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
            if kind == "failed":
                raise CanterError(f"{self._describe(index)} failed:\n{content}")
            if kind == "died":
                raise self._death_of(index)
            if kind == "done":
                answers[index] = content
                del quiet_for[index]
        self._busy = False
        return [answers[index] for index in range(len(orders))]

    def _merge(self, name: str, replies: list[dict[str, Experience]]) -> Experience:
        dense, parts, times = self.behaviors[name].dense, [], []
        for index, reply in enumerate(replies):
            if name in reply:
                own = reply[name].agents
                agents = own + self._shares[index][0] if dense else own * len(replies) + index
                parts.append(reply[name]._replace(agents=agents))
                times.append(np.arange(len(own)) // len(self._shares[index]))
        # In order of time, as if one process had stepped them all.
        return take(concatenate(parts), np.argsort(np.concatenate(times), kind="stable"))

    def _describe(self, index: int) -> str:
        first, last = self._shares[index][[0, -1]]
        environments = (
            f"environment {first}" if first == last else f"environments {first} to {last}"
        )
        return f"Worker {index} ({environments})"

    def _death_of(self, index: int) -> CanterError:
        with suppress(subprocess.TimeoutExpired):
            self._processes[index].wait(1.0)
        status = self._processes[index].returncode or 0
        cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return CanterError(
            f"{self._describe(index)} {cause}. The environment may have crashed, or the machine "
            "may have run out of memory. --workers 0 runs it in the main process, to debug it."
        )


def _path_to_canter() -> str:
    """PYTHONPATH, and this very Canter, which may be on the parent's path alone."""
    root = str(Path(__file__).parents[2])
    return os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), root]))
