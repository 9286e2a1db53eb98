"""How a policy did against its limits, and how run.json keeps that."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from statistics import fmean, stdev
from typing import Any

from canter.envs.results import CUT, EPISODE_CHANGE, EPISODE_COST
from canter.policy.policy import Handover

# The columns of metrics.csv that go with each limit.
LIMIT_COLUMNS = {"cost_limit": ("mean_cost", "over_limit_rate"), "smoothness": ("action_change",)}
_BELOW_ANY_RETURN = -1e30
_ROUNDING = 1e-6  # Costs are added up from float32.


@dataclass(frozen=True)
class LimitScore:
    """The fields of a limit that the policy does not have are None."""

    within_limits: bool | None = True  # None if there was no cost, or no whole one, to judge by.
    cost_limit: float | None = None
    mean_cost: float | None = None  # Of an episode.
    over_limit_rate: float | None = None  # The share of episodes that cost more than the limit.
    smoothness: float | None = None
    action_change: float | None = None  # From one step to the next, as a share of the range.
    # How far the means may be over their limits, by one standard error, as a share of their sizes.
    excess: float = 0.0

    @classmethod
    def of(cls, limits: Handover, episodes: Sequence[Mapping[str, float]]) -> "LimitScore | None":
        """`episodes` are the numbers in their `info`. None if there is nothing to judge."""
        found: dict[str, Any] = {}
        excess, is_within, is_known = 0.0, True, True
        for key, setting, mean_name in (
            (EPISODE_COST, "cost_limit", "mean_cost"),
            (EPISODE_CHANGE, "smoothness", "action_change"),
        ):
            limit, values = getattr(limits, setting), [own[key] for own in episodes if key in own]
            if limit is None or not values:
                continue
            if math.isnan(mean := fmean(values)):
                found[setting], is_known = limit, False
                continue
            most = limit + _ROUNDING * abs(limit)
            error = stdev(values) / math.sqrt(len(values)) if len(values) > 1 else 0.0
            excess += max(mean + error - most, 0) / (abs(limit) or 1.0)
            is_within &= mean <= most
            found |= {setting: limit, mean_name: mean}
            if key == EPISODE_COST:
                found["over_limit_rate"] = fmean(cost > most for cost in values)
                is_known = not any(CUT in own for own in episodes)  # They would have cost more.
        verdict = None if is_within and not is_known else is_within
        return cls(verdict, excess=excess, **found) if found else None

    @classmethod
    def from_data(cls, result: Mapping[str, Any]) -> "LimitScore | None":
        own = {field.name: result[field.name] for field in fields(cls) if field.name in result}
        return cls(own.pop("within_limits", None), **own) if own else None

    def to_data(self) -> dict[str, Any]:
        values = asdict(self).items()
        return {name: value for name, value in values if value is not None and name != "excess"}

    def in_words(self) -> Iterator[str]:
        if self.mean_cost is not None:
            yield (
                f"An episode costs {self.mean_cost:,.4g} on average, where the limit is "
                f"{self.cost_limit:,g}, and {self.over_limit_rate:.0%} of episodes cost more."
            )
            if self.within_limits is None:
                yield (
                    "Some episodes were cut off before they had their whole cost, so the cost "
                    "limit is NOT checked. Give them an end with max_episode_steps."
                )
        elif self.cost_limit is not None:
            yield "The environment gave no cost, so the cost limit is NOT checked."
        if self.action_change is not None:
            yield (
                f"Actions change by {self.action_change:.3g} of their range in a step, where the "
                f"limit is {self.smoothness:g}."
            )


def merit(mean_return: float, limits: LimitScore | None) -> float:
    """What policies are ranked by. One that is safely within its limits has its return. After those
    come the ones that may be within them only by luck, and then the rest, each by its excess."""
    if not (limits and limits.excess):
        return mean_return
    is_over = limits.within_limits is False
    return _BELOW_ANY_RETURN * (1 + is_over + limits.excess / (1 + limits.excess))
