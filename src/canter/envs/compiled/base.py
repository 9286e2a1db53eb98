"""What the compiled collector asks of an environment written in JAX."""

from abc import ABC, abstractmethod
from typing import Any

from canter.errors import CanterError


class JaxEnvironment(ABC):
    """One copy of an environment, as two pure functions that `jax.jit` can trace.

    Canter batches it, resets it and applies the time limit. The state is any tree of arrays whose
    shapes and dtypes never change.

    A game sets `players`, and has a `turn` method. Each observation is then for the player whose
    turn it is, and each reward is an array with a number for every player.
    """

    observation_space: Any  # Gymnasium spaces.
    action_space: Any
    max_episode_steps: int | None = None
    players: int = 1
    # Whether all players see everything. None lets Canter find out.
    perfect_information: bool | None = None
    _sets: Any = None  # The SetSettings of a library's task.

    @abstractmethod
    def reset(self, key: Any) -> tuple[Any, Any]:
        """Return (state, observation)."""

    @abstractmethod
    def step(self, state: Any, action: Any, key: Any) -> tuple[Any, Any, Any, Any]:
        """Return (state, observation, reward, terminated)."""

    def turn(self, state: Any) -> Any:
        """Return the number of the player who moves next, counting from 0."""
        raise CanterError(
            f"{type(self).__name__} has several players, so it needs a method turn(state), which "
            "returns the number of the one who moves next."
        )

    def _transition(self, state: Any, action: Any, key: Any) -> tuple[Any, Any, Any, Any, Any]:
        """As `step`, and then whether the environment itself has cut the episode short."""
        return *self.step(state, action, key), False
