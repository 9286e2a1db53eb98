"""The end of an offline run: which policy it hands over, its estimate, and any real score."""

from collections.abc import Callable

import numpy as np

from canter.collect.transitions import Demonstrations
from canter.config.seeds import Purpose
from canter.envs.contract import DEFAULT_BEHAVIOR
from canter.errors import cause_of
from canter.hardware.updating import updating
from canter.learning.offline.dataset import Split
from canter.learning.offline.estimate import Estimate, Judge
from canter.policy.policy import Policy
from canter.runs.action_plot import draw_actions
from canter.runs.policies import save_policy
from canter.system.console import Console
from canter.system.guard import Guard
from canter.training.ending.baselines import score_baselines
from canter.training.ending.finishing import conclude
from canter.training.recording.recorder import Recorder
from canter.training.trainers.environments import Environments
from canter.training.trainers.offline import OfflineTrainer

_OTHER_AMOUNT = 0.15  # In the logged amounts' deviations. Two that are nearer count as the same.
_FEW_STEPS = 0.03  # A clone misses about so many where a rule switches.


def finish(
    recorder: Recorder,
    trainer: OfflineTrainer,
    shown: Demonstrations,
    split: Split,
    opened: Environments | None,
    console: Console,
    guard: Guard,
) -> None:
    folder, run = recorder.folder, recorder.settings
    algorithm = trainer.algorithms[DEFAULT_BEHAVIOR]
    learned, clone = trainer.policy(DEFAULT_BEHAVIOR), trainer.clone()
    judge = Judge(algorithm.architecture, shown, split)
    console.say(f"Estimating the return, from the {len(judge.rows):,} steps that were held out.")

    def estimate_of(policy: Policy) -> Estimate:
        return judge.estimate(
            policy._weights, learned._critic, run.steps or 0, Purpose.FINAL_SCORE.rng(run.seed)
        )

    with guard.harmless(), updating(algorithm):
        estimate, reason = _judged(judge, learned, clone, estimate_of)
        best = clone if reason else learned
        estimate, own = (
            estimate_of(clone) if reason or not estimate else estimate,
            judge.actions(best._weights),
        )
    longest = int(np.diff(np.flatnonzero(shown.steps.ended), prepend=-1).max())
    best = best._with(longest_episode=longest)
    save_policy(folder.policy_file(DEFAULT_BEHAVIOR, "best"), best)
    if reason:
        console.warn(
            f"{reason} So the logs cannot support a better policy than their usual action, and "
            "this run hands over a clone, which takes that action."
        )
    try:
        draw_actions(folder.path / "actions.png", algorithm.architecture, judge.logged, own)
    except Exception as error:
        console.warn(f"The actions were not drawn. {cause_of(error)}")
    speed = {"steps": recorder.position.steps, "steps_per_second": recorder.steps_per_second}
    folder.record["estimate"] = estimate._asdict() | {"is_clone": reason is not None} | speed
    if not opened:
        return folder.update_record()
    score = opened.score({DEFAULT_BEHAVIOR: best}, run.final_episodes, Purpose.FINAL_SCORE)
    others = score_baselines(opened, run, score, console, 0, opened.is_expendable(False, 1))
    conclude(
        folder, console, score, others, list(others.hints("Then log more varied actions.")), **speed
    )


def _judged(
    judge: Judge, learned: Policy, clone: Policy, estimate_of: Callable[[Policy], Estimate]
) -> tuple[Estimate | None, str | None]:
    """The learned policy's estimate, and the reason to hand over the clone, if there is one."""
    cloned, is_amount = (
        judge.actions(clone._weights),
        np.arange(judge.logged.shape[1]) < clone._architecture.actions.continuous_size,
    )
    nearest = np.where(is_amount, _OTHER_AMOUNT * judge.logged.std(axis=0) / 2 + 1e-3, 0)
    is_fixed = judge.logged.std(axis=0) == 0

    def share_apart(samples: np.ndarray) -> float:
        return float(((judge.distances(samples, cloned) > nearest) & ~is_fixed).any(axis=1).mean())

    if share_apart(judge.logged) < _FEW_STEPS:
        return None, "In the same situation, the logs always have the same action."
    found = estimate_of(learned)
    if found.estimate_high < found.logged_return:
        return found, "The policy that was learned is estimated to do worse than the logs."
    if (
        found.estimate_low <= found.logged_return
        and share_apart(judge.actions(learned._weights)) < _FEW_STEPS
    ):
        return found, "No logged action did clearly better than the usual one."
    return found, None
