"""Host collectors elsewhere that together look like one, whatever carries their messages."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from canter.collect.transitions import Acting, Experience
from canter.envs.contract import Behavior
from canter.envs.gymnasium_spaces import check_same_actions
from canter.policy.architecture import Architecture
from canter.policy.arrays import concatenate, take

Order = tuple[Any, ...]  # The name of a HostCollector's method, and its arguments.

_SECONDS_TO_START = 60.0


class Pool(ABC):
    """They are spoken to once for each rollout: weights go out, and transitions come back."""

    behaviors: Mapping[str, Behavior]
    time_limit: int | None

    def __init__(self, copies: int, workers: int, timeout: float | None, overlap: bool) -> None:
        """With `overlap` they are kept one order ahead, so they collect while the learner learns.
        What `collect` returns is then from the weights of the call before."""
        self._shares = np.array_split(np.arange(copies), workers)  # Each one's environments.
        self._timeout, self._must_get_ahead = timeout, overlap
        self.broken: Mapping[str, np.ndarray] = {}

    @abstractmethod
    def _send(self, orders: Sequence[Order], timeout: float | None) -> None:
        """An order for each. `timeout` is for each step of carrying it out."""

    @abstractmethod
    def _receive(self) -> list[Any]:
        """Each one's answer to the oldest order that is still open."""

    def _open(self, orders: Sequence[Order]) -> None:
        self._send(orders, self._timeout and self._timeout + _SECONDS_TO_START)
        (self.behaviors, self.time_limit), *others = self._receive()
        for behaviors, _ in others:
            for first, other in zip(self.behaviors.values(), behaviors.values(), strict=False):
                check_same_actions(first.action_space, other.action_space)

    def start(self, architectures: Mapping[str, Architecture], noise_color: float) -> None:
        self._send([("start", architectures, noise_color)] * len(self._shares), _SECONDS_TO_START)
        self._receive()

    def collect(self, acting: Mapping[str, Acting], count: int) -> dict[str, Experience]:
        copies = sum(map(len, self._shares))
        counts = (math.ceil(count * len(share) / copies) for share in self._shares)
        orders = [("collect", acting, own) for own in counts]
        if self._must_get_ahead:
            self._send(orders, self._timeout)
            self._must_get_ahead = False
        self._send(orders, self._timeout)
        replies = self._receive()
        names = [name for name in self.behaviors if any(name in reply for reply in replies)]
        return {name: self._merge(name, replies) for name in names}

    def _numbers(self, name: str, index: int, own: np.ndarray) -> np.ndarray:
        """From one collector's numbers for its agents to those in the whole run."""
        member, copy = np.divmod(own, len(self._shares[index]))
        return member * sum(map(len, self._shares)) + self._shares[index][copy]

    def _merge(self, name: str, replies: list[dict[str, Experience]]) -> Experience:
        parts, times = [], []
        for index, reply in enumerate(replies):
            if name in reply:
                own = reply[name].agents
                parts.append(reply[name]._replace(agents=self._numbers(name, index, own)))
                times.append(np.arange(len(own)) // len(self._shares[index]))
        if len(parts) == 1:
            return parts[0]
        # In order of time, as if one process had stepped them all.
        return take(concatenate(parts), np.argsort(np.concatenate(times), kind="stable"))

    def _describe(self, index: int) -> str:
        first, last = self._shares[index][[0, -1]]
        environments = (
            f"environment {first}" if first == last else f"environments {first} to {last}"
        )
        return f"Worker {index} ({environments})"
