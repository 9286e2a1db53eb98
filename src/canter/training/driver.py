"""The training loop of every command: add new policies, advance, record, and call the hooks."""

from collections.abc import Callable, Sequence, Set
from contextlib import ExitStack

from canter.system.guard import Guard
from canter.training.recording.hook import Hook
from canter.training.recording.recorder import Recorder
from canter.training.trainers.base import Trainer


def drive(
    trainer: Trainer,
    recorder_for: Callable[[str], Recorder | None],
    guard: Guard,
    hooks: Sequence[Hook] = (),
    awaited: Set[str] = frozenset(),
) -> None:
    """Train until every recorder has ended, and every `awaited` behaviour has appeared.

    `recorder_for` is called once for each behaviour, when it appears. It adds a policy to the
    trainer, and returns its recorder, or None if the policy acts without learning. Policies may
    share a recorder. `hooks` run after every advance, in addition to each recorder's hooks.
    """
    admitted: set[str] = set()
    running: dict[Recorder, ExitStack] = {}  # Closing a stack saves its recorder's run.
    closing = ExitStack()

    def admit_newcomers() -> None:
        newcomers = [name for name in trainer.behaviors if name not in admitted]
        with guard.harmless():
            recorders = [recorder_for(name) for name in newcomers]
        admitted.update(newcomers)
        for recorder in recorders:
            if recorder is not None and recorder not in running:
                running[recorder] = closing.enter_context(ExitStack())
                running[recorder].enter_context(recorder.running())

    def save_ended() -> None:
        for recorder in [recorder for recorder in running if recorder.has_ended]:
            running.pop(recorder).close()

    with closing:
        admit_newcomers()
        save_ended()
        while running or not awaited <= admitted:
            guard.stop_if_signalled()
            if len(admitted) < len(trainer.behaviors):
                admit_newcomers()
                save_ended()
                continue
            learned = trainer.advance([recorder.budget() for recorder in running])
            for recorder in running:
                recorder.record(learned)
            save_ended()
            for hook in hooks:
                hook.after_advance(learned)
