"""Behavioural cloning: a loss for acting unlike the demonstrations."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from canter.learning.auxiliary.base import SOURCE, Auxiliary, Context, RewardInputs
from canter.learning.auxiliary.examples import ExpertBatch
from canter.learning.optimization import Metrics
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters
from canter.policy.distributions import Distribution
from canter.policy.observations import Inputs


@dataclass(frozen=True)
class Cloning(Auxiliary):
    source: str = SOURCE
    share: float = 1.0  # Of the run, over which the weight falls to 0. It may be infinite.

    name = "cloning"
    has_actor_loss = True

    def draw(self, context: Context, key: Array, steps: RewardInputs) -> Array:
        shown = context.demonstrations[self.source]
        return jax.random.randint(key, (len(steps.sample),), 0, len(shown.sample))

    def actor_loss(
        self, context: Context, actor: Parameters, inputs: Inputs, drawn: Array
    ) -> tuple[Array, Metrics]:
        examples, architecture = context.demonstrations[self.source], self.architecture
        shown = examples.batch(architecture, context.statistics, drawn, context.sequence_length)
        loss = cloning_losses(architecture, actor, shown).mean()
        weight = self.weight * jnp.maximum(1 - context.progress / self.share, 0.0)
        return weight * loss, {"cloning_loss": loss}


def cloning_losses(architecture: Architecture, actor: Parameters, shown: ExpertBatch) -> Array:
    return architecture.output.cloning_losses(predicted(architecture, actor, shown), shown.sample)


def predicted(architecture: Architecture, actor: Parameters, shown: ExpertBatch) -> Distribution:
    """TD3's actor has no deviation among its parameters."""
    return architecture.actor({"log_std": jnp.zeros(1)} | actor, shown.inputs)
