"""A behaviour: the spec of its actions, the queue of its entries, and the checks on its replies."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from standin.endings import BadReply
from standin.messages import BrainParameters, Message

# The continuous values, and the choice in each branch.
Action = tuple[Sequence[float], Sequence[int]]


@dataclass
class Behavior:
    name: str
    continuous_size: int = 0
    branches: tuple[int, ...] = ()
    team: int = 0
    # Whether the trainer has had the spec, which travels with the first entry.
    announced: bool = False
    # The list that takes this behaviour's entries in the request being built.
    entries: Message = None
    # The agents that await an action, in the order of their entries.
    deciding: list = field(default_factory=list)

    @property
    def key(self) -> str:
        return f"{self.name}?team={self.team}"

    @property
    def zero_action(self) -> Action:
        return (0.0,) * self.continuous_size, (0,) * len(self.branches)

    def spec(self, *, current: bool, deprecated: bool) -> Message:
        spec = BrainParameters(brain_name=self.key, is_training=True)
        if current:
            spec.action_spec.num_continuous_actions = self.continuous_size
            spec.action_spec.num_discrete_actions = len(self.branches)
            spec.action_spec.discrete_branch_sizes.extend(self.branches)
        if deprecated:
            if self.continuous_size and self.branches:
                raise BadReply(f"{self.key} needs the hybridActions capability")
            spec.vector_action_size_deprecated.extend(self.branches or [self.continuous_size])
            spec.vector_action_space_type_deprecated = 0 if self.branches else 1
        return spec

    def read_action(self, message: Message, mask: Sequence[bool], old_protocol: bool) -> Action:
        """Check one agent's action. Unity checks only the lengths, and misplays the rest."""
        continuous, choices = message.continuous_actions[:], message.discrete_actions[:]
        if old_protocol:
            continuous, choices = self._read_deprecated(message, continuous + choices)
        if len(continuous) != self.continuous_size or len(choices) != len(self.branches):
            raise BadReply(
                f"{self.key} takes {self.continuous_size} continuous and {len(self.branches)} "
                f"discrete actions, but got {len(continuous)} and {len(choices)}"
            )
        for value in continuous:
            if not -1.0 <= value <= 1.0:  # NaN fails this too.
                raise BadReply(f"{self.key} got the continuous action {value}, outside [-1, 1]")
        if choices:
            self._check_choices(choices, mask)
        return continuous, choices

    def _read_deprecated(self, message: Message, current: list[float]) -> tuple[list, list]:
        values = message.vector_actions_deprecated[:]
        if not values or (current and current != values):
            raise BadReply(
                f"{self.key} got {values} in the deprecated action field, which is all that "
                f"protocol 1.0.0 reads, and {current} in the current ones"
            )
        if not self.branches:
            return values, []
        if not all(value.is_integer() for value in values):
            raise BadReply(f"{self.key} got the choices {values}, which are not whole numbers")
        return [], [int(value) for value in values]

    def _check_choices(self, choices: Sequence[int], mask: Sequence[bool]) -> None:
        offset = 0
        for branch, (choice, size) in enumerate(zip(choices, self.branches, strict=True)):
            if not 0 <= choice < size:
                raise BadReply(f"{self.key} got choice {choice} in branch {branch} of size {size}")
            if mask and mask[offset + choice]:
                raise BadReply(f"{self.key} got the masked choice {choice} in branch {branch}")
            offset += size
