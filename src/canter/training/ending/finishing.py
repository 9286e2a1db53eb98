"""The end of a run: why it stopped, its curve, its final score and its hints."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np

from canter.config.common import USUAL_GAMMA
from canter.config.seeds import Purpose
from canter.diagnostics.hints import Logs, hints_for, no_better_than_at_first
from canter.errors import CanterError
from canter.evaluation.comparing import forced
from canter.evaluation.scoring import RATES, Evaluation
from canter.policy.policy import Policy
from canter.runs.folder import RunFolder, Which, load
from canter.runs.limits import LimitScore
from canter.runs.plots import draw_curve
from canter.runs.policies import save_policy
from canter.system.console import Console
from canter.training.ending.baselines import Comparisons, score_baselines
from canter.training.ending.handing_over import Chooser
from canter.training.recording.recorder import Recorder
from canter.training.trainers.environments import Environments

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
    are_rivals = _are_rivals(recorder, environments)
    best = _hand_over(recorder, environments, console, encoder, are_rivals)
    score = environments.score(best, run.final_episodes, Purpose.FINAL_SCORE)
    if score.limits:
        _mark(folder, best, score.limits, console)
    if recorder.position.has_changed_task and environments.only_copy is None:
        console.say(
            "The hook changed the task, so the best policy is the one that did best in training "
            "since then. The score is on a new copy, which the hook has not changed. "
            "--eval-env-option chooses the task for both."
        )
    if are_rivals and run.random_play is None:  # Any players' returns add up to 0.
        run = replace(run, random_play=False)
    copies = max(own.settings.num_envs for own in recorder.trainer.algorithms.values())
    steps = recorder.position.steps
    others = score_baselines(environments, run, score, console, steps, copies)
    speed = {"steps": steps, "steps_per_second": recorder.steps_per_second}
    hints = list(_hints(recorder, score, others, are_rivals))
    conclude(folder, console, score, others, hints, **speed, stopped_by=_stopped_by(recorder))


def _mark(
    folder: RunFolder, best: Mapping[str, Policy], limits: LimitScore, console: Console
) -> None:
    for name, policy in best.items():
        marked = policy._with(is_within_limits=limits.within_limits)
        save_policy(folder.policy_file(name, "best"), marked)
    figures = " ".join(limits.in_words())
    if limits.within_limits is None:
        console.warn(f"The run's best policy may not keep within its limits. {figures}")
    elif not limits.within_limits:
        console.warn(
            f"The run's best policy does not keep within its limits. {figures} "
            "Train for longer, or check that the limit can be met."
        )


def conclude(
    folder: RunFolder,
    console: Console,
    score: Evaluation,
    others: Comparisons,
    hints: list[str],
    **figures: Any,
) -> None:
    """A run with a result has finished. One that is stopped before this can resume, and get it."""
    result = {**figures, **_figures_of(score), **others.to_data(), "hints": hints}
    folder.update_record(result=result)
    draw_curve(folder, console.warn)
    for hint in hints:
        console.say(f"Hint: {hint}")


def _hand_over(
    recorder: Recorder, environments: Environments, console: Console, encoder: Any, are_rivals: bool
) -> Mapping[str, Policy]:
    """Settle which policies are the best and how they act, and save them so."""
    folder, scores = recorder.folder, recorder.scores
    best: Mapping[str, Policy]
    best, last = (
        {name: load(folder.path, which, name=name, encoder=encoder) for name in folder.policy_names}
        for which in get_args(Which)
    )
    if not recorder.heeds_reward:
        return best
    needs_steering = recorder.position.has_changed_task and environments.only_copy is None
    calls = recorder.task_calls if needs_steering else ()
    chooser = Chooser(
        environments, recorder.settings, console, recorder.position.steps, scores.values(), calls
    )
    in_form = chooser.in_better_form if recorder.may_choose_form else dict
    if are_rivals:  # Their mean return is 0 either way, and only sampling cannot be exploited.
        in_form = partial(forced, deterministic=False)
    has_limits = any(own.has_limits for own in scores.values())
    best = chooser.safest_of([best, last]) if has_limits else in_form(best)
    if recorder.doubts_the_best and not (has_limits or are_rivals):
        best = chooser.still_best_of(best, in_form(last))
    if all(name in scores and scores[name].start for name in best):
        start = {
            name: Policy(own._architecture, handover=own._handover, **scores[name].start)
            for name, own in best.items()
        }
        best = chooser.better_of(best, in_form(start))
    for name, policy in best.items():
        # An evaluation of the last policy itself may have shown that it has to sample.
        deterministic = policy.deterministic and last[name].deterministic
        is_same = all(map(np.array_equal, policy._weights.values(), last[name]._weights.values()))
        save_policy(
            folder.policy_file(name, "last"),
            policy if is_same else last[name]._forced(deterministic),
        )
        save_policy(folder.policy_file(name, "best"), policy)
    return best


def _figures_of(score: Evaluation) -> dict[str, Any]:
    """The final score, as run.json has it."""
    names = (
        *_FIGURES,
        "episodes",
        "standard_error",
        "info",
        "deterministic",
        *["cut_episodes"] * bool(score.cut_episodes),
        *(() if score.win_rate is None else RATES),
    )
    by_policy = {
        policy: {name: getattr(own, name) for name in _FIGURES}
        for policy, own in score.by_policy.items()
    }
    limits = score.limits.to_data() if score.limits else {}
    return {name: getattr(score, name) for name in names} | limits | {"by_policy": by_policy}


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
    for name in recorder.scores:
        metrics, owner = recorder.trainer.metrics(name), f" for {name}" * (len(recorder.scores) > 1)
        if restarts := metrics.get("restarts"):
            times = "once" if restarts == 1 else f"{restarts:.0f} times"
            yield f"Training started again {times}{owner}: every step had come to cost the same."
        if (gamma := metrics.get("gamma", USUAL_GAMMA)) != USUAL_GAMMA:
            ahead = f"it looks about {1 / (1 - gamma):,.0f} steps ahead"
            yield f"The run chose a gamma of {gamma:.4g}{owner}, so {ahead}."
    if skipped := position.skipped_evaluations:
        yield (
            f"Skipped {skipped} of {skipped + position.evaluations} evaluations, to keep them to "
            f"{run.eval_budget or 0:.0%} of the steps. --eval-budget raises that, and --eval-every "
            "skips none."
        )


def _has_learned(recorder: Recorder, name: str) -> bool:
    metrics = recorder.trainer.metrics(name)
    return metrics.get("updates") != 0 and not math.isnan(metrics["learning_rate"])


def _are_rivals(recorder: Recorder, environments: Environments) -> bool:
    """Whether agents that trained as if they were friends have returns that add up to 0."""
    if len(environments.found.teams) < 2 or environments.opponent is not None:
        return False
    folder = recorder.folder  # It may have one agent's last episode logged, and not its rival's.
    with suppress(CanterError):  # Drawing the curve warns of a log that is unreadable.
        returns = np.concatenate([Logs(folder, name).episodes()[1] for name in folder.policy_names])
        return bool(np.count_nonzero(returns) >= 20 and abs(returns.sum()) <= np.abs(returns).max())
    return False


def _hints(
    recorder: Recorder, final: Evaluation, others: Comparisons, are_rivals: bool
) -> Iterator[str]:
    folder, run = recorder.folder, recorder.settings
    if are_rivals:
        yield (
            "The agents' returns add up to 0, so the mean return cannot choose the best policy. If "
            "they are rivals, train with --self-play."
        )
        return
    for name, algorithm in recorder.trainer.algorithms.items():
        if recorder.position.stopped_by != "target" and _has_learned(recorder, name):
            owner = f"{name}: " if len(folder.policy_names) > 1 else ""
            with suppress(CanterError):  # Drawing the curve warns of a log that is unreadable.
                logs, own = Logs(folder, name), final.by_policy.get(name, final)
                hints = hints_for(logs, algorithm, run, own.mean_return)
                if not (others.random_play or run.init_from or run.self_play):
                    hints += no_better_than_at_first(logs, own.mean_return, own.standard_error or 0)
                yield from (owner + hint for hint in hints)
    yield from others.hints("Then try a higher --steps.")
