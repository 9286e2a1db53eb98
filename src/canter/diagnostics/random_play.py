"""Plays an environment at random for a moment, and notes what would trouble training."""

import time
from collections.abc import Callable, Mapping

import numpy as np

from canter.collect.checks import BoundsWatch, find_fault
from canter.collect.episodes import Episodes, EpisodeTracker, unplayed_episodes
from canter.envs.contract import Behavior, Environment, Outcomes, Requests, Step
from canter.envs.opponents.players import RandomMover
from canter.policy.arrays import concatenate, take
from canter.policy.spaces import Leaves, walk
from canter.system.console import Warn, WarnOnce

_MOST_KEPT_BYTES = 50_000_000


class RandomAgents:
    """The agents of one behaviour. They choose evenly among the actions that a mask allows."""

    def __init__(
        self, behavior: Behavior, rng: np.random.Generator, fail: Warn, warn: Warn
    ) -> None:
        self._space, self._mover = behavior.observation_space, RandomMover(behavior, rng)
        self._fail, self._bounds = WarnOnce(fail), BoundsWatch(warn)
        self.outcomes: list[Outcomes] = []  # Without their observations.
        self.observed: list[Outcomes] = []  # The first few, whole.
        self.unplayed: list[float] = []
        self._kept_bytes = 0

    def act(self, requests: Requests) -> Leaves:
        self._check(requests.observation, None)
        return self._mover.act(*requests)

    def observe(self, outcomes: Outcomes) -> None:
        self.outcomes.append(outcomes._replace(next_observation=()))
        self._check(outcomes.next_observation if outcomes.ended.any() else (), outcomes.reward)
        if self._kept_bytes < _MOST_KEPT_BYTES:
            self.observed.append(outcomes)
            self._kept_bytes += sum(leaf.nbytes for leaf in outcomes.next_observation)

    def episodes(self) -> Episodes:
        steps = concatenate(self.outcomes)
        ended = EpisodeTracker().add(steps.agents, steps.reward, steps.ended, steps.info)
        ended = concatenate([ended, unplayed_episodes(0, self.unplayed)])
        return take(ended, np.isfinite(ended.returns))

    def _check(self, observation: Leaves, reward: np.ndarray | None) -> None:
        """Each leaf is checked alone, so that a fault in one hides none in another."""
        faults = {"reward": find_fault(self._space, (), reward)}
        for index, (path, _) in enumerate(walk(self._space) if observation else ()):
            alone = [leaf if at == index else leaf[:0] for at, leaf in enumerate(observation)]
            faults[str(path)] = find_fault(self._space, tuple(alone))
        for subject, fault in faults.items():
            if fault:
                self._fail(
                    f"The environment returned {fault.description} at its step "
                    f"{len(self.outcomes)}, which stops training. Fix the environment, or end its "
                    "episode before that can happen.",
                    subject,
                )
        if observation and not any(faults.values()):
            self._bounds.check(self._space, observation)


class RandomPlay:
    """What has been played stays here, even if the environment then fails."""

    def __init__(self, rng: np.random.Generator, fail: Warn, warn: Warn) -> None:
        self._voice = rng, fail, warn
        self.agents: dict[str, RandomAgents] = {}  # By behaviour.
        self.steps, self.seconds = 0, 0.0  # The seconds are those inside the environment.
        self._has_ended_one = False
        self.is_complete = False  # Whether it played for all its time.

    def play(
        self,
        environment: Environment,
        latest: Mapping[str, Step],
        seconds: float,
        on_step: Callable[[], None],
    ) -> None:
        """Go on from `latest` for `seconds`, or for up to thrice that to see an episode end."""
        started, calls = time.perf_counter(), 0
        while time.perf_counter() - started < seconds * (1 if self._has_ended_one else 3):
            for name in environment.behaviors.keys() - self.agents.keys():
                self.agents[name] = RandomAgents(environment.behaviors[name], *self._voice)
            actions = {
                name: self.agents[name].act(step.requests)
                for name, step in latest.items()
                if step.requests is not None
            }
            before = time.perf_counter()
            latest = environment.step(actions)
            taken = time.perf_counter() - before
            # The first step may have compiled or loaded something, so the second stands for it.
            self.seconds, calls = 2 * taken if calls == 1 else self.seconds + taken, calls + 1
            on_step()
            for name, (outcomes, *_, unplayed) in latest.items():
                if unplayed:
                    self.agents[name].unplayed += [own.reward for own in unplayed]
                if outcomes is not None:
                    self.agents[name].observe(outcomes)
                    self.steps += len(outcomes.agents)
                    self._has_ended_one |= bool(outcomes.ended.any())
        self.is_complete = True
