"""What learning with memory needs from a rollout: its sequences, and the critic's states.

Collectors run only the actor, so the learner runs the critic's memory along each rollout. It keeps
every agent's last state in a table, for that agent's next rollout.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.rollouts import rollout_shape
from canter.collect.transitions import Transitions
from canter.learning.minibatches import Batch, draw_rows, draw_sequences
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, join
from canter.policy.critics import critic_memory
from canter.policy.observations import Inputs, Sequences


@dataclass(frozen=True)
class NoRecurrence:
    """Without memory, each row stands alone."""

    architecture: Architecture
    settings: Any
    dense: bool

    def empty_table(self, critic: Parameters, agents: int) -> np.ndarray | None:
        """[agents, size]: the critic's state of each agent. None if it has no memory of its own."""
        return None

    def with_critic_states(
        self, statistics: Parameters, critic: Parameters, table: Array, rollout: Transitions
    ) -> tuple[Array, Transitions, Array]:
        """Add the critic's state to each row's recurrent state. Returns the next table, the
        rollout, and the critic's state after each row, as [T × B, size]."""
        return table, rollout, None

    def links(
        self, actor: Parameters, rollout: Transitions, inputs: Inputs, cells: Array
    ) -> tuple[Array, Array]:
        """For the flattened rollout: the state before each next observation, and `Batch.restarts`.
        `cells` are from `with_critic_states`."""
        return None, None

    def draw(self, key: Array, epochs: int) -> tuple[Array, Array | None]:
        """The next key, and the rows of each minibatch in these epochs."""
        return draw_rows(key, epochs, self.settings.rollout_size, self.settings.batch_size)

    def minibatch(self, batch: Batch, rows: Array | None) -> Batch:
        return batch if rows is None else jax.tree.map(lambda array: array[rows], batch)

    def whole(self, batch: Batch, for_gradients: bool) -> Batch:
        """The whole rollout, as one minibatch."""
        return batch


class Recurrence(NoRecurrence):
    def empty_table(self, critic: Parameters, agents: int) -> np.ndarray | None:
        memory = critic_memory(self.architecture, critic)
        return np.zeros((agents, memory.cell_size), np.float32) if memory else None

    def with_critic_states(
        self, statistics: Parameters, critic: Parameters, table: Array, rollout: Transitions
    ) -> tuple[Array, Transitions, Array]:
        if table is None:
            return table, rollout, None
        memory, restarts = critic_memory(self.architecture, critic), _restarts_in(rollout)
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
        inputs = self.architecture.read(statistics, observation, state)
        cells = memory.advance(critic, _as_sequences(inputs, restarts))[1]
        after = cells.reshape(stored.shape)
        before = jnp.where(restarts[..., None], stored, jnp.roll(after, 1, axis=0))
        if rollout.cut is None:
            table = after[-1]
        else:
            table = table.at[jnp.where(rollout.cut, agents, len(table))].set(after, mode="drop")
        return (
            table,
            rollout._replace(recurrent_state=join([rollout.recurrent_state, before])),
            cells,
        )

    def links(
        self, actor: Parameters, rollout: Transitions, inputs: Inputs, cells: Array
    ) -> tuple[Array, Array]:
        architecture = self.architecture
        assert architecture.recurrent
        if cells is None:  # The critic shares the actor's memory.
            cells = architecture.recurrent.advance(actor, inputs)[1]
        # V(s') takes the state that led to s', even where a time limit ended the episode there.
        of_actor = architecture.recurrent_state(cells, jax.lax.collapse(rollout.sample, 0, 2))
        return join([of_actor, cells]), _restarts_in(rollout).reshape(-1)

    def draw(self, key: Array, epochs: int) -> tuple[Array, Array | None]:
        length, size = self.settings.sequence_length, self.settings.batch_size
        return draw_sequences(key, epochs, self._shape, length, size)

    def minibatch(self, batch: Batch, rows: Array | None) -> Batch:
        length, size = self.settings.sequence_length, self.settings.batch_size
        return _in_sequences(super().minibatch(batch, rows), size // length, length)

    def whole(self, batch: Batch, for_gradients: bool) -> Batch:
        steps, columns = self._shape
        length = self.settings.sequence_length if for_gradients else steps
        return _in_sequences(batch, columns, length)

    @property
    def _shape(self) -> tuple[int, int]:
        return rollout_shape(self.settings.rollout_steps, self.settings.num_envs, self.dense)


def _in_sequences(batch: Batch, count: int, length: int) -> Batch:
    """For rows that are `count` sequences, one step after another. Gradients flow along each of
    them, for at most `length` steps."""
    restarts = batch.restarts.reshape(-1, count).at[::length].set(True)
    return batch._replace(inputs=_as_sequences(batch.inputs, restarts))


def _restarts_in(rollout: Transitions) -> Array:
    """[T, B]: true where a row does not follow on from the row before it."""
    after_break = jnp.roll(rollout.ended | rollout.interrupted, 1, axis=0).at[0].set(True)
    return after_break | _is_first(rollout)


def _as_sequences(inputs: Inputs, restarts: Array) -> Inputs:
    """Have a network run along these rows, which are sequences in the shape of `restarts`."""
    return inputs._replace(sequences=Sequences(inputs, restarts))


def _is_first(rollout: Transitions) -> Array:
    """True at the first step of an episode, which is the only one with a state of all zeros."""
    return ~(rollout.recurrent_state != 0).any(axis=-1)
