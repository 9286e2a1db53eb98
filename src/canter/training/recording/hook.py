"""The one way in which anything follows a run, or stops it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from canter.evaluation.scoring import Evaluation
from canter.runs.tensor_files import Snapshot

# It imports JAX, which a file that names `canter.Training` need not wait for.
if TYPE_CHECKING:
    from canter.training.trainers.base import Learned


class Hook:
    """Work that follows training and is no part of it, such as a progress bar or a curriculum."""

    def running(self) -> AbstractContextManager[object]:
        """Return a context that wraps the recorder's work, including its last checkpoint."""
        return nullcontext()

    def before_training(self) -> None:
        """Called before the first advance, unless a resumed run has a review to catch up on."""

    def before_recording(self) -> None:
        """Called after an advance, in time for its row of metrics and its checkpoint."""

    def review(self, evaluation: Evaluation | None, is_row_due: bool) -> str | None:
        """Called after each advance and any evaluation of it. To stop the run, return the name of
        the setting that stops it."""
        return None

    def on_row(self, name: str, row: Mapping[str, float]) -> None:
        """Called with each row of metrics.csv, and the name of its policy."""

    def after_advance(self, learned: Mapping[str, "Learned"]) -> None:
        """Called after an advance has been recorded, when no learner is in mid-update."""

    def metrics(self, name: str) -> dict[str, float]:
        """Return more columns for a policy's row of metrics.csv."""
        return {}

    def snapshot(self) -> Snapshot:
        """Return more entries for a checkpoint."""
        return {}
