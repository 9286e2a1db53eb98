"""Plays a policy for any number of agents, on NumPy. All acting outside compiled code is here."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from canter.policy.actors import Actor, Decision, actor_for
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters, take
from canter.policy.memory import MemoryTable
from canter.policy.noise import Noise, NormalRows
from canter.policy.spaces import Leaves

_MOST_CACHED_ROWS = 10_000


class Player:
    def __init__(
        self,
        architecture: Architecture,
        weights: Parameters,
        rng: np.random.Generator,
        noise_color: float = 0.0,
        is_collecting: bool = False,
    ) -> None:
        """With `is_collecting`, noise is drawn ahead in blocks, so only one thread may act."""
        self._architecture, reader = architecture, architecture.observations
        noise = Noise(noise_color, architecture.output.noise_size)
        normals = NormalRows(rng, math.prod(noise.state_shape), is_collecting)
        self.memory = MemoryTable(reader.first_frames, len(reader.leaves), noise, normals)
        self._stacks_frames, self._is_colored = reader.frame_stack > 1, noise_color > 0
        self._recurrent_size = architecture.recurrent_size
        self.remembers = self._stacks_frames or self._recurrent_size > 0
        self.use(weights)

    def use(self, weights: Parameters, warming_up: bool = False) -> None:
        """Act with these weights from now on. During the warm-up, actions are uniformly random."""
        self._weights, self._warming_up = weights, warming_up
        self._actors: dict[int, Actor] = {}  # By the size of the batch.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_actors": {}}  # An actor may hold addresses, which no copy can use.

    def act(
        self,
        agents: Any,
        observation: Leaves,
        deterministic: bool = False,
        is_stacked: bool = False,
    ) -> tuple[Decision, Leaves]:
        """Act on a batch, and return the decision and the actions.

        `agents` has a key for each row. Frames given stacked are not kept.
        """
        memory, rows = self.memory, len(agents)
        if must_stack := self._stacks_frames and not is_stacked:
            observation = memory.frames_with(agents, observation)
        if deterministic:
            noise = None
        elif self._is_colored:
            noise = memory.next_colored_noise(agents)
        else:
            noise = memory.normals.take(rows)
        actor = self._actors.get(rows) or self._new_actor(rows)
        if self._recurrent_size:
            state = memory.recurrent_states(agents, self._recurrent_size)
            decision, state = actor.act_from(state, observation, noise, self._warming_up)
            response = decision, actor.actions_of(decision)
            memory.keep_recurrent_states(agents, state)
        else:
            response = actor.respond(observation, noise, self._warming_up)
        if must_stack:
            memory.keep_frames(agents, observation)
        return response

    def holding(
        self, agents: Any, observation: Leaves, decide: Callable[[Any, Leaves], Leaves]
    ) -> Leaves:
        """The actions for a step of the environment. `decide` is asked for those of the agents that
        are not in the middle of an `action_repeat`."""
        if (times := self._architecture.action_repeat) == 1:
            return decide(agents, observation)
        held, actions = self.memory.held, []
        if due := [row for row, agent in enumerate(agents) if agent not in held]:
            decided = decide([agents[row] for row in due], take(observation, due))
            held |= {agents[row]: (take(decided, [at]), times) for at, row in enumerate(due)}
        for agent in agents:
            action, left = held.pop(agent)
            actions.append(action)
            if left > 1:
                held[agent] = action, left - 1
        return tuple(map(np.concatenate, zip(*actions, strict=True)))

    def observe(self, agents: np.ndarray, next_observation: Leaves, ended: np.ndarray) -> Leaves:
        """Return the next observations with their frames stacked, and forget ended episodes."""
        if self._stacks_frames:
            next_observation = self.memory.frames_with(agents, next_observation)
        self.memory.end_episodes(agents[ended])
        return next_observation

    def _new_actor(self, rows: int) -> Actor:
        if sum(self._actors) > _MOST_CACHED_ROWS:
            self._actors = {}
        self._architecture = self._architecture.for_acting()
        actor = self._actors[rows] = actor_for(self._architecture, self._weights, rows)
        return actor
