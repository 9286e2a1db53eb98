"""Hindsight experience replay (Andrychowicz et al. 2017), for environments with goals.

When an episode ends, copies of its steps get goals that it did reach, and the rewards for those.
The copies then go to the learner as the steps of one more agent.
"""

import reprlib
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from canter.collect.transitions import Experience, Transitions
from canter.config.off_policy import HINDSIGHT_GOALS
from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.arrays import concatenate, take
from canter.policy.spaces import Space, walk
from canter.system.console import Warn, WarnOnce

_KEYS = ("achieved_goal", "desired_goal")
_HOW_IT_IS_CALLED = (
    "her calls compute_reward(achieved_goal, desired_goal, info) with batches of goals, and with "
    "an array of empty dicts for info."
)


def goal_leaves(space: Space) -> list[int]:
    """The indices of the achieved goal and of the desired one."""
    found = {path: (index, leaf) for index, (path, leaf) in enumerate(walk(space))}
    goals = [found.get((key,)) for key in _KEYS]
    if not (goals[0] and goals[1] and goals[0][1].shape == goals[1][1].shape):
        raise CanterError(
            "her needs a Dict observation with two arrays of one shape, achieved_goal and "
            f"desired_goal, and this one is {space}. Add those, or leave out her."
        )
    return [goals[0][0], goals[1][0]]


class Hindsight:
    def __init__(
        self,
        architecture: Architecture,
        agent: int,
        compute_reward: Callable[..., Any],
        rng: np.random.Generator,
        warn: Warn,
    ) -> None:
        """`agent` is a number that no real agent has."""
        self._achieved, self._desired = goal_leaves(architecture.observation_space)
        self._dtype = architecture.observations.leaves[self._achieved].dtype
        self._has_memory, self._agent = bool(architecture.memory), agent
        self._compute_reward, self._rng, self._warn = compute_reward, rng, WarnOnce(warn)
        self._playing: dict[int, list[Transitions]] = defaultdict(list)
        self._ends_at_goal = False  # Whether the environment has been seen to.

    def extended(self, experience: Experience) -> Experience:
        """Add copies of the episodes that these steps end."""
        episodes = []
        for agent in np.unique(experience.agents).tolist():
            own = take(experience.transitions, experience.agents == agent)
            *last_parts, rest = np.split(np.arange(len(own.ended)), np.flatnonzero(own.ended) + 1)
            for rows in last_parts:
                episodes.append(concatenate([*self._playing.pop(agent, []), take(own, rows)]))
            self._playing[agent].append(take(own, rest))
        if not episodes:
            return experience
        copies = self._relabelled(episodes)
        return concatenate(
            [experience, Experience(np.full(len(copies.ended), self._agent), copies)]
        )

    def forget(self, agents: np.ndarray) -> None:
        for agent in agents.tolist():
            self._playing.pop(agent, None)

    def _relabelled(self, episodes: list[Transitions]) -> Transitions:
        starts = np.cumsum([0, *(len(episode.ended) for episode in episodes)])
        rows, later = np.hstack(
            [start + self._draw(end - start) for start, end in pairwise(starts)]
        )
        real = concatenate(episodes)
        achieved, desired = (
            real.next_observation[index] for index in (self._achieved, self._desired)
        )
        goal = achieved[later].astype(desired.dtype)
        # One call finds the copies' rewards, the real ones, and those for being at the goal.
        found = self._rewards(
            np.concatenate([achieved[rows], achieved, achieved]),
            np.concatenate([goal, desired, achieved]),
        )
        reward, checked, best = np.split(found, [len(rows), len(rows) + len(achieved)])
        if not np.allclose(checked, real.reward, rtol=1e-3, atol=1e-4):
            self._warn(
                "compute_reward, given empty infos, differs from the rewards of step. her then "
                "learns another task. Make the reward depend on the two goals alone, and have any "
                "wrapper that changes it change compute_reward too."
            )
        # An end at the real goal is no end for another goal, but an end for any other reason is.
        has_arrived = checked >= best
        self._ends_at_goal |= bool((real.terminated & has_arrived).any())
        terminated = (real.terminated & ~has_arrived)[rows] | (
            self._ends_at_goal & (reward >= best[rows])
        )
        goes_on = (np.diff(rows, append=-1) == 1) & (np.diff(later, append=-1) == 0)
        copies = take(real, rows)
        now, after = (
            (*seen[: self._desired], goal, *seen[self._desired + 1 :])
            for seen in (copies.observation, copies.next_observation)
        )
        return copies._replace(
            observation=now,
            next_observation=after,
            reward=reward,
            terminated=terminated,
            truncated=~goes_on,
        )

    def _draw(self, length: int) -> np.ndarray:
        """[2, copies]: steps of an episode, and for each the later step that gives its goal."""
        count = HINDSIGHT_GOALS * length
        if not self._has_memory:
            rows = np.arange(count) // HINDSIGHT_GOALS
            return np.stack([rows, self._rng.integers(rows, length)])
        # A memory needs sequences with one goal. Each runs from the episode's start to its goal.
        ends = self._rng.integers(length, size=count)
        ends = ends[: np.searchsorted(np.cumsum(ends + 1), count) + 1]
        rows = np.concatenate([np.arange(end + 1) for end in ends])
        return np.stack([rows, np.repeat(ends, ends + 1)])[:, -count:]

    def _rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        goals = achieved.astype(self._dtype), desired.astype(self._dtype)
        try:
            found = self._compute_reward(*goals, np.array([{} for _ in achieved]))
        except Exception as error:
            error.add_note(_HOW_IT_IS_CALLED)
            raise
        rewards = np.asarray(found)
        is_usable = rewards.size == len(achieved) and rewards.dtype.kind in "fiub"
        if not (is_usable and np.isfinite(rewards).all()):
            raise CanterError(
                f"For {len(achieved):,} pairs of goals, compute_reward returned "
                f"{reprlib.repr(found)}. "
                "her needs a finite reward for each pair, so compare the goals along axis=-1."
            )
        return rewards.reshape(-1).astype(np.float64)
