"""What `canter check` warns of: things that do not stop training, but would hold it back."""

import dataclasses
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from canter.collect.transitions import Transitions
from canter.diagnostics.random_play import RandomPlay
from canter.envs.contract import Outcomes, Step
from canter.policy.architecture import Architecture
from canter.policy.arrays import concatenate, map_arrays
from canter.policy.sets import name_of
from canter.policy.spaces import field_name, walk

_FEWEST_STEPS = 100  # With fewer, rewards and observations that never change prove little.
_ALIKE = 0.5  # In deviations: how far a typical row's mean may be from that of all rows.
_PIECES = 16
_SLOW = 500  # Steps a second.


def of_play(
    play: RandomPlay, time_limit: int | None, algorithms: Mapping[str, Any]
) -> Iterator[str]:
    for name, agents in play.agents.items():
        if agents.outcomes:
            owner = f"{name}: " * (len(play.agents) > 1)
            steps, seen = concatenate(agents.outcomes), concatenate(agents.observed)
            found = [*_of_endings(steps, time_limit)] if play.is_complete else []
            found += _of_signals(steps, seen, algorithms.get(name))
            if name in algorithms:
                found += _outliers(seen, algorithms[name])
                found += _of_tables(seen, algorithms[name].architecture)
            yield from (owner + text for text in found)
    if play.is_complete and play.steps and (speed := play.steps / play.seconds) < _SLOW:
        yield (
            f"The environment is slow: 100,000 steps would take {1e5 / speed / 60:,.0f} minutes "
            "in one process. Try --workers, or --algo sac or dqn, which need fewer steps."
        )


def of_seeding(first: Mapping[str, Step], again: Mapping[str, Step]) -> Iterator[str]:
    """Both are the results of a reset with the same seed."""
    one, other = (
        [leaf.tobytes() for step in steps.values() if step.requests for leaf in step.requests[1]]
        for steps in (first, again)
    )
    if one != other:
        yield (
            "Two resets with the same seed gave different observations, so a run cannot be "
            "repeated. Call super().reset(seed=seed), and draw from self.np_random."
        )


def _of_tables(seen: Outcomes, architecture: Architecture) -> Iterator[str]:
    """Rows look interchangeable if each column has about the same values in all of them."""
    reader = architecture.observations
    paths = [path for path, _ in walk(architecture.observation_space)]
    for index, _ in reader.number_parts if len(seen.agents) >= _FEWEST_STEPS else ():
        table = seen.next_observation[index].astype(np.float64)
        if table.ndim != 3 or table.shape[1] < 3 or reader.leaves[index].sensor:
            continue
        is_used = table.any(axis=2, keepdims=True)  # Rows of zeros may be padding.
        rows = np.ma.masked_array(table, np.broadcast_to(~is_used, table.shape))
        deviation = rows.std(axis=(0, 1))
        shifts = np.abs(rows.mean(axis=0) - rows.mean(axis=(0, 1))) / deviation
        # A stack of frames has rows that follow one another, and a board has only a few values.
        steps = np.abs(rows[:, 1:] - rows[:, :-1]).mean(axis=(0, 1)) / deviation
        is_loose = steps.count() and steps.max() > _ALIKE and len(np.unique(table)) > _PIECES
        if is_loose and np.ma.median(shifts.max(axis=1)) < _ALIKE:
            flag = shlex.join(["--entities", *[name_of(paths[index])] * bool(paths[index])])
            yield (
                f"The rows of the {field_name(paths[index])} look interchangeable. If each is one "
                f"thing of a set, {flag} learns from them together, and takes any number of them."
            )


def _of_endings(steps: Outcomes, time_limit: int | None) -> Iterator[str]:
    if time_limit is None and not steps.ended.any():
        yield (
            f"No episode ended in {len(steps.agents):,} steps, and there is no known time limit. "
            "If episodes never end, they can have no score, so give --max-episode-steps."
        )


def _of_signals(steps: Outcomes, seen: Outcomes, algorithm: Any) -> Iterator[str]:
    if len(seen.agents) < _FEWEST_STEPS:
        return
    if not steps.reward.any() and (algorithm is None or algorithm.heeds_reward):
        is_white = algorithm is None or algorithm.settings.noise_color < 1
        yield (
            f"Every reward in {len(steps.agents):,} random steps was 0, so training may find "
            f"nothing to learn from. {'Try --noise-color 1, or reward' if is_white else 'Reward'} "
            "progress towards the goal."
        )
    has_long_episodes = not steps.ended.all()  # One-step tasks may have nothing to observe.
    if has_long_episodes and all((leaf == leaf[:1]).all() for leaf in seen.next_observation):
        yield (
            "The observation never changed, so the policy cannot tell states apart. Check that "
            "step returns the new observation."
        )


def _outliers(seen: Outcomes, algorithm: Any) -> list[str]:
    """Screen the steps as a learner screens its first rollout."""
    from canter.diagnostics.outlier_warnings import OutlierWarnings
    from canter.learning.outliers import Ranges

    shape = {"num_envs": 1, "rollout_steps": len(seen.agents)}
    settings = dataclasses.replace(algorithm.settings, **shape)
    architecture = dataclasses.replace(algorithm.architecture, frame_stack=1)
    reader, found = architecture.observations, list[str]()
    with np.errstate(all="ignore"):
        reward, observation = map_arrays(  # NaN and infinity are errors, and reported as such.
            lambda array: np.nan_to_num(array, posinf=0, neginf=0)[:, None],
            (seen.reward.astype(np.float32), seen.next_observation),
        )
        rollout = Transitions(observation, None, None, reward, observation, None, None)
        ranges, _ = Ranges.empty(reader).screen(reader, settings, rollout)
    screened = dataclasses.replace(algorithm, settings=settings, architecture=architecture)
    OutlierWarnings(screened, found.append).report(
        ranges.latest, lambda row: ("The environment", row + 1)
    )
    return found
