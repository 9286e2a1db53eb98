"""A behaviour's reports, under the TensorBoard tags that mlagents-learn uses."""

import math
from collections import defaultdict
from collections.abc import Iterable
from textwrap import indent
from typing import Any

import numpy as np

from canter.runs.logs import RunLog

CUMULATIVE_REWARD = "Environment/Cumulative Reward"
_AGGREGATE: dict[str, Any] = {"sum": np.sum, "latest": lambda values: values[-1]}
_HISTOGRAM_BINS = 30


class Summary:
    """What has happened since the last report."""

    def __init__(self) -> None:
        self.values: dict[str, list[float]] = defaultdict(list)
        self._aggregations: dict[str, str] = {}

    def add(self, tag: str, values: Iterable[float], aggregation: str = "mean") -> None:
        self.values[tag] += filter(math.isfinite, values)
        self._aggregations[tag] = aggregation

    def write(self, log: RunLog, step: int) -> None:
        from tensorboardX.proto import summary_pb2

        scalars, histograms = {}, []
        for tag, values in self.values.items():
            if values:
                scalars[tag] = float(_AGGREGATE.get(self._aggregations[tag], np.mean)(values))
                if self._aggregations[tag] == "histogram":
                    histograms.append({"tag": f"{tag}_hist", "histo": _histogram(values)})
        log.write_summary(step, scalars, summary_pb2.Summary(value=histograms).SerializeToString())


def describe_rewards(rewards: list[float]) -> str:
    if not rewards:
        return "no episode has ended since the last report"
    return f"mean reward {np.mean(rewards):,.3f} ± {np.std(rewards):,.3f}"


def write_hyperparameters(log: RunLog, step: int, yaml: str) -> None:
    from tensorboardX.summary import text

    # Indented, it is a block of code, in which TensorBoard reads no markup.
    log.write_summary(step, {}, text("Hyperparameters", indent(yaml, "    ")).SerializeToString())


def _histogram(values: list[float]) -> dict[str, Any]:
    low, high = min(values), max(values)
    limits = np.linspace(low, high, _HISTOGRAM_BINS + 1)[1:] if high > low else np.array([high])
    counts = np.bincount(np.searchsorted(limits, values), minlength=len(limits))
    return {
        "min": low,
        "max": high,
        "num": len(values),
        "sum": sum(values),
        "sum_squares": float(np.square(values).sum()),
        "bucket_limit": limits.tolist(),
        "bucket": counts.tolist(),
    }
