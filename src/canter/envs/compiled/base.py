"""What the compiled collector asks of an environment written in JAX."""

from abc import ABC, abstractmethod
from typing import Any


class JaxEnvironment(ABC):
    """One copy of an environment, as two pure functions that `jax.jit` can trace.

    Canter batches it, resets it and applies the time limit. The state is any tree of arrays whose
    shapes and dtypes never change.
    """

    observation_space: Any  # Gymnasium spaces.
    action_space: Any
    max_episode_steps: int | None = None
    _sets: Any = None  # The SetSettings of a library's task.

    @abstractmethod
    def reset(self, key: Any) -> tuple[Any, Any]:
        """Return (state, observation)."""

    @abstractmethod
    def step(self, state: Any, action: Any, key: Any) -> tuple[Any, Any, Any, Any]:
        """Return (state, observation, reward, terminated)."""

    def _transition(self, state: Any, action: Any, key: Any) -> tuple[Any, Any, Any, Any, Any]:
        """As `step`, and then whether the environment itself has cut the episode short."""
        return *self.step(state, action, key), False
