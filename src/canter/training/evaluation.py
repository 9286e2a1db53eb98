"""Scores a policy on whole episodes. This imports no JAX."""

import math
import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from canter.collect.episodes import Episodes, EpisodeTracker
from canter.config.config import read_settings
from canter.config.declaration import POSITIVE
from canter.config.values import read_as
from canter.envs.contract import Environment, Outcomes
from canter.envs.gymnasium import GymnasiumEnvironment
from canter.envs.source import Source, find, limit_episodes, time_limit_of
from canter.errors import CanterError
from canter.policy.arrays import concatenate
from canter.policy.policy import Policy
from canter.policy.spaces import Space, walk
from canter.training.seeds import Purpose
from canter.training.watching import make_watched

# Where an environment has no time limit, a policy that is stuck must not hang its evaluation.
FALLBACK_TIME_LIMIT = 10_000


@dataclass(frozen=True)
class Evaluation:
    """The result of `canter.evaluate`. Returns are undiscounted sums of raw rewards."""

    mean_return: float
    std_return: float
    episodes: int
    success_rate: float | None  # None unless the last `info` of an episode has "is_success".
    returns: tuple[float, ...] = field(repr=False)
    lengths: tuple[int, ...] = field(repr=False)

    @classmethod
    def _of(cls, returns: np.ndarray, lengths: np.ndarray, success: np.ndarray) -> "Evaluation":
        returns, rate = returns.astype(np.float64), success_rate(success)
        return cls(
            float(returns.mean()),
            float(returns.std()),
            len(returns),
            None if math.isnan(rate) else rate,
            tuple(returns.tolist()),
            tuple(map(int, lengths)),
        )


def success_rate(success: np.ndarray) -> float:
    """NaN if no episode said. Otherwise one that did not say, as at a time limit, is a failure."""
    return math.nan if np.isnan(success).all() else float(np.mean(success == 1))


def evaluate(
    policy: Policy,
    env: str | Callable[..., Any],
    *,
    episodes: int = 20,
    deterministic: bool = True,
    seed: int = 0,
    env_option: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    render: bool = False,
    video: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Play whole episodes in the real environment, never in a JAX twin.

    Args:
        policy: From `canter.load`, or a run's `policy`.
        env: As for `canter.train`, and so are `env_option` and `max_episode_steps`.
        episodes: How many to play.
        deterministic: Take the most likely action. False samples, as in training.
        seed: The same seed gives the same episodes, which no training run has seen.
        render: Show the episodes in a window.
        video: Record the episodes to this .mp4, .webm or .gif file.
    """
    if not isinstance(policy, Policy):
        raise CanterError(f"evaluate takes a policy, such as canter.load(run_dir), not {policy!r}.")
    episodes = read_as("episodes", int, episodes, POSITIVE)
    given = read_settings(
        {"seed": seed, "env_option": env_option, "max_episode_steps": max_episode_steps}
    )
    source = find(env, given["env_option"], given["max_episode_steps"])
    copy = make_watched(source, render, video)
    evaluator = Evaluator(copy, lambda text: warnings.warn(text, stacklevel=4))
    with closing(evaluator):
        name = evaluator.behavior_for(policy, source)
        purpose = Purpose.USER_EVALUATION
        return evaluator.play({name: policy}, episodes, purpose, given["seed"], deterministic)[name]


class Evaluator:
    """Plays one copy of an environment, episode after episode.

    Several copies side by side would finish their short episodes first, and bias the mean.
    """

    def __init__(self, copy: Any, warn: Callable[[str], None]) -> None:
        self._unlimited = time_limit_of(copy) is None
        copy = limit_episodes(copy, FALLBACK_TIME_LIMIT) if self._unlimited else copy
        self.environment: Environment = GymnasiumEnvironment([copy])
        self._warn = warn

    def behavior_for(self, policy: Policy, source: Source) -> str:
        ((name, behavior),) = self.environment.behaviors.items()
        architecture = policy._architecture
        for role, own, other, form in (
            ("observations", architecture.observation_space, behavior.observation_space, _reading),
            ("actions", architecture.action_space, behavior.action_space, _writing),
        ):
            if form(own) != form(other):
                raise CanterError(
                    f"The policy was trained with {role} in {own}, but {source.name} has {other}. "
                    "Use the environment and the env options that it was trained with."
                )
        return name

    def play(
        self,
        policies: Mapping[str, Policy],
        episodes: int,
        purpose: Purpose,
        seed: int,
        deterministic: bool = True,
    ) -> dict[str, Evaluation]:
        rng = purpose.rng(seed, 0)
        outcomes: dict[str, list[Outcomes]] = {name: [] for name in policies}
        for episode_seed in purpose.env_seeds(seed, episodes):
            latest = self.environment.reset([episode_seed], once=True)
            while actions := {
                name: policies[name]._decide(step.requests.observation, deterministic, rng)
                for name, step in latest.items()
                if step.requests is not None
            }:
                latest = self.environment.step(actions)
                for name, step in latest.items():
                    if step.outcomes is not None:
                        outcomes[name].append(step.outcomes._replace(next_observation=()))
        return {name: self._score(concatenate(parts)) for name, parts in outcomes.items() if parts}

    def close(self) -> None:
        self.environment.close()

    def _score(self, outcomes: Outcomes) -> Evaluation:
        ended = outcomes.terminated | outcomes.truncated
        played: Episodes = EpisodeTracker().add(
            outcomes.agents, outcomes.reward, ended, outcomes.success
        )
        if not np.isfinite(played.returns).all():
            raise CanterError(
                "The environment returned NaN or infinity as a reward during evaluation. Fix the "
                "environment, or end its episode before that can happen."
            )
        if self._unlimited and played.lengths.max() >= FALLBACK_TIME_LIMIT:
            self._unlimited = False  # Once is enough.
            self._warn(
                f"An evaluation episode was cut off at {FALLBACK_TIME_LIMIT:,} steps, since the "
                "environment has no time limit. Set one with max_episode_steps."
            )
        return Evaluation._of(played.returns, played.lengths, played.success)


def _reading(space: Space) -> list[Any]:
    """What must match for a policy to read an observation. The bounds of numbers need not."""
    return [
        (path, leaf.kind, leaf.shape, (leaf.low, leaf.high) if leaf.kind == "choice" else None)
        for path, leaf in walk(space)
    ]


def _writing(space: Space) -> list[Any]:
    return [(path, leaf.kind, leaf.shape, leaf.low, leaf.high) for path, leaf in walk(space)]
