"""The limit on the memory that demonstrations take. Readers ask before they allocate."""

from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.policy.masks import mask_size
from canter.policy.spaces import Space, leaves_of

MOST_BYTES = 2 * 10**9  # At the peak. A run keeps its demonstrations in memory and in checkpoints.
_SMALL_ARRAYS = 96  # Bytes for a step's reward, its flags and the indices that lead to it.


def bytes_of(space: Space) -> int:
    return sum(leaf.size * leaf.stored_dtype.itemsize for leaf in leaves_of(space))


class Budget:
    """Adds up all the files of one set of demonstrations."""

    def __init__(self, behavior: Behavior, frame_stack: int = 1, recurrent_size: int = 0) -> None:
        self._behavior, self._frame_stack = behavior, frame_stack
        self._recurrent_size = recurrent_size
        self.spent = 0
        self.looks_back = frame_stack > 1 or recurrent_size > 0  # The policy sees earlier steps.

    def step_bytes(self, observation_bytes: int = 0) -> int:
        """The most that one step takes at any time. A file may have wider numbers than Canter
        stores, and then `observation_bytes` is the size of one of its observations."""
        stored, acted = bytes_of(self._behavior.observation_space), self._behavior.action_space
        mask, action = mask_size(acted), 8 * sum(leaf.size for leaf in leaves_of(acted))
        recorded = 2 * (max(stored, observation_bytes) + mask + action)
        seen = (stored + 4) * self._frame_stack + mask
        example = seen + action + 4 * self._recurrent_size
        joining = 2 * recorded
        converting = recorded + 2 * stored * (observation_bytes > stored) + example + seen
        learning = 3 * example + seen  # JAX has a copy of the examples, and a checkpoint another.
        return max(joining, converting, learning) + _SMALL_ARRAYS

    def spend(self, steps: int, observation_bytes: int = 0, while_reading: int = 0) -> None:
        """`while_reading` is what the reader holds beside the steps, until it is done."""
        self.spent += steps * self.step_bytes(observation_bytes)
        if (size := self.spent + while_reading) > MOST_BYTES:
            cures = ["fewer episodes"]
            cures += ["a smaller frame_stack"] * (self._frame_stack > 1)
            cures += ["a smaller memory_size"] * bool(self._recurrent_size)
            raise CanterError(
                f"They would take {size / 1e9:,.1f} GB or more, and the limit is "
                f"{MOST_BYTES / 1e9:g} GB. Use {', or '.join(cures)}."
            )
