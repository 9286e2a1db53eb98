"""What the compiled collector asks of an environment written in JAX."""

from typing import Any, Protocol

from canter.policy.arrays import Array


class CompiledEnvironment(Protocol):
    """One copy of an environment, as pure functions. Canter batches, resets and truncates it.

    It is a static argument of compiled code, so equal environments should hash equally.
    """

    @property
    def observation_space(self) -> Any: ...

    @property
    def action_space(self) -> Any: ...

    def reset(self, key: Array) -> tuple[Any, Any]:
        """Return (state, observation)."""

    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Any, Array, Array]:
        """Return (state, observation, reward, terminated)."""
