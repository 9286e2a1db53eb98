"""The end of an offline run: which policy it hands over, its estimate, and any real score."""

import numpy as np

from canter.collect.transitions import Demonstrations
from canter.config.seeds import Purpose
from canter.envs.contract import DEFAULT_BEHAVIOR
from canter.errors import cause_of
from canter.hardware.updating import updating
from canter.learning.offline.dataset import Split
from canter.learning.offline.estimate import Estimate, Estimator
from canter.learning.offline.rehearsal import drifts
from canter.policy.policy import Policy
from canter.runs.action_plot import draw_actions
from canter.runs.policies import save_policy
from canter.system.console import Console
from canter.system.guard import Guard
from canter.training.ending.baselines import score_baselines
from canter.training.ending.finishing import conclude
from canter.training.offline.choosing import choose
from canter.training.recording.recorder import Recorder
from canter.training.trainers.environments import Environments
from canter.training.trainers.offline import OfflineTrainer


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
    estimator = Estimator(algorithm.architecture, shown, split)
    console.say(
        f"Estimating the return, from the {len(estimator.rows):,} steps that were held out."
    )

    def estimate_of(policy: Policy) -> Estimate:
        return estimator.estimate(
            policy._weights, learned._critic, run.steps or 0, Purpose.FINAL_SCORE.rng(run.seed)
        )

    def has_drifted() -> bool:
        weights, rng = (learned._weights, clone._weights), Purpose.HAND_OVER.rng(run.seed)
        return drifts(algorithm.architecture, shown, *weights, run.steps or 0, rng)

    with guard.harmless(), updating(algorithm):
        best, estimate, reason = choose(shown, estimator, learned, clone, estimate_of, has_drifted)
        own = estimator.actions(best._weights)
    longest = int(np.diff(np.flatnonzero(shown.steps.ended), prepend=-1).max())
    best = best._with(longest_episode=longest)
    save_policy(folder.policy_file(DEFAULT_BEHAVIOR, "best"), best)
    if reason:
        console.warn(
            f"{reason} So the logs cannot support a better policy than their usual action, and "
            "this run hands over a clone, which takes that action."
        )
    try:
        draw_actions(folder.path / "actions.png", algorithm.architecture, estimator.logged, own)
    except Exception as error:
        console.warn(f"The actions were not drawn. {cause_of(error)}")
    speed = {"steps": recorder.position.steps, "steps_per_second": recorder.steps_per_second}
    folder.record["estimate"] = estimate.to_data() | {"is_clone": reason is not None} | speed
    if not opened:
        return folder.update_record()
    score = opened.score({DEFAULT_BEHAVIOR: best}, run.final_episodes, Purpose.FINAL_SCORE)
    others = score_baselines(opened, run, score, console)
    conclude(
        folder, console, score, others, list(others.hints("Then log more varied actions.")), **speed
    )
