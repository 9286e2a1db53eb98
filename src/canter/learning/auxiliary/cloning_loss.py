"""Behavioural cloning: a loss for acting unlike the demonstrations."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from canter.collect.rollouts import blank_experience
from canter.collect.transitions import Transitions
from canter.learning.auxiliary.guidance import Cloning, Guidance
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, take
from canter.policy.distributions import Distribution
from canter.policy.observations import Inputs, Sequences
from canter.policy.spaces import Leaves

_MARGIN = 0.1  # By which a demonstrated action's Q should lead, where returns are about 1.


class ExpertBatch(NamedTuple):
    """A batch of demonstrated steps."""

    inputs: Inputs
    sample: Array
    row: Array  # Among the examples.


class Examples(NamedTuple):
    """The part of the demonstrations that stays in an algorithm's state, as [N, ...] arrays."""

    observation: Leaves
    sample: Array
    terminated: Array
    is_first: Array
    recurrent_state: Array = None

    @classmethod
    def of(cls, steps: Transitions) -> "Examples":
        is_first = np.roll(steps.ended, 1)
        return cls(
            steps.observation, steps.sample, steps.terminated, is_first, steps.recurrent_state
        )

    def batch(
        self, architecture: Architecture, statistics: Parameters, rows: Array, length: int
    ) -> ExpertBatch:
        """As many steps as `rows` has. With memory they are sequences of `length`, which start at
        the first few of those rows. The memory first runs through as many steps before them."""
        if not architecture.memory:
            inputs = architecture.read(statistics, take(self.observation, rows))
            return ExpertBatch(inputs, self.sample[rows], rows)
        starts = rows[: max(1, len(rows) // length)]
        window = (starts + np.arange(-length, length)[:, None]) % len(self.sample)
        rows, own = window.reshape(-1), slice(length * len(starts), None)
        steps = architecture.read(statistics, *take((self.observation, self.recurrent_state), rows))
        past = Sequences(steps, jnp.asarray(self.is_first[window]).at[0].set(True))
        return ExpertBatch(
            take(steps, own)._replace(sequences=past), self.sample[rows[own]], rows[own]
        )


def blank_examples(guidance: Guidance, architecture: Architecture) -> dict[str, Examples] | None:
    """Placeholders in a first state, for the real ones or for those of a checkpoint."""
    if not guidance.sources:
        return None
    blank = Examples.of(blank_experience(architecture, 1).transitions)
    return dict.fromkeys(guidance.sources, blank)


def examples_in(state: Any, source: str) -> Examples:
    return state.demonstrations[source]


def cloning_losses(architecture: Architecture, actor: Parameters, shown: ExpertBatch) -> Array:
    """[B]: the squared error of the continuous part of each action, and its choices' cross-entropy.

    The likelihood of a continuous action would shrink its deviation too, and so end exploration.
    """
    distribution, size = predicted(architecture, actor, shown), architecture.actions.continuous_size
    losses, choices = jnp.zeros(len(shown.sample)), shown.sample[:, size:]
    if size:
        errors = (architecture.output.mode(distribution) - shown.sample)[:, :size]
        losses += ((errors * architecture.action_scale) ** 2).sum(axis=-1)
    if architecture.head != "greedy":
        logits = distribution.logits
        return (
            losses - Distribution(None, None, logits).log_probability(choices) if logits else losses
        )
    for column, q in enumerate(distribution.logits):  # Hester et al. 2018. Q is no probability.
        is_shown = choices[:, column, None] == np.arange(q.shape[1])
        losses += (q + _MARGIN * ~is_shown).max(axis=1) - jnp.where(is_shown, q, 0.0).sum(axis=1)
    return losses


def predicted(architecture: Architecture, actor: Parameters, shown: ExpertBatch) -> Distribution:
    """TD3's actor has no deviation among its parameters."""
    return architecture.actor({"log_std": jnp.zeros(1)} | actor, shown.inputs)


def faded_weight(cloning: Cloning, progress: Array) -> Array:
    return cloning.weight * jnp.maximum(1 - progress / cloning.share, 0.0)
