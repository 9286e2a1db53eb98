"""Reads a finished run's logs, and says what held it back and which setting to try.

A symptom alone proves little: a policy that has solved its task has no entropy left, and leaves its
critic nothing to explain. So most hints wait for the returns to show that the run went badly.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from canter.algorithms.ppo import KL_COEFFICIENT_LIMITS
from canter.config.settings import RunSettings
from canter.learning.algorithm import Algorithm
from canter.runs.folder import RunFolder
from canter.runs.logs import read_rows

_FEWEST_EPISODES, _FEWEST_ROWS = 20, 10  # With less, a run is too short to judge.
_FEWEST_EVALUATIONS = 6
_CLEAR = 3.0  # Standard errors that make a difference between mean returns more than luck.
_STEPS_TO_END_ONE = 50_000  # A run this long should see an episode end.
_EARLY = 0.25  # The share of the run.
_COLLAPSED_ENTROPY = 0.1  # A share of the first entropy of choices.
_COLLAPSED_STD = 0.03  # Where the bounds of an action are at ±1.
SEE_TO_THE_TASK = (
    "See that the reward depends on the actions, and that the observation shows what it depends on."
)


@dataclass(frozen=True)
class Logs:
    """One policy's part of a run's logs."""

    folder: RunFolder
    name: str

    def episodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The step at which each episode ended, and its return."""
        rows = np.array(list(read_rows(self.folder.episodes_file, self.name, "step", "return")))
        steps, returns = rows.reshape(-1, 2).T
        return steps, returns

    def metric(self, column: str, fewest: int = _FEWEST_ROWS) -> np.ndarray:
        """A column of metrics.csv, or no values if it has too few to judge."""
        values = [value for (value,) in read_rows(self.folder.metrics_file, self.name, column)]
        return np.array(values if len(values) >= fewest else [])


def hints_for(logs: Logs, algorithm: Algorithm, run: RunSettings, score: float) -> list[str]:
    """`score` is the run's final score."""
    (steps, returns), is_warm_start = logs.episodes(), run.init_from is not None
    if not len(returns) and logs.metric("step", fewest=1).max(initial=0) > _STEPS_TO_END_ONE:
        lower = "a lower " * bool(run.max_episode_steps)
        return [
            f"No training episode ever ended. Give {lower}--max-episode-steps, so that they do."
        ]
    if not algorithm.heeds_reward:  # The other hints go by returns, which it was not asked for.
        return list(_kl_coefficient_at_cap(logs))
    # A warm start may begin at its best, so that returns which never change are a good sign.
    if len(returns) >= 5 and np.ptp(returns) == 0 and returns[0] <= 0 and not is_warm_start:
        return [_no_reward(algorithm, run, returns)]
    if len(returns) < _FEWEST_EPISODES:
        return []
    hints = list(_kl_coefficient_at_cap(logs))
    if run.self_play:  # Against itself, its returns stay level however well it plays.
        returns = logs.metric("eval_return", fewest=_FEWEST_EVALUATIONS)
        if len(returns) and returns[-len(returns) // 3 :].mean() <= returns[0] < returns.max():
            hints += _collapsed_entropy(logs, algorithm)
    elif (rise := _late_rise(steps, returns, score)) and not _evaluations_stopped_varying(logs):
        hints.append(
            f"The return was still rising, from {rise[0]:,.4g} to {rise[1]:,.4g} over the last "
            "third of the run. Train for longer, with a higher --steps."
        )
    elif _went_badly(returns, is_warm_start):
        hints += _collapsed_entropy(logs, algorithm)
        hints += _critic_explains_nothing(logs, algorithm.settings)
        hints += _critic_overestimates(logs, algorithm.settings, returns)
    return hints


def no_better_than_at_first(logs: Logs, score: float, error: float) -> Iterator[str]:
    """For a run from new weights that has no score of random play. `error` is the score's."""
    returns = logs.episodes()[1]
    if len(returns) >= _FEWEST_EPISODES:
        first = _first_and_last(returns)[0]
        if score - first.mean() <= 2 * math.sqrt(first.var() / len(first) + error**2):
            yield (
                "The policy is not clearly better than random play: the first training episodes, "
                f"which were nearly random, returned {first.mean():,.4g}. {SEE_TO_THE_TASK}"
            )


def _is_above(returns: np.ndarray, others: np.ndarray) -> bool:
    error = math.sqrt(returns.var() / len(returns) + others.var() / len(others))
    return bool(returns.mean() - others.mean() > _CLEAR * error)


def _first_and_last(returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The earliest episodes are few, since a quick learner is soon better than they are."""
    least = _FEWEST_EPISODES // 2
    first, last = max(least, min(len(returns) // 50, 100)), max(least, len(returns) // 5)
    return returns[:first], returns[-last:]


def _went_badly(returns: np.ndarray, is_warm_start: bool) -> bool:
    """Whether the run ended no better than it began, or far below what it had once reached."""
    first, last = _first_and_last(returns)
    best = np.sort(returns)[-3]  # Two episodes may be flukes.
    is_short_of_best = best - last.max() > 0.5 * (best - min(first.mean(), last.mean()))
    has_gained = _is_above(last, first) or last.min() == best > returns.min()
    return bool(is_short_of_best or (_is_above(first, last) if is_warm_start else not has_gained))


def _late_rise(steps: np.ndarray, returns: np.ndarray, score: float) -> tuple[float, float] | None:
    """The mean returns before the last third and at its end, if the rise between them is a good
    part of all that the run has gained."""
    share = steps / steps[-1]
    before, end = returns[(share > 0.55) & (share <= 0.75)], returns[share > 0.85]
    if min(len(before), len(end)) < 5 or not _is_above(end, before):
        return None
    gain = end.mean() - _first_and_last(returns)[0].mean()
    is_large = end.mean() - before.mean() > 0.2 * gain > 0
    # A mean that is level with the best episode has met the task's ceiling. Without exploration,
    # the final score may get there first.
    has_arrived = min(abs(returns.max() - mean) for mean in (end.mean(), score)) < 0.05 * gain
    return (before.mean(), end.mean()) if is_large and not has_arrived else None


def _evaluations_stopped_varying(logs: Logs) -> bool:
    """Episodes that used to differ, and now all return the same, have met the task's ceiling."""
    spread = logs.metric("eval_std", fewest=2)
    return len(spread) > 0 and spread[-1] == 0 < spread.max()


def _no_reward(algorithm: Algorithm, run: RunSettings, returns: np.ndarray) -> str:
    settings, cure = algorithm.settings, "--noise-color 1, which makes exploration persist"
    if settings.noise_color >= 1:
        cure = "a higher --steps"
    if settings.compiles_games:
        return (
            f"All {len(returns):,} games paid player 0 the same. Check that games pay their "
            "winner, and that no limit on their moves cuts them all short."
        )
    seen = "No reward was ever seen" + " that depended on the actions" * bool(returns[0])
    helps = {"--bonus rnd": settings.bonus, "--demonstrations": run.demonstrations}
    unused = " or ".join(flag for flag, value in helps.items() if value is None)
    return (
        f"{seen}: all {len(returns):,} episodes returned {returns[0]:g}. Try {cure}, or reward "
        "progress towards the goal."
    ) + f" {unused} can also help to find it." * bool(unused)


def _kl_coefficient_at_cap(logs: Logs) -> Iterator[str]:
    coefficient, cap = logs.metric("kl_coefficient"), KL_COEFFICIENT_LIMITS[1]
    if len(coefficient) and (share := np.mean(coefficient >= cap)) > 1 / 3:
        yield (
            f"The KL coefficient was stuck at its limit of {cap:,.0f} for {share:.0%} of the run, "
            "so the penalty drowned out the reward. Try a higher --kl-target, or a lower "
            "--learning-rate."
        )


def _collapsed_entropy(logs: Logs, algorithm: Algorithm) -> Iterator[str]:
    entropy, settings = logs.metric("entropy"), algorithm.settings
    if not len(entropy) or settings.learns_from_replay:  # SAC holds its entropy at a target.
        return
    actions = algorithm.architecture.actions
    if actions.continuous_size:
        of_one = math.log(_COLLAPSED_STD * math.sqrt(2 * math.pi * math.e))
        low = of_one * (1 if settings.average_entropy else actions.continuous_size)
    else:  # A mask may allow few choices, so the first entropy is the measure, if it is in time.
        low = _COLLAPSED_ENTROPY * max(entropy[0], math.log(2))
    if np.median(entropy[: int(2 * _EARLY * len(entropy))]) < low:
        weight = max(0.01, 5 * settings.entropy_weight)
        yield (
            "Entropy collapsed early: the policy had all but stopped exploring after a quarter of "
            f"the run. Try --entropy-weight {weight:g}, or a lower --learning-rate."
        )


def _critic_explains_nothing(logs: Logs, settings: Any) -> Iterator[str]:
    explained = logs.metric("explained_variance")
    if len(explained) and (late := np.median(explained[len(explained) // 2 :])) < 0.05:
        recall = f"--frame-stack {4 * settings.frame_stack} or --memory gru"
        if settings.memory:
            recall = f"--sequence-length {2 * settings.sequence_length}"
        yield (
            f"The critic explains nothing: explained_variance was {late:.2f} in the second half of "
            "the run. If the observation lacks something that the reward depends on, add it, or "
            f"try {recall}. Otherwise try a lower --gamma."
        )


def _critic_overestimates(logs: Logs, settings: Any, returns: np.ndarray) -> Iterator[str]:
    predicted, real = logs.metric("q_value"), logs.metric("real_value")
    if not (len(predicted) and len(real)):
        return
    # SAC's Q also counts entropy. Where that outweighs the normalised rewards, Q proves nothing.
    temperature = np.concatenate([logs.metric("temperature"), logs.metric("discrete_temperature")])
    entropy, gamma = logs.metric("entropy"), [settings.discount, *logs.metric("gamma")][-1]
    if len(temperature) and np.median(temperature) * np.median(entropy) > 1 - gamma:
        return
    late = np.median(predicted[-len(predicted) // 4 :])
    # Q may fairly be above the return of a policy that explores, but not above every episode's.
    most = max(real.max(), returns.max())
    if late - most > np.abs(real).max():
        is_normalized = settings.layer_norm or settings.bounds_returns
        cure = "a lower --gamma" if is_normalized else "--layer-norm"
        yield (
            f"The critic overestimates: it ended at a Q of {late:,.4g}, where the real discounted "
            f"return was {real[-1]:,.4g}. Try {cure}, or a lower --updates-per-step or --tau."
        )
