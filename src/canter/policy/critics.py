"""The critics' networks, which learning trains and `Policy.value` reads.

A saved policy holds its critic's weights in a dict of their own, where UNIT is what an output of 1
is worth in the environment's rewards, and GAMMA is its discount. Its architecture names the kind of
critic.
"""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, join
from canter.policy.blocks.base import Network
from canter.policy.blocks.dense import dense, dense_layer
from canter.policy.blocks.recurrent import Recurrent
from canter.policy.blocks.sets import with_output
from canter.policy.blocks.stacks import ACTIVATIONS, Stack, side_by_side
from canter.policy.distributions import log_softmax
from canter.policy.heads import without_epsilon
from canter.policy.observations import Inputs

TWINS = ("q1", "q2")
UNIT, GAMMA = "unit", "gamma"
ATOMS = "atoms"  # The returns that a distributional critic gives probabilities to.


def twin_networks(architecture: Architecture) -> dict[str, Network]:
    size = architecture.actions.continuous_size
    shared = "twins" if architecture.memory else ""  # One memory serves both, at half the cost.
    return {name: architecture.critic.network(name, size, shared) for name in TWINS}


def twin_encoders(architecture: Architecture) -> dict[str, Network]:
    """The twins without their hidden layers."""
    return twin_networks(replace(architecture, critic_hidden=()))


def encoded_by_twins(
    architecture: Architecture, critics: Parameters, inputs: Inputs
) -> list[tuple[Array, Inputs]]:
    """What each twin's encoders make of the inputs, and the inputs for its later layers."""

    def encoded(network: Network) -> tuple[Array, Inputs]:
        own = architecture.attending(network, critics, inputs)
        return network.encode(critics, own), own

    first, second = twin_networks(architecture).values()
    return [found := encoded(first), found if architecture.memory else encoded(second)]


def q_count(architecture: Architecture) -> int:
    """How many values a twin gives: one, or one for each value of each choice."""
    return sum(architecture.actions.branches) or 1


def q_stacks(
    architecture: Architecture, critics: Parameters, inputs: Inputs, action: Array | None
) -> list[Stack]:
    """Of Q₁(s, a) and Q₂(s, a), each [B, outputs]. `action` is the continuous part, if any."""
    networks, pointer, stacks = twin_networks(architecture), architecture.set_layout.pointer, []
    for name, (encoded, own) in zip(
        TWINS, encoded_by_twins(architecture, critics, inputs), strict=True
    ):
        last = dense_layer(critics, f"{name}.value", architecture.output_arithmetic)
        hidden = networks[name].stack(critics, encoded, own, action)
        stacks.append(with_output(hidden, last, pointer, own, 0, q_count(architecture)))
    return stacks


def critic_memory(architecture: Architecture, critic: Collection[str]) -> Recurrent | None:
    """The memory of a critic whose weights have these names, if it has one of its own."""
    if not architecture.memory:
        return None
    for network in (architecture.critic.trunk, twin_networks(architecture)[TWINS[0]]):
        (memory,) = network.encoders
        if isinstance(memory, Recurrent) and f"{memory.name}.weight" in critic:
            return memory
    return None


def value_network(architecture: Architecture, critic: Collection[str]) -> Network:
    """The layers of a critic of states. One that shares the actor's has only its last layer."""
    is_shared = architecture.memory and not critic_memory(architecture, critic)
    return architecture.trunk if is_shared else architecture.critic.trunk


def check_has_value(architecture: Architecture, critic: Parameters) -> None:
    """Raise unless `state_value` can give the environment's own return."""
    if not critic:
        raise CanterError(
            "This policy was saved by an earlier Canter, without its critic. Resume the run "
            'for a few more steps, and load the policy with which="last".'
        )
    if architecture.critic_kind not in VALUES:
        raise CanterError(
            "This policy has no critic for one observation, since it was trained with poca or "
            "by imitation alone, or was imported without one. For a value, train on from it "
            "with any algorithm but poca."
        )
    if np.isnan(critic[UNIT]).any():
        raise CanterError(
            "This policy's critic did not learn the environment's own return: its rewards were "
            "clipped, turned off, or added to a cost, a bonus or GAIL's. For a value, train on "
            "from it without clip_rewards, cost_limit, bonus and gail_weight. The same holds "
            "for an import whose files do not show how its rewards were scaled."
        )


def state_value(
    architecture: Architecture, weights: Parameters, critic: Parameters, inputs: Inputs
) -> np.ndarray:
    """[B]: the discounted return that the critic expects, in the environment's units."""
    return VALUES[architecture.critic_kind](architecture, weights, critic, inputs) * critic[UNIT]


def _of_states(
    architecture: Architecture, weights: Parameters, critic: Parameters, inputs: Inputs
) -> np.ndarray:
    features = value_network(architecture, critic).apply(weights | critic, inputs)
    return dense(critic, "value", features)[:, 0]


def _of_the_actor(
    architecture: Architecture, weights: Parameters, critic: Parameters, inputs: Inputs
) -> np.ndarray:
    q_values = architecture.actor(without_epsilon(weights), inputs).logits
    return np.sum([q.max(axis=1) for q in q_values], 0)


def _of_twins(
    architecture: Architecture, weights: Parameters, critics: Parameters, inputs: Inputs
) -> np.ndarray:
    """The lesser Q of the likeliest continuous action, averaged over the policy's choices."""
    distribution, size = architecture.actor(weights, inputs), architecture.actions.continuous_size
    action = architecture.output.mode(distribution)[:, :size] if size else None
    chances = [np.exp(log_softmax(logits)) for logits in distribution.logits]
    twins = side_by_side(*q_stacks(architecture, critics, inputs, action))
    return np.minimum(*((q * (join(chances) if chances else 1)).sum(axis=1) for q in twins))


def _of_distributions(
    architecture: Architecture, weights: Parameters, critics: Parameters, inputs: Inputs
) -> np.ndarray:
    action, values = architecture.output.mode(architecture.actor(weights, inputs)), []
    for name, encoders in twin_encoders(architecture).items():
        features, layer = encoders.apply(critics, inputs, action), 0
        while f"{name}.{layer}.weight" in critics:
            features = dense(critics, f"{name}.{layer}", features)
            features, layer = ACTIVATIONS[architecture.activation](features), layer + 1
        chances = np.exp(log_softmax(dense(critics, f"{name}.atoms", features)))
        values.append(chances @ critics[ATOMS])
    return np.minimum(*values)


# By the kind of critic. POCA's is missing, since it cannot value a single observation.
VALUES: dict[str, Callable[[Architecture, Parameters, Parameters, Inputs], np.ndarray]] = {
    "value": _of_states,
    "actor": _of_the_actor,
    "twins": _of_twins,
    "distributional": _of_distributions,
}
