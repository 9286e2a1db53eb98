"""A network's memory: a recurrent cell between its encoders and its hidden layers.

The encoders' features, and the agent's last action, pass through one dense layer into the cell.
The hidden layers get the cell's output beside those features. So whatever needs no memory is
learned as quickly as it would be without it.

An agent's recurrent state is one row: the actor's cell, and then the last action. It is all zeros
at the start of an episode. For learning, the critic's cell is added at the end.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from canter.native.matmul import PLAIN, MatmulBackend
from canter.policy.arrays import Array, Parameters, join
from canter.policy.blocks.base import Block, Encoder, Initializer, Network
from canter.policy.blocks.cells import CELLS, run_cell
from canter.policy.blocks.dense import Dense, dense, orthogonal
from canter.policy.blocks.stacks import Stack
from canter.policy.departures import NO_DEPARTURES, Departures
from canter.policy.observations import Inputs

_LONGEST_FIRST_MEMORY = 32  # In steps.
_GATE_GAIN = 2  # So that from the start, what a gate lets through depends on what it is shown.


@dataclass(frozen=True)
class Recurrent(Encoder):
    name: str
    cell: str  # A key of CELLS.
    cell_size: int  # The floats in the cell's state.
    action_size: int  # The floats that stand for the last action.
    encoders: tuple[Encoder, ...]
    activation: str
    is_critic: bool = False
    emphasized: int = 0  # How many of the first features would be drowned out by the others.
    arithmetic: MatmulBackend = PLAIN
    departures: Departures = NO_DEPARTURES

    @property
    def depth(self) -> int:
        """How many cells follow one another. In the state, they are in reverse order."""
        return self.departures.memory_depth

    @property
    def units(self) -> int:
        return self.cell_size // self.depth // CELLS[self.cell].floats_per_unit

    @property
    def is_bypassed(self) -> bool:
        return self.departures.memory_is_bypassed

    @property
    def size(self) -> int:  # type: ignore[override]
        return self._encoded_size * self.is_bypassed + self.units

    @cached_property
    def layers(self) -> tuple[Dense, ...]:
        """From the features and the last action to the inputs of the first cell's gates."""
        encoded, arithmetic = self._encoded_size, self.arithmetic
        size = encoded + self.action_size
        emphasized = ((0, self.emphasized), (encoded, size)) if encoded > self.emphasized else ()
        before = self.departures.memory_layers
        widths = size, *([self.units] if before is None else before)
        embeddings = (
            Dense(
                f"{self.name}.embedding{n or ''}",
                *sizes,
                () if n else emphasized,
                arithmetic,
                self.activation,
            )
            for n, sizes in enumerate(pairwise(widths))
        )
        return *embeddings, self.gates(0, widths[-1])

    def cell_name(self, level: int) -> str:
        return f"{self.name}{level or ''}"

    def gates(self, level: int, inputs: int = 0) -> Dense:
        """The dense layer that feeds a cell's gates. Above level 0, it reads the cell below."""
        name, outputs = f"{self.cell_name(level)}.gates", CELLS[self.cell].gates * self.units
        return Dense(name, inputs or self.units, outputs, (), self.arithmetic)

    def columns(self, level: int) -> slice:
        """Where a cell's state is, among all of theirs."""
        size = self.cell_size // self.depth
        return slice((self.depth - 1 - level) * size, (self.depth - level) * size)

    @property
    def weight_count(self) -> int:
        return sum(block.weight_count for block in self._blocks) + self._cell_weights

    @property
    def multiplications(self) -> int:
        return sum(block.multiplications for block in self._blocks) + self._cell_weights

    def init(self, rng: np.random.Generator, initializer: Initializer) -> Parameters:
        parameters: Parameters = {}
        for block in self._blocks:
            parameters |= block.init(rng, initializer)
        for name in map(self.cell_name, range(self.depth)):
            # Each unit starts by keeping its state for another length of time (Tallec and Ollivier
            # 2018). Otherwise a gradient would fade before it reached a cue of many steps ago.
            lengths = np.geomspace(1, _LONGEST_FIRST_MEMORY, self.units)
            parameters[f"{name}.gates.bias"][: self.units] = np.log(lengths)
            parameters[f"{name}.gates.weight"] *= _GATE_GAIN
            gates = range(CELLS[self.cell].gates)
            weights = [orthogonal(1.0)(rng, self.units, self.units)[0] for _ in gates]
            parameters[f"{name}.weight"] = np.hstack(weights, dtype=np.float32).copy("C")
        return parameters

    def encode(self, parameters: Parameters, inputs: Inputs) -> Array:
        return self.advance(parameters, inputs)[0]

    def advance(self, parameters: Parameters, inputs: Inputs) -> tuple[Array, Array]:
        """The features of each row, and the cell's state after it."""
        past = inputs.sequences
        if past is None:
            encoded, cells = self._run(parameters, inputs, self._cells_in(inputs))
        elif past.previous is None:
            stored = self._cells_in(past.steps)
            encoded, cells = self._run(parameters, past.steps, stored, past.restarts)
            count = len(inputs.recurrent_state)
            encoded, cells = encoded[-count:], cells[-count:]
        else:
            _, cells = self._run(parameters, past.steps, self._cells_in(past.steps), past.restarts)
            encoded, cells = self._run(parameters, inputs, cells[past.previous])
        return join([encoded] * self.is_bypassed + [cells[:, : self.units]]), cells

    def stack(self, parameters: Parameters, values: Array) -> Stack:
        """`layers`, for the features joined with the last action."""
        return Network((), self.layers, self.layers[-1].size).stack(
            parameters, values, Inputs(None)
        )

    def run_cell(
        self, parameters: Parameters, gates: Array, stored: Array, restarts: Array | None = None
    ) -> Array:
        """The cells' states, from the output of `layers`."""
        states: list[Array] = []
        for level in range(self.depth):
            if level:
                below = states[0][:, : self.units]
                gates = dense(parameters, self.gates(level).name, below, self.arithmetic)
            weight = parameters[f"{self.cell_name(level)}.weight"]
            own = stored[:, self.columns(level)] if self.depth > 1 else stored
            states.insert(0, run_cell(self.cell, self.arithmetic, gates, weight, own, restarts))
        return join(states)

    def _run(
        self, parameters: Parameters, inputs: Inputs, stored: Array, restarts: Array | None = None
    ) -> tuple[Array, Array]:
        encoded = values = join([encoder.encode(parameters, inputs) for encoder in self.encoders])
        if self.action_size:
            start = self.cell_size
            values = join([encoded, inputs.recurrent_state[:, start : start + self.action_size]])
        gates = self.stack(parameters, values).output()
        return encoded, self.run_cell(parameters, gates, stored, restarts)

    def _cells_in(self, inputs: Inputs) -> Array:
        state, size = inputs.recurrent_state, self.cell_size
        return state[:, -size:] if self.is_critic else state[:, :size]

    @property
    def _encoded_size(self) -> int:
        return sum(encoder.size for encoder in self.encoders)

    @property
    def _cell_weights(self) -> int:
        return self.depth * self.gates(0).weight_count

    @property
    def _blocks(self) -> tuple[Block, ...]:
        return *self.layers, *self.encoders, *map(self.gates, range(1, self.depth))
