"""The user's `hook`, which steers a run between its updates."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from canter.collect.host import RESTART
from canter.envs.user_code.changes import Changes
from canter.errors import CanterError
from canter.evaluation.scoring import Evaluation
from canter.policy.policy import Policy
from canter.system.guard import Guard
from canter.training.recording.hook import Hook

_MOST_STATE_BYTES = 1_000_000


class Training:
    """A run in progress, as its `hook` sees it.

    Attributes:
        state: A dict of plain values for the hook's own use, such as a curriculum's level.
            Checkpoints hold it, so a resumed run has it again.
    """

    def __init__(
        self, recorder: Any, hook: Callable[["Training"], Any], guard: Guard, only_copy: Any = None
    ) -> None:
        """`only_copy` is the environment, if the hook can change it without `call`."""
        self._changes = Changes(recorder.trainer.call, only_copy)
        recorder.task_calls = self._changes.calls
        # A resumed run has new copies, which the hook first brings back to the task that they had.
        self._is_restoring = recorder.position.steps > 0
        self._recorder, self._hook, self._guard = recorder, hook, guard
        self.state: dict[str, Any] = json.loads(recorder.position.hook_state or "{}")
        self._evaluation: Evaluation | None = None
        self._must_stop = self._has_begun = False
        self._policies: tuple[int, dict[str, Policy]] = -1, {}  # With the step that they are from.

    @property
    def run_dir(self) -> Path:
        return self._recorder.folder.given_path

    @property
    def steps(self) -> int:
        """The number of steps taken so far."""
        return self._recorder.position.steps

    @property
    def progress(self) -> float:
        """The share of the run that is over, from 0 to 1."""
        return self._recorder.progress

    @property
    def policy(self) -> Policy:
        """The current policy. It stays as it is when the run learns more."""
        return self.policies[self._only_name("policy", "policies")]

    @property
    def policies(self) -> dict[str, Policy]:
        # The same objects between updates, so that `training.policy.act` keeps its memory.
        recorder = self._recorder
        if self._policies[0] != self.steps:
            self._policies = (
                self.steps,
                {name: recorder.policy(name) for name in recorder.scores},
            )
        return dict(self._policies[1])

    @property
    def metrics(self) -> dict[str, float]:
        """The columns of metrics.csv as they are now, with NaN for missing values."""
        return self.by_policy[self._only_name("metrics", "by_policy")]

    @property
    def by_policy(self) -> dict[str, dict[str, float]]:
        """The `metrics` of each policy, by name."""
        return {name: self._recorder.row(name, self._evaluation) for name in self._recorder.scores}

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method on every training copy of the environment, and return their results."""
        return self._changes.call(method, *arguments, **keywords)

    def save(self) -> None:
        """Write a checkpoint now, with the best and the last policy."""
        self._keep_state()
        self._recorder.checkpoint()

    def stop(self) -> None:
        """End the run when the hook returns. It is saved and scored as usual."""
        self._must_stop = True

    def _steer(self, evaluation: Evaluation | None) -> bool:
        self._evaluation = evaluation
        with self._guard.environment(timed=False):  # If the hook fails, the run is still saved.
            self._changes.start_watching()
            answer = self._hook(self)  # Only True stops it, since `call` returns a list.
            if self._changes.has_changed() and not self._is_restoring:
                self._recorder.change_task()
            if self._changes.has_changed() and not self._has_begun:
                self._recorder.trainer.call(RESTART)  # They were reset before the change.
            self._has_begun = True
            self._is_restoring = False
            if isinstance(answer, bool | np.bool_) and answer:
                self.stop()
            self._keep_state()
        return self._must_stop

    def _keep_state(self) -> None:
        try:
            text = json.dumps(self.state, default=_as_plain)
            _check_keys(self.state)
        except (TypeError, ValueError) as error:
            raise CanterError(
                f"The hook's state cannot be saved: {error}. Keep only numbers, text, lists and "
                "dicts in it."
            ) from None
        if len(text) > _MOST_STATE_BYTES:
            raise CanterError("The hook's state is over 1 MB. Keep large data in a file.")
        self._recorder.position.hook_state = text

    def _only_name(self, asked: str, instead: str) -> str:
        if len(names := list(self._recorder.scores)) > 1:
            raise CanterError(
                f"This run has the policies {', '.join(names)}. In place of {asked}, use {instead}."
            )
        return names[0]


class UserHook(Hook):
    def __init__(self, training: Training) -> None:
        self._training = training
        training._recorder.intervals.append(1)  # A compiled trainer must pause after every update.

    def before_training(self) -> None:
        self._training._steer(None)  # A stop that it asks for waits until there is a policy.

    def review(self, evaluation: Evaluation | None, is_row_due: bool) -> str | None:
        return "hook" if self._training._steer(evaluation) else None


def _check_keys(value: Any) -> None:
    """JSON would turn a key such as 1 into "1", and a resumed hook would not find it."""
    if isinstance(value, dict):
        if others := [key for key in value if not isinstance(key, str)]:
            raise TypeError(f"the key {others[0]!r} is not text")
        value = list(value.values())
    for part in value if isinstance(value, list | tuple) else ():
        _check_keys(part)


def _as_plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()
