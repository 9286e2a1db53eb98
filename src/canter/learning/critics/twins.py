"""What TD3 and SAC share: two critics, whose lesser estimate counters overestimation."""

import jax.numpy as jnp
import numpy as np

from canter.errors import CanterError
from canter.learning.algorithm import Metrics
from canter.learning.replay.batches import Batch
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters
from canter.policy.blocks.dense import fan_in, init_dense
from canter.policy.critics import TWINS, twin_networks

WARM_START_PATHS = ("networks.critics.parameters", "networks.target_critics", "normalizer.returns")


def check_bounded(algo: str, architecture: Architecture) -> None:
    if not architecture.actions.bounded:
        raise CanterError(
            f"{algo} needs finite bounds on every action, and these are "
            f"{architecture.action_space}. Give the Box real bounds, or use ppo or a2c."
        )


def init(architecture: Architecture, rng: np.random.Generator, outputs: int = 1) -> Parameters:
    critics: Parameters = {}
    for name, network in twin_networks(architecture).items():
        critics |= network.init(rng, fan_in)
        critics |= init_dense(rng, f"{name}.value", network.size, outputs, fan_in)
    return critics


def loss(twins: list[Array], batch: Batch, target: Array) -> tuple[Array, Array]:
    """E[(Q - y)²], summed over the twins, and the larger of their errors for each row."""
    first, second = (q - target for q in twins)
    return batch.mean(first**2) + batch.mean(second**2), jnp.maximum(abs(first), abs(second))


def measure(twins: list[Array], target: Array) -> Metrics:
    """The critics' metrics. `twins` are Q₁ and Q₂ of the replayed actions, each [B]."""
    errors = (jnp.mean((q - target) ** 2) for q in twins)
    return {"q_value": twins[0].mean()} | {
        f"{name}_loss": error for name, error in zip(TWINS, errors, strict=True)
    }
