"""The rules of a run's periodic evaluation: whether it can afford one, and how the policy acts."""

from collections.abc import Callable, Mapping

from canter.config.settings import RunSettings
from canter.evaluation.comparing import Comparison, Policies, forced
from canter.evaluation.scoring import Evaluation
from canter.system.console import WarnOnce
from canter.training.recording.position import Position
from canter.training.recording.scores import Scores

Evaluate = Callable[[Policies], Evaluation]


def skips_evaluation(
    settings: RunSettings, position: Position, scores: Mapping[str, Scores], warn_once: WarnOnce
) -> bool:
    """Whether the next one would pass `eval_budget`. If so, `position` counts it as skipped.

    It goes by steps and not by seconds, so that a run can be repeated.
    """
    if settings.eval_budget is None:
        return False
    lengths = [own.mean_length for own in scores.values() if own.episodes]
    expected = (settings.eval_episodes or 0) * max(lengths, default=position.steps)
    if position.evaluation_steps + expected <= settings.eval_budget * position.steps:
        return False
    position.skipped_evaluations += 1
    if position.evaluation_steps > settings.eval_budget * max(settings.steps or 0, position.steps):
        warn_once(
            f"Evaluations are being skipped: they have taken {position.evaluation_steps:,} "
            "steps, which is more than eval_budget allows. Shorten their episodes with "
            "--max-episode-steps, or give --eval-every to skip none.",
            "skipping",
        )
    return True


def evaluate_in_better_form(
    evaluate: Evaluate, policies: Policies, scores: Mapping[str, Scores], has_trained: bool
) -> tuple[Evaluation, Evaluation | None]:
    """Take the likeliest action, and try sampling too if that may do better.

    Returns the evaluation that counts, and the other one if both were played.
    """
    likeliest = evaluate(forced(policies, True))
    if has_trained and not any(
        _sampling_may_help(own, scores[name]) for name, own in likeliest.by_policy.items()
    ):
        return likeliest, None
    sampled = evaluate(forced(policies, False))
    risk = max(own.rare_losses.cost for own in scores.values())
    is_better = Comparison.of(likeliest, sampled, risk).is_clear
    return (sampled, likeliest) if is_better else (likeliest, sampled)


def _sampling_may_help(likeliest: Evaluation, training: Scores) -> bool:
    """Training samples its actions, so its episodes are a clue to how sampling would do."""
    limits = likeliest.limits
    gets_stuck = likeliest.cut_episodes and training.episodes
    costs_too_much = limits and limits.excess and limits.smoothness is None
    earns_less = training.mean_return > likeliest.mean_return + (likeliest.standard_error or 0)
    return bool(gets_stuck or costs_too_much or earns_less)
