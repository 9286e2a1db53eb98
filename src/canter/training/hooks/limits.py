"""Tells the multipliers of limits how the policy does as it would be handed over."""

from canter.evaluation.scoring import Evaluation
from canter.training.recording.hook import Hook
from canter.training.recording.recorder import Recorder
from canter.training.trainers.host import HostTrainer


class Calibration(Hook):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def review(self, evaluation: Evaluation | None, is_row_due: bool) -> None:
        """A held-out task only chooses among policies, and teaches them nothing."""
        recorder, trainer = self._recorder, self._recorder.trainer
        if not evaluation or recorder.has_held_out or not recorder.evaluates_its_task:
            return
        assert isinstance(trainer, HostTrainer)
        for name, own in evaluation.by_policy.items():
            if own.limits and (multipliers := trainer.multipliers(name)):
                multipliers.calibrate(own.limits, own.episodes, sum(own.lengths))
