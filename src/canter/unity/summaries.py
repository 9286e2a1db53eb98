"""A behaviour's reports, under the TensorBoard tags that mlagents-learn uses."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from textwrap import indent
from typing import Any

import numpy as np

from canter.runs.logs import RunLog

CUMULATIVE_REWARD = "Environment/Cumulative Reward"
GROUP_REWARD = "Environment/Group Cumulative Reward"
_AGGREGATE: dict[str, Any] = {"sum": np.sum, "latest": lambda values: values[-1]}
_HISTOGRAM_BINS = 30
# The tag of each metric. Where two share a tag the later wins: it follows mlagents-learn's formula.
_TAGS = {
    "learning_rate": "Policy/Learning Rate",
    "value": "Policy/Extrinsic Value Estimate",
    "q_value": "Policy/Extrinsic Value",
    "clip_range": "Policy/Epsilon",
    "entropy_weight": "Policy/Beta",
    "temperature": "Policy/Continuous Entropy Coeff",
    "discrete_temperature": "Policy/Discrete Entropy Coeff",
    "policy_loss": "Losses/Policy Loss",
    "_policy_loss_size": "Losses/Policy Loss",
    "value_loss": "Losses/Value Loss",
    "_value_loss_of_all_epochs": "Losses/Value Loss",
    "baseline_loss": "Losses/Baseline Loss",
    "cloning_loss": "Losses/Pretraining Loss",
    "curiosity_loss": "Losses/Curiosity Loss",
    "rnd_loss": "Losses/RND Loss",
    "gail_loss": "Losses/GAIL Loss",
    "epsilon": "Policy/epsilon",
    "q_loss": "Losses/Value Loss",
    "q1_loss": "Losses/Q1 Loss",
    "q2_loss": "Losses/Q2 Loss",
}


def by_tag(metrics: Mapping[str, float]) -> dict[str, float]:
    values = dict(metrics)
    for name in values.keys() & {"q1_loss", "q2_loss"}:
        values[name] /= 2
    if values.get("updates") == 0:  # Replay is still filling.
        values = {"q_value": values["q_value"]}
    return {tag: values[name] for name, tag in _TAGS.items() if name in values}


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
