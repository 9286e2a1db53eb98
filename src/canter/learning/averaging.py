"""A running average of a policy's weights.

In self-play the policy circles around an equilibrium, as rock, paper and scissors chase one
another. The average lies near the centre of that circle.
"""

from canter.policy.arrays import Parameters
from canter.runs.tensor_files import Snapshot


class Average:
    def __init__(self, age: float, saved: Snapshot) -> None:
        """`age` is how far back the average lies, as a share of the updates so far."""
        self._age = age
        self._count: int = saved.get("count", 0)
        self.weights: Parameters = saved.get("weights", {})

    def add(self, weights: Parameters) -> None:
        """Polynomial-decay averaging (Shamir and Zhang 2013), which needs no end of the run."""
        self._count += 1
        share = 1 / (1 + self._age / (1 - self._age) * (self._count - 1))
        before = self.weights or weights
        self.weights = {
            name: before[name] + share * (weights[name] - before[name]) for name in weights
        }

    def snapshot(self) -> Snapshot:
        return {"count": self._count, "weights": self.weights}
