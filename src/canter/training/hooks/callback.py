"""The user's `callback`, which sees each row of metrics and may stop the run."""

from collections.abc import Callable
from typing import Any

from canter.evaluation.scoring import Evaluation
from canter.system.guard import Guard
from canter.training.recording.hook import Hook
from canter.training.recording.recorder import Recorder


class CallbackHook(Hook):
    def __init__(
        self, recorder: Recorder, callback: Callable[[dict[str, Any]], Any], guard: Guard
    ) -> None:
        self._recorder, self._callback, self._guard = recorder, callback, guard

    def review(self, evaluation: Evaluation | None, is_row_due: bool) -> str | None:
        if not is_row_due:
            return None
        recorder = self._recorder
        rows = [
            {"step": recorder.position.steps, "policy": name, **recorder.row(name, evaluation)}
            for name in recorder.scores
        ]
        with self._guard.environment(timed=False):  # If the callback fails, the run is still saved.
            answers = [self._callback(row) for row in rows]
        return "callback" if any(answers) else None
