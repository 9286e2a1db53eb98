"""What the adapters of gymnax, Jumanji and Pgx share. JAX is imported only once they run."""

from abc import abstractmethod
from typing import Any

from canter.envs.compiled.base import JaxEnvironment


class LibraryEnvironment(JaxEnvironment):
    """A library's environment can cut an episode short, so its whole step is `_transition`."""

    def step(self, state: Any, action: Any, key: Any) -> tuple[Any, Any, Any, Any]:
        return self._transition(state, action, key)[:4]

    @abstractmethod
    def _transition(self, state: Any, action: Any, key: Any) -> tuple[Any, Any, Any, Any, Any]: ...


def strongly_typed(state: Any) -> Any:
    """A state may begin with Python's numbers, whose types would change in a compiled loop."""
    import jax

    return typed_like(state, jax.tree.map(jax.numpy.asarray, state))


def typed_like(state: Any, earlier: Any) -> Any:
    """The state with the dtypes of an earlier one, as a compiled loop needs it."""
    import jax

    return jax.tree.map(lambda new, old: jax.numpy.asarray(new, old.dtype), state, earlier)
