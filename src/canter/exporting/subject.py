"""What is to be exported: a policy as it is deployed, and the outputs that were asked of it."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.blocks.recurrent import Recurrent
from canter.policy.columns import Column, Columns, has_choices
from canter.policy.critics import check_has_value, critic_memory
from canter.policy.policy import Policy, parts_of

Output = Literal["probabilities", "value"]


@dataclass(frozen=True)
class Subject:
    architecture: Architecture
    weights: Parameters
    deterministic: bool | None  # As the policy's run chose, if it did.
    has_probabilities: bool
    critic: Parameters  # Empty unless the value was asked for.

    @classmethod
    def of(cls, policy: Policy, outputs: Collection[Output] = ()) -> "Subject":
        whole, weights, critic, handover = parts_of(policy)
        architecture, weights = whole.deployed, whole.deployed_weights(weights)
        if architecture.encoder is not None:
            raise CanterError(
                "A policy with your own encoder cannot be exported, since that is JAX code. Train "
                "with Canter's own encoder to export it."
            )
        if pointer := architecture.set_layout.pointer:  # It reaches all the rows of its table.
            rows = [own.rows for own in architecture.set_layout.sets]
            rows[pointer.target] = pointer.rows
            architecture = architecture.resized(rows)
        if "value" in outputs:
            check_has_value(whole, critic)
            if keys := whole.critic_observations:
                raise CanterError(
                    f"The value cannot be exported, since the critic reads {', '.join(keys)}, "
                    "which a deployed policy is not given. Leave value out of the outputs."
                )
        return cls(
            architecture.without_kernels(),
            weights,
            handover.deterministic,
            "probabilities" in outputs,
            critic if "value" in outputs else {},
        )

    @property
    def columns(self) -> Columns:
        return self.architecture.columns or Columns()

    def column(self, role: str, index: int) -> Column | None:
        """The table's column that a leaf of the "observations" or the "actions" stands for."""
        columns = getattr(self.columns, role)
        return columns[index] if has_choices(columns) else None

    @property
    def samples(self) -> bool:
        return self.deterministic is False

    @cached_property
    def critic_memory(self) -> Recurrent | None:
        return critic_memory(self.architecture, self.critic)

    @property
    def state_size(self) -> int:
        """The floats that pass from step to step: the memories, and then any held action."""
        return self.memory_size + self.held_size

    @property
    def memory_size(self) -> int:
        """The policy's recurrent state, and then the critic's."""
        own = self.critic_memory
        return self.architecture.recurrent_size + (own.cell_size if own else 0)

    @property
    def held_size(self) -> int:
        """With `action_repeat`: the sample that is being held, and then its steps to go."""
        architecture = self.architecture
        return architecture.actions.sample_size + 1 if architecture.action_repeat > 1 else 0

    @property
    def probability_count(self) -> int:
        actions = self.architecture.actions
        return 2 * actions.continuous_size + sum(actions.branches)
