"""A network's memory: a recurrent cell between its encoders and its hidden layers.

The encoders' features, and the agent's last action, pass through one dense layer into the cell.
The hidden layers get the cell's output beside those features. So whatever needs no memory is
learned as quickly as it would be without it.

An agent's recurrent state is one row: the actor's cell, and then the last action. It is all zeros
at the start of an episode. For learning, the critic's cell is added at the end.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from canter.native.matmul import PLAIN, MatmulBackend
from canter.policy.arrays import Array, Parameters, join
from canter.policy.blocks.base import Block, Encoder, Initializer, Network
from canter.policy.blocks.cells import CELLS, run_cell
from canter.policy.blocks.dense import Dense, orthogonal
from canter.policy.blocks.stacks import Stack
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

    @property
    def units(self) -> int:
        return self.cell_size // CELLS[self.cell].floats_per_unit

    @property
    def size(self) -> int:  # type: ignore[override]
        return self._encoded_size + self.units

    @cached_property
    def layers(self) -> tuple[Dense, Dense]:
        """From the features and the last action to the inputs of the cell's gates."""
        encoded, units, arithmetic = self._encoded_size, self.units, self.arithmetic
        size = encoded + self.action_size
        emphasized = ((0, self.emphasized), (encoded, size)) if encoded > self.emphasized else ()
        return (
            Dense(f"{self.name}.embedding", size, units, emphasized, arithmetic, self.activation),
            Dense(f"{self.name}.gates", units, CELLS[self.cell].gates * units, (), arithmetic),
        )

    @property
    def weight_count(self) -> int:
        return sum(block.weight_count for block in self._blocks) + self.layers[1].weight_count

    @property
    def multiplications(self) -> int:
        return sum(block.multiplications for block in self._blocks) + self.layers[1].weight_count

    def init(self, rng: np.random.Generator, initializer: Initializer) -> Parameters:
        parameters: Parameters = {}
        for block in self._blocks:
            parameters |= block.init(rng, initializer)
        # Each unit starts by keeping its state for another length of time (Tallec and Ollivier
        # 2018). Otherwise a gradient would fade before it reached a cue of many steps ago.
        lengths = np.geomspace(1, _LONGEST_FIRST_MEMORY, self.units)
        parameters[f"{self.name}.gates.bias"][: self.units] = np.log(lengths)
        parameters[f"{self.name}.gates.weight"] *= _GATE_GAIN
        gates = range(CELLS[self.cell].gates)
        weights = [orthogonal(1.0)(rng, self.units, self.units)[0] for _ in gates]
        return parameters | {f"{self.name}.weight": np.hstack(weights, dtype=np.float32).copy("C")}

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
        return join([encoded, cells[:, : self.units]]), cells

    def stack(self, parameters: Parameters, values: Array) -> Stack:
        """`layers`, for the features joined with the last action."""
        return Network((), self.layers, self.layers[-1].size).stack(
            parameters, values, Inputs(None)
        )

    def run_cell(
        self, parameters: Parameters, gates: Array, stored: Array, restarts: Array | None = None
    ) -> Array:
        """The cell's states, from the output of `layers`."""
        weight = parameters[f"{self.name}.weight"]
        return run_cell(self.cell, self.arithmetic, gates, weight, stored, restarts)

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
    def _blocks(self) -> tuple[Block, ...]:
        return *self.layers, *self.encoders
