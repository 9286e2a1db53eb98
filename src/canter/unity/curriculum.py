"""Moves each environment parameter through its lessons, by the rules of mlagents-learn."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from statistics import fmean

from canter.envs.unity.side_channels import Sampler
from canter.unity.read_parameters import Lesson
from canter.unity.schema import CompletionCriteria


class Curriculum:
    def __init__(self, parameters: Mapping[str, list[Lesson]], reached: Mapping[str, int]) -> None:
        """`reached` has the lesson numbers of a run that is resumed."""
        self._parameters = parameters
        self.numbers = {
            name: min(reached.get(name, 0), len(lessons) - 1)
            for name, lessons in parameters.items()
        }
        self._smoothed = dict.fromkeys(parameters, 0.0)
        # A behaviour's window is as long as the longest lesson that measures it.
        windows: dict[str, int] = defaultdict(lambda: 1)
        for lessons in parameters.values():
            for criteria in filter(None, (lesson.criteria for lesson in lessons)):
                name = criteria.behavior
                windows[name] = max(windows[name], criteria.min_lesson_length)
        self._returns: dict[str, deque[float]] = {
            name: deque(maxlen=length) for name, length in windows.items()
        }

    def lesson(self, parameter: str) -> Lesson:
        return self._parameters[parameter][self.numbers[parameter]]

    def samplers(self) -> dict[str, Sampler]:
        return {name: self.lesson(name).sampler for name in self._parameters}

    def add_returns(self, behavior: str, returns: Sequence[float]) -> None:
        if behavior in self._returns:
            self._returns[behavior].extend(returns)

    def advance(self, progress: Mapping[str, float]) -> dict[str, CompletionCriteria]:
        """Returns the parameters that moved on, each with the criteria that it met."""
        met = {}
        for name in self._parameters:
            criteria = self.lesson(name).criteria
            if criteria is None or criteria.behavior not in progress:
                continue
            if self._is_met(name, criteria, progress):
                met[name] = criteria
                self.numbers[name] += 1
        if met:
            for returns in self._returns.values():
                returns.clear()
        return met

    def _is_met(
        self, parameter: str, criteria: CompletionCriteria, progress: Mapping[str, float]
    ) -> bool:
        returns = self._returns[criteria.behavior]
        if len(returns) < criteria.min_lesson_length:
            return False
        if criteria.measure == "progress":
            return progress[criteria.behavior] > criteria.threshold
        if not returns:
            return False
        measure = fmean(returns)
        if criteria.signal_smoothing:
            measure = self._smoothed[parameter] = 0.25 * self._smoothed[parameter] + 0.75 * measure
        return measure > criteria.threshold
