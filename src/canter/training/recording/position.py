"""A run's counters, as its checkpoints hold them."""

from dataclasses import dataclass


@dataclass
class Position:
    """How far a run has come."""

    steps: int = 0
    reported_at: int = 0  # Behind `steps` only if an evaluation or the callback was interrupted.
    evaluation_steps: int = 0
    evaluations: int = 0
    skipped_evaluations: int = 0
    seconds: float = 0.0
    stopped_by: str | None = None  # "target", "callback" or "hook", where it ended early.
    hook_state: str | None = None  # As JSON.
    has_changed_task: bool = False  # Whether a hook has made training's task another one.
