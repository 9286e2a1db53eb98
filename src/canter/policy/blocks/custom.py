"""A user's own encoder, as an init/apply pair in JAX. Imported only when it is needed."""

import copy
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from canter.errors import CanterError
from canter.policy.arrays import Array, Parameters
from canter.policy.blocks.base import Encoder, Initializer
from canter.policy.observations import Inputs
from canter.policy.spaces import Leaves, Space, assemble, leaves_of


class CustomEncoder(Encoder):
    """Its parameters are the leaves of the user's pytree, by position: "trunk.encoder.0", ..."""

    name = "trunk.encoder"

    def __init__(self, encoder: Any, space: Space) -> None:
        init, apply = _functions(encoder)
        zeros = (np.zeros((2, *leaf.shape), leaf.stored_dtype) for leaf in leaves_of(space))
        example = assemble(space, zeros)
        self._init = jax.jit(lambda key: init(key, jax.tree.map(jax.numpy.asarray, example)))
        tree = self._init.eval_shape(np.zeros(2, np.uint32))
        self._shapes, structure = jax.tree.flatten(tree)
        if any(shape.dtype != np.float32 for shape in self._shapes):
            raise CanterError("The encoder's init must return only float32 parameters.")
        features = jax.eval_shape(apply, tree, example)
        if getattr(features, "shape", ())[:-1] != (2,):
            raise CanterError(
                "The encoder's apply must turn a batch of observations into [batch, features]. "
                f"For a batch of 2 it returned {getattr(features, 'shape', features)}."
            )
        self.size = features.shape[1]

        def encode(parameters: list[Array], leaves: Leaves) -> Array:
            observations = assemble(space, iter(leaves))
            return apply(jax.tree.unflatten(structure, parameters), observations).astype(np.float32)

        self._encode = jax.jit(encode)

    def named(self, name: str) -> "CustomEncoder":
        """A copy that reads its parameters under another name, for another network."""
        other = copy.copy(self)
        other.name = name
        return other

    def init(self, rng: np.random.Generator, initializer: Initializer) -> Parameters:
        arrays = jax.tree.leaves(self._init(rng.integers(2**32, size=2, dtype=np.uint32)))
        return {f"{self.name}.{index}": np.asarray(array) for index, array in enumerate(arrays)}

    def check(self, parameters: Parameters) -> None:
        name = self.name
        saved = {key: array.size for key, array in parameters.items() if key.startswith(f"{name}.")}
        if saved != {f"{name}.{index}": shape.size for index, shape in enumerate(self._shapes)}:
            raise CanterError(
                "This encoder's parameters do not match the saved ones. Pass the same encoder "
                "that the run was trained with."
            )

    def encode(self, parameters: Parameters, inputs: Inputs) -> Array:
        arrays = [
            parameters[f"{self.name}.{index}"].reshape(shape.shape)
            for index, shape in enumerate(self._shapes)
        ]
        features = self._encode(arrays, inputs.leaves)
        return np.asarray(features) if isinstance(inputs.leaves[0], np.ndarray) else features


def _functions(encoder: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    names = ("init", "apply")
    pair: Any = (
        encoder if isinstance(encoder, tuple) else [getattr(encoder, n, None) for n in names]
    )
    if len(pair) != 2 or not all(map(callable, pair)):
        raise CanterError(
            "encoder must be a pair of functions, init(key, observations) and apply(parameters, "
            "observations), or an object with those methods, such as a Flax linen module."
        )
    return pair[0], pair[1]
