"""What learning with memory needs from a rollout: its sequences, and the critic's states.

Collectors run only the actor, so the learner runs the critic's memory along each rollout. It keeps
every agent's last state in a table, for that agent's next rollout.
"""

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Transitions
from canter.learning.algorithm import Algorithm
from canter.policy.arrays import Array, Parameters, join
from canter.policy.critics import critic_memory
from canter.policy.observations import Inputs, Sequences


def empty_table(algorithm: Algorithm, critic: Parameters, columns: int) -> np.ndarray | None:
    """[agents, size]: the critic's state of each agent. None if the critic has no own memory."""
    memory = critic_memory(algorithm.architecture, critic)
    shape = memory and (algorithm.places_for_agents(columns), memory.cell_size)
    return np.zeros(shape, np.float32) if shape else None


def restarts_in(rollout: Transitions) -> Array:
    """[T, B]: true where a row does not follow on from the row before it."""
    after_break = jnp.roll(rollout.ended | rollout.interrupted, 1, axis=0).at[0].set(True)
    return after_break | _is_first(rollout)


def as_sequences(inputs: Inputs, restarts: Array) -> Inputs:
    """Have a network run along these rows, which are sequences in the shape of `restarts`."""
    return inputs._replace(sequences=Sequences(inputs, restarts))


def with_critic_states(
    algorithm: Algorithm,
    statistics: Parameters,
    critic: Parameters,
    table: Array,
    rollout: Transitions,
) -> tuple[Array, Transitions, Array]:
    """Add the critic's state to each row's recurrent state. Returns the next table, the rollout,
    and the critic's state after each row, as [T × B, size]."""
    memory, restarts = critic_memory(algorithm.architecture, critic), restarts_in(rollout)
    assert memory
    agents = rollout.agent
    if agents is None:
        agents = jnp.broadcast_to(np.arange(restarts.shape[1]), restarts.shape)
    # An agent beyond the table starts each rollout with zeros, and never with another's state.
    carried = table.at[agents].get(mode="fill", fill_value=0)
    stored = jnp.where(_is_first(rollout)[..., None], 0.0, carried)
    observation, state = jax.tree.map(
        lambda array: array.reshape(restarts.size, *array.shape[2:]),
        (rollout.observation, join([rollout.recurrent_state, stored])),
    )
    inputs = algorithm.architecture.read(statistics, observation, state)
    cells = memory.advance(critic, as_sequences(inputs, restarts))[1]
    after = cells.reshape(stored.shape)
    before = jnp.where(restarts[..., None], stored, jnp.roll(after, 1, axis=0))
    if rollout.cut is None:
        table = after[-1]
    else:
        table = table.at[jnp.where(rollout.cut, agents, len(table))].set(after, mode="drop")
    return table, rollout._replace(recurrent_state=join([rollout.recurrent_state, before])), cells


def _is_first(rollout: Transitions) -> Array:
    """True at the first step of an episode, which is the only one with a state of all zeros."""
    return ~(rollout.recurrent_state != 0).any(axis=-1)
