"""Logged steps, split into those to learn from and those to judge by."""

import math
from typing import NamedTuple

import numpy as np

from canter.collect.transitions import Demonstrations, Transitions
from canter.errors import CanterError
from canter.learning.algorithm import Algorithm
from canter.learning.normalization import statistics_of
from canter.learning.offline.passes import with_critic_cells
from canter.learning.replay.buffer import Replay
from canter.policy.arrays import Parameters, take

HELD_OUT = 0.2
_FEWEST_EPISODES, _BLOCKS = 20, 50  # With fewer episodes than that, blocks of rows are held out.
_FEWEST_STEPS = 10


class Units(NamedTuple):
    """Stands where a learner has its normaliser. The rewards are stored in their final units."""

    statistics: Parameters

    def weights(self) -> Parameters:
        return self.statistics

    def reward_scale(self) -> float:
        return 1.0


class Dataset(NamedTuple):
    """What `draw_batches` reads."""

    replay: Replay
    normalizer: Units


class Split(NamedTuple):
    part: np.ndarray  # [N]: each step's episode, or its block of a long one.
    is_held_out: np.ndarray  # [N]


def split(steps: Transitions, rng: np.random.Generator) -> Split:
    count, part = len(steps.reward), np.cumsum(np.roll(steps.ended, 1)) - 1
    if part[-1] + 1 < _FEWEST_EPISODES or np.bincount(part).max() > HELD_OUT * count:
        part = np.arange(count) * min(_BLOCKS, count) // count
    chosen = rng.permutation(part[-1] + 1)[: math.ceil(HELD_OUT * (part[-1] + 1))]
    return Split(part, np.isin(part, chosen))


def reward_units(steps: Transitions, gamma: float) -> tuple[float, float]:
    """A shift and a scale that bring values to about ±1. Where no episode really ends, a constant
    in the rewards changes no choice, and is taken out."""
    rewards, ends = steps.reward.astype(np.float64), steps.terminated.mean()
    shift, horizon = 0.0 if ends else rewards.mean(), min(1 / (1 - gamma + ends + 1e-9), 1e3)
    # A sum grows as the root of its length if its terms are unrelated, and as that length if not.
    spread = rewards.std() * horizon**0.75
    return float(shift), math.hypot((rewards.mean() - shift) * horizon, spread) or 1.0


def dataset_of(algorithm: Algorithm, shown: Demonstrations, is_used: np.ndarray) -> Dataset:
    architecture, steps = algorithm.architecture, shown.steps
    if len(rows := np.flatnonzero(is_used & shown.is_whole)) < _FEWEST_STEPS:
        raise CanterError(
            f"Only {shown.is_whole.sum():,} of the logs' {len(is_used):,} steps have a reward and "
            "a next observation, or a real end. If episodes really end, give --terminated. "
            "Otherwise check the rewards, --episode and --time."
        )
    shift, scale = reward_units(steps, algorithm.settings.discount)
    kept, links = take(steps, rows), np.zeros(len(rows), np.int32)
    kept = kept._replace(
        reward=np.float32((kept.reward - np.float64(shift)) / scale),
        truncated=kept.truncated | (np.diff(rows, append=-1) != 1),
        link=links,
        recurrent_state=with_critic_cells(architecture, kept.recurrent_state),
    )
    replay = Replay(kept, {}, np.int32(0), np.int32(len(rows)), 1, back_links=links)
    return Dataset(replay, Units(statistics_of(architecture.observations, steps.observation)))
