"""An update's figures, under mlagents-learn's tags and worked out as it does."""

from collections.abc import Mapping
from dataclasses import fields

import jax.numpy as jnp

from canter.algorithms.algorithm import Algorithm, Metrics
from canter.algorithms.ppo import PPO

_POLICY_LOSS, _VALUE_LOSS = "Losses/Policy Loss", "Losses/Value Loss"
_TAGS = {
    "learning_rate": "Policy/Learning Rate",
    "value": "Policy/Extrinsic Value Estimate",
    "q_value": "Policy/Extrinsic Value",
    "clip_range": "Policy/Epsilon",
    "entropy_weight": "Policy/Beta",
    "temperature": "Policy/Continuous Entropy Coeff",
    "discrete_temperature": "Policy/Discrete Entropy Coeff",
    "policy_loss": _POLICY_LOSS,
    "value_loss": _VALUE_LOSS,
    "q1_loss": "Losses/Q1 Loss",
    "q2_loss": "Losses/Q2 Loss",
}


class _TaggingPPO(PPO):
    def summarize(self, steps: Metrics) -> Metrics:
        """Over all epochs, and by the size of each minibatch's policy loss. With their signs those
        nearly cancel, since the advantages have a mean of zero."""
        return super().summarize(steps) | {
            _POLICY_LOSS: jnp.abs(steps["policy_loss"]).mean(),
            _VALUE_LOSS: steps["value_loss"].mean(),
        }


def with_tags(algorithm: Algorithm) -> Algorithm:
    """The same learning, with the metrics that `tagged` needs beyond Canter's own."""
    if isinstance(algorithm, PPO):
        return _TaggingPPO(**{own.name: getattr(algorithm, own.name) for own in fields(algorithm)})
    return algorithm


def untagged(metrics: Mapping[str, float]) -> dict[str, float]:
    """Canter's own."""
    return {name: value for name, value in metrics.items() if name not in _TAGS.values()}


def tagged(trainer_type: str, metrics: Mapping[str, float]) -> dict[str, float]:
    own = dict(metrics)
    if trainer_type == "a2c":  # As for PPO. SAC's keeps its sign.
        own["policy_loss"] = abs(own["policy_loss"])
    for name in own.keys() & {"q1_loss", "q2_loss"}:
        own[name] /= 2
    if own.get("updates") == 0:  # Replay is still filling.
        own = {"q_value": own["q_value"]}
    by_tag = {tag: own[name] for name, tag in _TAGS.items() if name in own}
    return by_tag | {tag: own[tag] for tag in _TAGS.values() if tag in own}
