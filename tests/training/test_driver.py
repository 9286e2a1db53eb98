"""The order in which the training loop calls its parts, all of them fakes."""

import signal
from contextlib import contextmanager

import pytest

from canter.system.guard import Guard
from canter.training.driver import drive
from canter.training.recording.hook import Hook


class Trainer:
    """Its advances are numbered from 1. A behaviour appears after the advance given for it."""

    def __init__(self, calls, **appearances):
        self.calls, self.appearances, self.advances = calls, appearances, 0

    @property
    def behaviors(self):
        return {name: None for name, turn in self.appearances.items() if turn <= self.advances}

    def advance(self, budgets):
        self.advances += 1
        self.calls.append(f"advance {' '.join(budgets)}".strip())
        return self.advances


class Recorder:
    def __init__(self, calls, name, turns):
        self.calls, self.name, self.turns = calls, name, turns

    @property
    def has_ended(self):
        return self.turns == 0

    @contextmanager
    def running(self):
        self.calls.append(f"open {self.name}")
        try:
            yield
        finally:
            self.calls.append(f"save {self.name}")

    def budget(self):
        return self.name

    def record(self, learned):
        self.turns -= 1
        self.calls.append(f"record {self.name} {learned}")


class Noting(Hook):
    def __init__(self, calls, name, then=lambda: None):
        self.calls, self.name, self.then = calls, name, then

    def after_advance(self, learned):
        self.calls.append(f"{self.name} {learned}")
        self.then()


def test_hooks_run_in_order_after_each_advance_is_recorded_and_a_finished_run_saved():
    calls = []
    hooks = [Noting(calls, "first"), Noting(calls, "second")]
    drive(Trainer(calls, a=0), lambda name: Recorder(calls, name, 2), Guard(None), hooks)
    assert calls == [
        "open a",
        *("advance a", "record a 1", "first 1", "second 1"),
        *("advance a", "record a 2", "save a", "first 2", "second 2"),
    ]


def test_hooks_go_on_while_a_behaviour_is_awaited():
    calls = []
    trainer, hooks = Trainer(calls, a=0, b=2), [Noting(calls, "hook")]
    drive(trainer, lambda name: Recorder(calls, name, 1), Guard(None), hooks, awaited={"b"})
    assert calls == [
        *("open a", "advance a", "record a 1", "save a", "hook 1"),
        *("advance", "hook 2"),
        *("open b", "advance b", "record b 3", "save b", "hook 3"),
    ]


def test_a_signal_waits_for_the_hooks_and_stops_the_next_advance():
    calls, guard = [], Guard(None)
    signalling = Noting(calls, "first", lambda: setattr(guard, "signal_number", signal.SIGTERM))
    hooks = [signalling, Noting(calls, "second")]
    with pytest.raises(KeyboardInterrupt):
        drive(Trainer(calls, a=0), lambda name: Recorder(calls, name, 9), guard, hooks)
    assert calls == ["open a", "advance a", "record a 1", "first 1", "second 1", "save a"]
