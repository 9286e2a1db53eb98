"""Checks how a `canter.Agent` reads its observations, since it has no environment to try out."""

from typing import Any

from canter.envs.reading import Reading
from canter.policy.arrays import concatenate
from canter.policy.batching import stack
from canter.policy.evidence import SAMPLES, Questions
from canter.policy.packing import USUAL_ROWS
from canter.policy.set_settings import SetSettings
from canter.policy.spaces import Leaves, Space


class ObservationWatch:
    """Keeps an agent's first observations, for as long as they could show how to read them."""

    def __init__(self, questions: Questions, space: Space, chosen: dict[str, Any]) -> None:
        self.questions, self.chosen = questions, chosen
        self._reading = Reading(max_entities=chosen.get("max_entities", USUAL_ROWS))
        self._space = self._reading._replace(is_exact=True).applied_to(space)
        self._seen: list[Leaves] = []
        sets = SetSettings(chosen.get("entities"), chosen.get("presence", ()))
        self._layout = sets.layout(self._space)

    def add(self, observation: Any) -> bool:
        """Returns whether to go on watching."""
        if len(self._seen) < SAMPLES:
            self._seen.append(stack(self._space, [observation]))
        return len(self._seen) > 1 or self.questions.are_open(
            self._space, self._seen[0], self._layout
        )

    @property
    def has_enough(self) -> bool:
        return len(self._seen) == SAMPLES

    def space_shown(self) -> Space:
        answered = self.questions.answered(self._space, concatenate(self._seen), self._layout)
        return self._reading.with_evidence_in([answered]).applied_to(answered)
