"""How another player did on the episodes of a score, and how run.json keeps that."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import PureWindowsPath
from typing import Any

from canter.runs.limits import LimitScore

KINDS = ("random_play", "baseline")  # Their keys in a result.


@dataclass(frozen=True)
class BaselineScore:
    """Another player's score, on the same episodes as the policy's, or on the first of those."""

    name: str  # "random", a run folder or file.py:function.
    mean_return: float
    episodes: int
    difference: float  # The policy's mean return on those episodes, less this player's.
    interval: tuple[float, float] | None  # The difference's 95% interval. None after one episode.
    cut_episodes: int = 0  # As in an Evaluation.
    by_policy: Mapping[str, "BaselineScore"] = field(default_factory=dict, repr=False, hash=False)
    limits: LimitScore | None = field(default=None, repr=False)  # Against the policy's limits.

    @property
    def title(self) -> str:
        """Without its folders. A Windows path takes either kind of slash."""
        return "random play" if self.name == "random" else PureWindowsPath(self.name).name

    def of_policy(self, name: str) -> "BaselineScore":
        """For the agents that this policy plays, in a run that has several."""
        return self.by_policy.get(name, self)

    def to_data(self) -> dict[str, Any]:
        by_policy = {name: own.to_data() for name, own in self.by_policy.items()}
        data = asdict(self) | {"interval": self.interval and list(self.interval)}
        del data["by_policy"], data["limits"]
        data |= self.limits.to_data() if self.limits else {}
        return data | ({"by_policy": by_policy} if by_policy else {})

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "BaselineScore":
        """Raises ValueError, TypeError, LookupError or AttributeError if it is damaged."""
        interval = data["interval"]
        return cls(
            str(data["name"]),
            float(data["mean_return"]),
            int(data["episodes"]),
            float(data["difference"]),
            None if interval is None else (float(interval[0]), float(interval[1])),
            int(data["cut_episodes"]),
            {name: cls.from_data(own) for name, own in data.get("by_policy", {}).items()},
            LimitScore.from_data(data),
        )
