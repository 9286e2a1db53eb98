"""Notes the steps that a policy plays, and saves them as demonstrations."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canter.demonstrations.memory import MOST_BYTES, Budget
from canter.demonstrations.npz import write_npz
from canter.demonstrations.recording import Recording
from canter.envs.contract import Behavior, Step
from canter.errors import CanterError
from canter.policy.arrays import concatenate, take
from canter.policy.batching import as_given
from canter.policy.packing import with_rows
from canter.policy.spaces import Leaf, Leaves, leaves_of
from canter.system.files import writing


class DemonstrationRecorder:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".npz" or path.is_dir():
            raise CanterError(f"Demonstrations are saved as an .npz file. Rename {path} to match.")
        if path.exists():
            raise CanterError(f"{path} exists already. Remove it, or record to another name.")
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._asked: dict[int, tuple[Leaves, Leaves]] = {}  # Each agent's observation and action.
        self._playing: dict[int, list[Any]] = {}
        self._finished: list[Any] = []
        self._bytes = 0

    def restart(self, behaviors: Mapping[str, Behavior]) -> None:
        """Call it after each reset."""
        if len(behaviors) > 1:
            raise CanterError(
                "A recording holds one behaviour's steps, and this game has "
                f"{', '.join(behaviors)}. Leave out record."
            )
        ((self._name, self._behavior),) = behaviors.items()
        leaves = enumerate(leaves_of(self._behavior.observation_space))
        self._tables = {index for index, leaf in leaves if leaf.element is not None}
        self._step_bytes = Budget(self._behavior).step_bytes()
        self._break_off()

    def _break_off(self) -> None:
        """The episodes in progress break off. They are kept, as far as they got."""
        for steps in self._playing.values():
            self._finished += [*steps[:-1], (*steps[-1][:-1], np.ones(1, bool))]
        self._playing = {}

    def note(self, steps: Mapping[str, Step], actions: Mapping[str, Leaves]) -> None:
        """`actions` answer the requests in `steps`."""
        outcomes, requests, *_ = steps.get(self._name, Step(None, None))
        for row, agent in enumerate(outcomes.agents.tolist()) if outcomes else ():
            assert outcomes
            after = self._kept(outcomes.next_observation, row)
            result = take((outcomes.reward, outcomes.terminated, outcomes.ended), [row])
            self._playing.setdefault(agent, []).append((*self._asked[agent], after, *result))
            if outcomes.ended[row]:
                self._finished += self._playing.pop(agent)
        if requests:
            for row, agent in enumerate(requests.agents.tolist()):
                self._asked[agent] = (
                    self._kept(requests.observation, row),
                    take(actions[self._name], [row]),
                )
                kept, whole = (
                    sum(leaf[0].nbytes for leaf in own)
                    for own in (self._asked[agent][0], requests.observation)
                )
                self._bytes += self._step_bytes * kept // max(whole, 1)  # As when it is read.
        if self._bytes > MOST_BYTES:
            raise CanterError(
                f"The recording has passed the limit of {MOST_BYTES / 1e9:g} GB. Play fewer "
                "episodes."
            )

    def _kept(self, observation: Leaves, row: int) -> Leaves:
        """One row, without the padding of any Sequence."""
        own = take(observation, [row])
        return tuple(
            with_rows(values) if index in self._tables else values
            for index, values in enumerate(own)
        )

    def _evened(self) -> list[Any]:
        """The steps, with as many rows in each table as the longest has."""
        most = {
            at: max(step[part][at].shape[1] for step in self._finished for part in (0, 2))
            for at in self._tables
        }

        def padded(observation: Leaves) -> Leaves:
            return tuple(
                with_rows(own, most[at]) if at in most else own
                for at, own in enumerate(observation)
            )

        return [
            (padded(now), action, padded(after), *rest)
            for now, action, after, *rest in self._finished
        ]

    def save(self) -> None:
        self._break_off()
        observation, action, after, reward, terminated, ended = concatenate(self._evened())
        leaves = leaves_of(self._behavior.observation_space)
        size = len(leaves)
        masks = (observation[size], after[size]) if self._behavior.separate_mask else ()
        now, after = (tuple(map(_to_save, leaves, own)) for own in (observation, after))
        seen = now, action, after
        steps = Recording(*seen, terminated, ended, np.ones_like(ended), reward, *masks)
        write_npz(self._path, self._behavior, steps)


def _to_save(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    """A Sequence is saved as its table."""
    return (
        as_given(leaf, values)
        if leaf.element is None
        else (values + leaf.offsets[0] if leaf.offset else values)
    )
