"""Saves the policies that `keep_policies` asks for."""

import math
from collections.abc import Mapping

from canter.runs.kept import kept_file, thin
from canter.runs.policies import save_policy
from canter.system.guard import Guard
from canter.training.recording.hook import Hook
from canter.training.recording.recorder import Recorder
from canter.training.trainers.base import Learned


class KeptPolicies(Hook):
    def __init__(self, recorder: Recorder, guard: Guard) -> None:
        self._guard = guard
        self._recorder, self._count = recorder, recorder.settings.keep_policies
        self._shares_done = self._shares()
        if steps := recorder.settings.steps:
            recorder.intervals.append(math.ceil(steps / self._count))

    def after_advance(self, learned: Mapping[str, Learned]) -> None:
        recorder, steps = self._recorder, self._recorder.position.steps
        if self._shares() > self._shares_done or recorder.has_ended:
            self._shares_done = self._shares()
            # Policies on the disk always have a run to resume.
            if recorder.checkpointed_at is None:
                recorder.checkpoint()
            with self._guard.harmless():
                recorder.folder.check_links()
                for name in recorder.scores:
                    folder = recorder.folder.policy_folder(name)
                    save_policy(kept_file(folder, steps), recorder.policy(name))
                    thin(folder, self._count, steps)

    def _shares(self) -> int:
        return int(self._recorder.progress * self._count + 1e-9)
