"""The end of a run: why it stopped, its curve, its final score and its hints."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from canter.config.seeds import Purpose
from canter.errors import CanterError
from canter.evaluation.scoring import RATES, Evaluation
from canter.runs.folder import RunFolder, load
from canter.runs.plots import draw_curve
from canter.system.console import Console
from canter.training.environments import Environments
from canter.training.hints import Logs, hints_for
from canter.training.recorder import Recorder

_FIGURES = ("mean_return", "std_return", "success_rate")


def finish(recorder: Recorder, environments: Environments, console: Console, encoder: Any) -> None:
    """Score the best policies, as they are on disk, on episodes that had no part in the run."""
    run, folder = recorder.settings, recorder.folder
    for line in _closing_lines(recorder):
        console.say(line)
    for name in recorder.scores:
        if not _has_learned(recorder, name):
            owner = f" for {name}" if len(folder.policy_names) > 1 else ""
            console.warn(
                f"Nothing was learned{owner}: the run ended within the warm-up or the first "
                "rollout. Train for longer, or shorten the warm-up or the rollout."
            )
    draw_curve(folder, console.warn)
    best = {name: load(folder.path, name=name, encoder=encoder) for name in folder.policy_names}
    score = environments.score(best, run.final_episodes, Purpose.FINAL_SCORE)
    hints = list(_hints(recorder, score, len(environments.teams) > 1))
    result = {
        "steps": recorder.position.steps,
        "steps_per_second": recorder.steps_per_second,
        "stopped_by": _stopped_by(recorder),
        **figures_of(score),
        "hints": hints,
    }
    folder.update_record(result=result)
    for hint in hints:
        console.say(f"Hint: {hint}")


def figures_of(score: Evaluation) -> dict[str, Any]:
    """The final score, as run.json has it."""
    names = (
        *_FIGURES,
        "episodes",
        "standard_error",
        "info",
        *(() if score.win_rate is None else RATES),
    )
    by_policy = {
        policy: {name: getattr(own, name) for name in _FIGURES}
        for policy, own in score.by_policy.items()
    }
    return {name: getattr(score, name) for name in names} | {"by_policy": by_policy}


def _stopped_by(recorder: Recorder) -> str:
    """The name of the setting or the argument that ended the run."""
    if early := recorder.position.stopped_by:
        return "target_return" if early == "target" else early
    return (
        "steps" if recorder.position.steps >= (recorder.settings.steps or math.inf) else "episodes"
    )


def _closing_lines(recorder: Recorder) -> Iterator[str]:
    run, position, cause = recorder.settings, recorder.position, _stopped_by(recorder)
    if cause in ("callback", "hook"):
        yield f"The {cause} stopped the run at step {position.steps:,}."
    elif cause == "episodes":
        yield f"Reached the limit of {run.episodes:,} episodes."
    if run.target_return is not None:
        outcome = "Reached" if cause == "target_return" else "Did not reach"
        yield f"{outcome} the target return of {run.target_return:g}."
    if skipped := position.skipped_evaluations:
        yield (
            f"Skipped {skipped} of {skipped + position.evaluations} evaluations, to keep them to "
            f"{run.eval_budget or 0:.0%} of the steps. --eval-budget raises that, and --eval-every "
            "skips none."
        )


def _has_learned(recorder: Recorder, name: str) -> bool:
    metrics = recorder.trainer.metrics(name)
    return metrics.get("updates") != 0 and not math.isnan(metrics["learning_rate"])


def _is_zero_sum(folder: RunFolder) -> bool:
    """A run may end with one agent's episode logged, and its rival's not."""
    with suppress(CanterError):  # Drawing the curve has warned of a log that is unreadable.
        returns = np.concatenate([Logs(folder, name).episodes()[1] for name in folder.policy_names])
        return bool(np.count_nonzero(returns) >= 20 and abs(returns.sum()) <= np.abs(returns).max())
    return False


def _hints(recorder: Recorder, final: Evaluation, has_teams: bool) -> Iterator[str]:
    folder, is_warm_start = recorder.folder, recorder.settings.init_from is not None
    if recorder.settings.self_play:  # Hints go by training returns, which then say nothing.
        return
    if has_teams and recorder.settings.opponent is None and _is_zero_sum(folder):
        yield (
            "The agents' returns add up to 0, so the mean return cannot choose the best policy. If "
            "they are rivals, train with --self-play."
        )
        return
    for name, algorithm in recorder.trainer.algorithms.items():
        if recorder.position.stopped_by != "target" and _has_learned(recorder, name):
            owner = f"{name}: " if len(folder.policy_names) > 1 else ""
            with suppress(CanterError):  # Drawing the curve has warned of a log that is unreadable.
                score = final.by_policy.get(name, final).mean_return
                for hint in hints_for(Logs(folder, name), algorithm, score, is_warm_start):
                    yield owner + hint
