"""The trained policy that users hold. It runs on NumPy."""

import os
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from canter.config.declaration import NOT_NEGATIVE
from canter.config.values import read_as
from canter.policy.actors import Actor
from canter.policy.architecture import Architecture
from canter.policy.arguments import one_by_one, read_one, read_several
from canter.policy.arrays import Array, Parameters, join
from canter.policy.batching import warn_if_far_outside
from canter.policy.blocks.recurrent import Recurrent
from canter.policy.columns import has_choices
from canter.policy.critics import GAMMA, check_has_value, critic_memory, state_value
from canter.policy.inspection import described
from canter.policy.observations import Inputs
from canter.policy.player import Player
from canter.policy.sizing import sized_by
from canter.policy.spaces import Leaves, assemble, split, unstack


class Handover(NamedTuple):
    """What a run found out about playing a policy, and saves with it."""

    deterministic: bool | None = None  # None where nothing chose. It then acts as for True.
    longest_episode: int = 0  # Of those that training saw end.
    plays_one_team: bool = False  # Whether rivals with the same spaces have other policies.
    cost_limit: float | None = None
    smoothness: float | None = None
    is_within_limits: bool | None = None  # In its run's final score, if it played there.


_UNCHOSEN = Handover()
_MOST_SIZES = 64


class Policy:
    """Raw observations in, valid actions out. Get one from `canter.load` or a `Run`.

    A policy that was trained with `frame_stack` keeps each agent's recent frames itself. It also
    takes frames that are already stacked, and then keeps none. A policy with `memory` keeps each
    agent's recurrent state. Call `reset` at the start of each episode.
    """

    def __init__(
        self,
        architecture: Architecture,
        weights: Parameters,
        critic: Parameters | None = None,
        handover: Handover = _UNCHOSEN,
    ) -> None:
        self._handover = handover
        self._seeded_in: int | None = os.getpid()  # The process, or None if the user gave a seed.
        self._architecture, self._weights, self._critic = architecture, weights, critic or {}
        self._deployed = architecture.deployed, architecture.deployed_weights(weights)
        self._columns = architecture.columns
        self._player = Player(*self._deployed, np.random.default_rng())
        # What `value` remembers: the critic's recurrent states, and its frames if it reads more.
        self._for_value = Player(architecture, weights, np.random.default_rng()).memory
        self._has_sets = bool(architecture.set_layout.sets)
        self._by_size: dict[Architecture, Policy] = {}
        self._checks_units = not self._columns  # Once. A table's bounds are only what was logged.

    @property
    def deterministic(self) -> bool:
        """Whether it takes its likeliest action. If not, its run chose that it should sample."""
        return self._handover.deterministic is not False

    @property
    def gamma(self) -> float | None:
        """The discount that it was learning with, and so that of `value`. None if it has none, as
        after imitation alone."""
        return float(self._critic[GAMMA][0]) if GAMMA in self._critic else None

    def act(
        self,
        observation: Any,
        *,
        deterministic: bool | None = None,
        mask: Any = None,
        agent_id: Hashable = 0,
    ) -> Any:
        """The action for one observation, as `env.step` takes it.

        Args:
            observation: As the environment gave it.
            deterministic: True takes the likeliest action, and False samples, as in training. By
                default, it does what its run chose.
            mask: 1 for each allowed value of each discrete choice, and 0 for the others.
            agent_id: Keeps frame stacks and memories apart, where several agents share this policy.
        """
        if self._has_sets and (sized := self._sized([observation], mask)) is not self:
            return sized.act(observation, deterministic=deterministic, mask=mask, agent_id=agent_id)
        leaves, is_stacked = read_one(self._deployed[0], observation, mask)
        actions = self._act([agent_id], leaves, deterministic, is_stacked)
        action = unstack(self._architecture.action_space, actions)[0]
        return self._columns.action(action) if self._columns else action

    def act_batch(
        self, observations: Any, *, deterministic: bool | None = None, mask: Any = None
    ) -> Any:
        """Actions for several observations, batched as a Gymnasium vector environment has them.

        `observations` is a list of observations, or is batched in that same way. `mask` has one
        mask for each. Row i is agent i, for frame stacks and memory.
        """
        if self._has_sets:
            apart = one_by_one(self._deployed[0].observation_space, observations)
            masks = mask if hasattr(mask, "__len__") else []
            sized = self._sized(apart, masks[0] if len(masks) else None)
            pointer = self._architecture.set_layout.pointer
            if pointer and pointer.extras and any(self._sized([own]) is not sized for own in apart):
                return self._act_on_each(apart, deterministic, mask)
            if sized is not self:
                return sized.act_batch(observations, deterministic=deterministic, mask=mask)

        leaves, is_stacked = read_several(self._deployed[0], observations, mask)
        agents = range(len(leaves[0]))
        writer = self._architecture.actions
        if agents:
            actions = self._act(agents, leaves, deterministic, is_stacked)
        else:
            actions = writer.write(np.zeros((0, writer.sample_size), np.float32))
        if self._columns and has_choices(self._columns.actions):
            return list(map(self._columns.action, zip(*actions, strict=True)))
        return assemble(self._architecture.action_space, iter(actions))

    def probabilities(self, observation: Any, *, mask: Any = None, agent_id: Hashable = 0) -> Any:
        """What `act(observation, deterministic=False)` would sample from, nested as the action is.

        A Discrete gives an array with each value's probability, and a MultiDiscrete or MultiBinary
        a list of such arrays. A Box gives the pair (mean, std). The arguments are those of `act`.
        """
        if self._has_sets and (sized := self._sized([observation], mask)) is not self:
            return sized.probabilities(observation, mask=mask, agent_id=agent_id)
        architecture, weights = self._deployed
        leaves, is_stacked = read_one(architecture, observation, mask)
        if not is_stacked and architecture.frame_stack > 1:
            leaves = self._player.memory.frames_with([agent_id], leaves)
        actor = Actor(architecture.for_acting(), weights)
        if not architecture.memory:
            return described(architecture, actor.predict(leaves))
        state = self._player.memory.recurrent_states([agent_id], architecture.recurrent_size)
        return described(architecture, actor.advance(state, leaves)[0])

    def value(self, observation: Any, *, mask: Any = None, agent_id: Hashable = 0) -> float:
        """The discounted return that the critic expects from here, in the environment's units.

        Its discount is `gamma`.

        The arguments are those of `act`. The observation must have any `critic_observations`.
        With frame stacks or memory, call this before `act` on the same observation. If there are
        `critic_observations` too, call it once at every step, since `act` never sees those.
        """
        check_has_value(self._architecture, self._critic)
        if self._has_sets and (sized := self._sized([observation], mask)) is not self:
            return sized.value(observation, mask=mask, agent_id=agent_id)
        architecture, sees_more = self._architecture.for_acting(), self._sees_more
        head = architecture.output
        needs_mask = head.gives_q_values or head.squashes_sample  # Their critics value choices.
        leaves, is_stacked = read_one(architecture, observation, mask, needs_mask)
        if not is_stacked and architecture.frame_stack > 1:
            frames = self._for_value if sees_more else self._player.memory
            leaves = frames.frames_with([agent_id], leaves)
            if sees_more:
                frames.keep_frames([agent_id], leaves)
        state = None
        if architecture.memory:
            state = self._player.memory.recurrent_states([agent_id], architecture.recurrent_size)
        inputs = self._critic_inputs([agent_id], leaves, state, advances=sees_more)
        return float(state_value(architecture, self._weights, self._critic, inputs)[0])

    def reset(self, *, agent_id: Hashable | None = None, seed: int | None = None) -> None:
        """Start an episode, for all agents or for one. A seed makes sampled actions repeatable."""
        for memory in (self._player.memory, self._for_value):
            memory.end_episodes(None if agent_id is None else [agent_id])
        if seed is not None:
            seed, self._seeded_in = read_as("seed", int, seed, NOT_NEGATIVE), None
            self._player.memory.normals.rng = np.random.default_rng(seed)

    def __repr__(self) -> str:
        architecture = self._deployed[0]
        if self._columns and self._columns.actions:
            sides = self._columns.observations, self._columns.actions
            return "<Policy from {} to {}>".format(*([own.name for own in side] for side in sides))
        return f"<Policy from {architecture.observation_space} to {architecture.action_space}>"

    @property
    def _sees_more(self) -> bool:
        """Whether the critic reads parts of the observation that the actor is not given."""
        return bool(self._architecture.critic_observations)

    @cached_property
    def _critic_memory(self) -> Recurrent | None:
        return critic_memory(self._architecture.for_acting(), self._critic)

    def _sized(self, observations: Sequence[Any], mask: Any = None) -> "Policy":
        """This policy for sets of their sizes. It shares this one's memory and its noise."""
        if (architecture := sized_by(self._architecture, observations, mask)) is self._architecture:
            return self
        if architecture not in self._by_size:
            self._by_size = {} if len(self._by_size) >= _MOST_SIZES else self._by_size
            self._by_size[architecture] = Policy(
                architecture, self._weights, self._critic, self._handover
            )
        sized = self._by_size[architecture]
        sized._player.memory.share(self._player.memory)
        sized._for_value.share(self._for_value)
        sized._seeded_in = self._seeded_in
        return sized

    def _act_on_each(
        self, observations: Sequence[Any], deterministic: bool | None, masks: Any
    ) -> Any:
        """For a batch whose sets differ in size. A pointer's extra values, such as "wait", are
        numbered after its rows, so no one size serves the whole batch."""
        space = self._architecture.action_space
        masks = [None] * len(observations) if masks is None else masks
        actions = [
            split(space, self.act(own, deterministic=deterministic, mask=mask, agent_id=row))
            for row, (own, mask) in enumerate(zip(observations, masks, strict=True))
        ]
        return assemble(space, map(np.array, zip(*actions, strict=True)))

    def _with(self, **handover: Any) -> "Policy":
        changed = self._handover._replace(**handover)
        return Policy(self._architecture, self._weights, self._critic, changed)

    def _forced(self, deterministic: bool | None) -> "Policy":
        """With that choice in place of its run's, unless it is None."""
        return self if deterministic is None else self._with(deterministic=deterministic)

    def _act(
        self, agents: Any, leaves: Leaves, deterministic: bool | None, is_stacked: bool
    ) -> Leaves:
        if self._checks_units:
            self._checks_units = False
            warn_if_far_outside(self._deployed[0].observation_space, leaves)
        deterministic = self.deterministic if deterministic is None else deterministic
        if not deterministic and self._seeded_in not in (None, os.getpid()):
            # Processes that were forked from one would otherwise all sample the same actions.
            self._player.memory.normals.rng, self._seeded_in = np.random.default_rng(), os.getpid()

        def decide(agents: Any, leaves: Leaves) -> Leaves:
            decision, actions = self._player.act(agents, leaves, deterministic, is_stacked)
            if self._critic_memory and not self._sees_more:  # It follows the episode, for `value`.
                seen, state = decision.observation, decision.recurrent_state
                self._critic_inputs(agents, seen, state, advances=True)
            return actions

        return self._player.holding(agents, leaves, decide)

    def _critic_inputs(self, agents: Any, leaves: Leaves, state: Array, advances: bool) -> Inputs:
        """`state` is the actor's. With `advances`, the critic's memory also takes this step."""
        memory, table = self._critic_memory, self._for_value
        if memory:
            state = join([state, table.recurrent_states(agents, memory.cell_size)])
        inputs = self._architecture.read(self._weights, leaves, state)
        if memory and advances:
            table.keep_recurrent_states(agents, memory.advance(self._critic, inputs)[1])
        return inputs


class PolicyParts(NamedTuple):
    """A `Policy`'s arguments, in order."""

    architecture: Architecture
    weights: Parameters
    critic: Parameters  # Empty if it has none.
    handover: Handover


def parts_of(policy: Policy) -> PolicyParts:
    """What a policy is made of, for Canter's other packages. It is no method, since every public
    method of a `Policy` is a promise to users."""
    return PolicyParts(policy._architecture, policy._weights, policy._critic, policy._handover)
