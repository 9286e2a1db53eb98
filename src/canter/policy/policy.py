"""The trained policy that users hold. It runs on NumPy."""

from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.spaces import (
    Group,
    Leaves,
    as_batch,
    assemble,
    leaves_of,
    split,
    stack,
    unstack,
)


class Policy:
    """Raw observations in, valid actions out. Get one from `canter.load` or a `Run`."""

    def __init__(self, architecture: Architecture, weights: Parameters) -> None:
        self._architecture = architecture
        self._weights = weights
        self._rng = np.random.default_rng()

    def act(self, observation: Any, *, deterministic: bool = True) -> Any:
        """The action for one observation, as `env.step` takes it."""
        architecture = self._architecture
        try:
            leaves = stack(architecture.observation_space, [observation])
        except CanterError as error:
            raise CanterError(
                f"{error} act takes one observation (not the pair that env.reset returns), "
                "and act_batch takes several."
            ) from None
        self._check(leaves)
        return unstack(architecture.action_space, self._decide(leaves, deterministic))[0]

    def act_batch(self, observations: Any, *, deterministic: bool = True) -> Any:
        """Actions for several observations, batched as a Gymnasium vector environment has them.

        `observations` is a list of observations, or is batched in that same way.
        """
        space = self._architecture.observation_space
        if isinstance(space, Group) and isinstance(observations, list):
            leaves = stack(space, observations)
        else:
            leaves = tuple(map(as_batch, leaves_of(space), split(space, observations)))
        self._check(leaves)
        return assemble(self._architecture.action_space, iter(self._decide(leaves, deterministic)))

    def reset(self, *, seed: int | None = None) -> None:
        """Start an episode. A seed makes the sampled actions that follow repeatable.

        These policies carry nothing from step to step, but code that calls `reset` will also
        suit one that does.
        """
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def __repr__(self) -> str:
        architecture = self._architecture
        return f"<Policy from {architecture.observation_space} to {architecture.action_space}>"

    def _check(self, observation: Leaves) -> None:
        for leaf, values in zip(self._architecture.observations.leaves, observation, strict=True):
            if leaf.kind == "choice":
                low, high = leaf.bounds
                flat = values.reshape(-1, leaf.size)
                if ((flat < low) | (flat > high)).any():
                    raise CanterError(f"The observation {values.squeeze()} is not in {leaf}.")
            elif not np.isfinite(values).all():
                raise CanterError("The observation holds NaN or infinity, so it has no action.")

    def _decide(
        self, observation: Leaves, deterministic: bool, rng: np.random.Generator | None = None
    ) -> Leaves:
        architecture = self._architecture
        distribution = architecture.predict(self._weights, observation)
        if deterministic:
            return architecture.actions.write(architecture.mode(distribution))
        shape = (len(observation[0]), architecture.noise_size)
        noise = (rng or self._rng).standard_normal(shape, np.float32)
        return architecture.actions.write(architecture.sample(distribution, noise))
