"""Hindsight experience replay (Andrychowicz et al. 2017), for environments with goals.

When an episode ends, copies of its steps get goals that it did reach, and the rewards for those.
The copies then go to the learner as the steps of one more agent.
"""

import reprlib
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from canter.collect.transitions import Experience, Transitions
from canter.config.off_policy import HINDSIGHT_GOALS
from canter.envs import results
from canter.envs.user_code.calling import TERMINATIONS
from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.arrays import concatenate, take
from canter.policy.batching import as_given, restored_as
from canter.policy.spaces import Space, walk
from canter.system.console import Warn, WarnOnce

_KEYS = ("achieved_goal", "desired_goal")
_HOW_IT_IS_CALLED = (
    "her calls {}(achieved_goal, desired_goal, info) with batches of goals, and with an array of "
    "each step's info."
)
_STEPS_TO_JUDGE_BY, _MOST_MISMATCHES = 50, 0.05  # A share. Rounding may move a step across a goal.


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
        call: Callable[..., Any],
        computes_terminated: bool,
        rng: np.random.Generator,
        warn: Warn,
    ) -> None:
        """`agent` is a number that no real agent has. `call` calls a method of the environment."""
        self._achieved, self._desired = goal_leaves(architecture.observation_space)
        self._leaves = architecture.observations.leaves
        self._has_memory, self._agent = bool(architecture.memory), agent
        self._call, self._computes_terminated = call, computes_terminated
        self._rng, self._warn = rng, WarnOnce(warn)
        self._playing: dict[int, list[tuple[Transitions, np.ndarray]]] = defaultdict(list)
        self._seen = Counter[str]()  # Kinds of real step.
        # Shortfalls from the reward at the goal: the most that ended an episode, and the least that
        # did not. With a dense reward, a goal's tolerance lies between them.
        self._near_enough, self._too_far = 0.0, np.inf

    def extended(self, experience: Experience) -> Experience:
        """The steps to learn from: these, and copies of the episodes that they end."""
        agents, transitions, episodes = experience.agents, experience.transitions, []
        for agent in np.unique(agents).tolist():
            own: Any = take((transitions, experience.step_info), agents == agent)
            ends = np.flatnonzero(own[0].ended) + 1
            *last_parts, rest = np.split(np.arange(len(own[0].ended)), ends)
            for rows in last_parts:
                episodes.append(concatenate([*self._playing.pop(agent, []), take(own, rows)]))
            self._playing[agent].append(take(own, rest))
        if not episodes:
            return Experience(agents, transitions)
        copies = self._relabelled(episodes)
        added = Experience(np.full(len(copies.ended), self._agent), copies)
        return concatenate([Experience(agents, transitions), added])

    def forget(self, agents: np.ndarray) -> None:
        for agent in agents.tolist():
            self._playing.pop(agent, None)

    def _relabelled(self, episodes: list[tuple[Transitions, np.ndarray]]) -> Transitions:
        starts = np.cumsum([0, *(len(infos) for _, infos in episodes)])
        rows, later = np.hstack(
            [start + self._draw(end - start) for start, end in pairwise(starts)]
        )
        real, infos = concatenate(episodes)
        achieved_leaf, desired_leaf = self._leaves[self._achieved], self._leaves[self._desired]
        reached = real.next_observation[self._achieved]
        goal = restored_as(desired_leaf, achieved_leaf, reached[later]).astype(
            desired_leaf.stored_dtype
        )
        achieved = as_given(achieved_leaf, reached)
        # The goal that each action was for. An environment may set a new one as it is reached.
        desired = as_given(desired_leaf, real.observation[self._desired])
        # One call judges the copies, the real steps, and those steps if they were at their goals:
        # with the goal moved to what was achieved, and the other way round.
        asked = (
            np.concatenate([achieved[rows], achieved, achieved, desired.astype(achieved.dtype)]),
            np.concatenate([achieved[later], desired, achieved, desired]),
            np.concatenate([infos[rows], infos, infos, infos]),
        )
        places = [len(rows) + part * len(achieved) for part in range(3)]
        reward, checked, best, arrived = np.split(self._rewards(*asked), places)
        self._seen["heeded what was achieved"] += int((checked != arrived).sum())
        self._check_rewards(real, infos, achieved, desired, checked, best)
        real_ends, copy_ends = self._ends_by_evidence(real, best - checked, best[rows] - reward)
        if (ends := self._terminations(*take(asked, slice(places[1])))) is not None:
            # Real ends at a goal overrule a method that denies them, or that ignores its goals.
            is_shown = self._seen["ended at a goal"] > self._seen["went on at a goal"]
            said_of_copies, said_of_real = np.split(ends, places[:1])
            copy_ends = (copy_ends & is_shown) | said_of_copies
            real_ends = (real_ends & is_shown) | said_of_real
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
            # An end at the real goal is no end for another goal, but any other end is.
            terminated=(real.terminated & ~real_ends)[rows] | copy_ends,
            truncated=~goes_on,
        )

    def _ends_by_evidence(
        self, real: Transitions, shortfall: np.ndarray, of_copies: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which real steps are at their goals, and which copies end because they are at theirs."""
        seen, goes_on = self._seen, ~real.ended
        self._too_far = shortfall[goes_on & (shortfall > 0)].min(initial=self._too_far)
        ending = np.append(shortfall[real.terminated], self._near_enough)
        is_near = (ending < self._too_far) & np.isfinite(self._too_far)
        self._near_enough = ending[is_near].max(initial=0.0)
        tolerance = (self._near_enough + self._too_far) / 2 if self._near_enough else 0.0
        has_arrived = shortfall <= tolerance
        seen["ended at a goal"] += int((has_arrived & real.terminated).sum())
        seen["went on at a goal"] += int((has_arrived & goes_on).sum())
        # Until a real goal is reached, take it to be the end. It could otherwise pay for ever.
        ends_at_goal = seen["ended at a goal"] >= seen["went on at a goal"]
        return has_arrived, ends_at_goal & (of_copies <= tolerance)

    def _check_rewards(
        self,
        real: Transitions,
        infos: np.ndarray,
        achieved: np.ndarray,
        desired: np.ndarray,
        checked: np.ndarray,
        best: np.ndarray,
    ) -> None:
        """Copies teach the task only if compute_reward gives the real rewards, from the goals."""
        seen, differs = self._seen, ~np.isclose(checked, real.reward, rtol=1e-3, atol=1e-4)
        moved = as_given(self._leaves[self._desired], real.next_observation[self._desired])
        if differs.any() and (moved != desired).any():  # A moving goal may be judged where it went.
            again = self._rewards(achieved, moved, infos)
            differs &= ~np.isclose(again, real.reward, rtol=1e-3, atol=1e-4)
        seen["steps"] += len(infos)
        seen["mismatched"] += int(differs.sum())
        seen["away from the goal"] += int(
            (achieved != desired).reshape(len(infos), -1).any(1).sum()
        )
        seen["paid less"] += int((checked != best).sum())
        if differs.any():
            row = differs.argmax()
            problem = (
                f"step gave a reward of {real.reward[row]:g} where compute_reward gives "
                f"{checked[row]:g}, so her would learn another task. Have step return what "
                "compute_reward does, work that out from its arguments alone, and have any wrapper "
                "that changes one change the other too."
            )
            if seen["mismatched"] > _MOST_MISMATCHES * max(seen["steps"], _STEPS_TO_JUDGE_BY):
                raise CanterError(problem)
            self._warn(problem, "mismatch")
        heeds_both = seen["paid less"] and seen["heeded what was achieved"]
        if seen["away from the goal"] >= 10 * _STEPS_TO_JUDGE_BY and not heeds_both:
            raise CanterError(
                "compute_reward gives the same reward whatever one of the goals is, so her has "
                "nothing to learn from. Work the reward out from its two goals, and not from info "
                "or self."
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

    def _terminations(
        self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray
    ) -> np.ndarray | None:
        """None if the environment does not say."""
        try:
            found = self._computes_terminated and self._call(TERMINATIONS, achieved, desired, infos)
        except Exception as error:
            error.add_note(_HOW_IT_IS_CALLED.format("compute_terminated"))
            raise
        return results.flags(found, "terminated") if found else None

    def _rewards(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        try:
            found = self._call("compute_reward", achieved, desired, infos)
        except Exception as error:
            error.add_note(_HOW_IT_IS_CALLED.format("compute_reward"))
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
