"""The trained policy that users hold. It runs on NumPy."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.batching import check_observation, read_batch, stack
from canter.policy.masks import flatten_mask
from canter.policy.player import Player
from canter.policy.spaces import Group, Leaves, Space, assemble, unstack


class Policy:
    """Raw observations in, valid actions out. Get one from `canter.load` or a `Run`.

    A policy that was trained with `frame_stack` keeps each agent's recent frames itself. It also
    takes frames that are already stacked, and then keeps nothing.
    """

    def __init__(self, architecture: Architecture, weights: Parameters) -> None:
        self._architecture = architecture
        self._weights = weights
        self._player = Player(architecture, weights, np.random.default_rng())

    def act(
        self,
        observation: Any,
        *,
        deterministic: bool = True,
        mask: Any = None,
        agent_id: Hashable = 0,
    ) -> Any:
        """The action for one observation, as `env.step` takes it.

        Args:
            observation: As the environment gave it.
            deterministic: Take the most likely action. False samples, as in training.
            mask: 1 for each allowed value of each discrete choice, and 0 for the others.
            agent_id: Keeps frame stacks apart, where several agents share this policy.
        """
        hint = " act takes one observation (not the pair that env.reset returns), and act_batch "
        leaves = self._read(lambda space: stack(space, [observation]), hint + "takes several.")
        masks = None if mask is None else [mask]
        actions = self._respond([agent_id], *leaves, masks, deterministic)
        return unstack(self._architecture.action_space, actions)[0]

    def act_batch(self, observations: Any, *, deterministic: bool = True, mask: Any = None) -> Any:
        """Actions for several observations, batched as a Gymnasium vector environment has them.

        `observations` is a list of observations, or is batched in that same way. `mask` has one
        mask for each. Row i is agent i, for frame stacks.
        """

        def batch(space: Space) -> Leaves:
            if isinstance(space, Group) and isinstance(observations, list):
                return stack(space, observations)
            return read_batch(space, observations)

        leaves, is_stacked = self._read(batch, " act_batch takes a batch, and act takes just one.")
        actions = self._respond(range(len(leaves[0])), leaves, is_stacked, mask, deterministic)
        return assemble(self._architecture.action_space, iter(actions))

    def reset(self, *, agent_id: Hashable | None = None, seed: int | None = None) -> None:
        """Start an episode, for all agents or for one. A seed makes sampled actions repeatable."""
        self._player.memory.end_episodes(None if agent_id is None else [agent_id])
        if seed is not None:
            self._player.memory.normals.rng = np.random.default_rng(seed)

    def __repr__(self) -> str:
        architecture = self._architecture
        return f"<Policy from {architecture.observation_space} to {architecture.action_space}>"

    def _read(self, convert: Callable[[Space], Leaves], hint: str) -> tuple[Leaves, bool]:
        """Convert observations to leaves. Also returns whether they came with frames stacked."""
        reader, errors = self._architecture.observations, []
        for space in (reader.space, reader.stacked_space):
            try:
                leaves = convert(space)
            except CanterError as error:
                errors.append(error)
            else:
                check_observation(space, leaves)
                return leaves, space is reader.stacked_space
        raise CanterError(f"{errors[0]}{hint}")

    def _respond(
        self,
        agents: Sequence[Hashable],
        observation: Leaves,
        is_stacked: bool,
        masks: Any,
        deterministic: bool,
    ) -> Leaves:
        if masks is not None:
            rows = [flatten_mask(self._architecture.action_space, mask) for mask in masks]
            if len(rows) != len(agents):
                raise CanterError(f"There are {len(rows)} masks for {len(agents)} observations.")
            observation = (*observation, np.array(rows))
        elif self._architecture.separate_mask:
            warnings.warn(
                "This policy was trained with action masks. Without mask=, it may choose an "
                "action that is not allowed.",
                stacklevel=3,
            )
        return self._player.act(agents, observation, deterministic, is_stacked)[1]
