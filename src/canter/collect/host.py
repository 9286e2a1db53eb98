"""The host collector: takes weights, steps an environment in Python, returns transitions.

It imports no JAX. A step only appends its arrays to lists; actions are paired with their outcomes
once for each collection.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, cast

import numpy as np

from canter.collect.checks import find_fault
from canter.collect.episodes import count_steps
from canter.collect.groups import TEAMWORK, GroupTracker
from canter.collect.transitions import Acting, Experience, Transitions
from canter.envs.contract import Behavior, Environment, Outcomes, Requests, Step, TeamEnvironment
from canter.envs.user_code.isolation import Isolation
from canter.errors import CanterError
from canter.policy.actors import Decision
from canter.policy.architecture import Architecture
from canter.policy.arrays import concatenate, take
from canter.policy.player import Player
from canter.policy.spaces import Leaves

# Not a method of the user's: it has a collector begin its first episodes again.
RESTART = "canter:restart"


class Stream:
    """Acts for the agents of one behaviour, and pairs their actions with the outcomes."""

    def __init__(
        self,
        architecture: Architecture,
        noise_color: float,
        rng: np.random.Generator,
        name_of: Callable[[int], str],
        groups: GroupTracker | None = None,
    ) -> None:
        """`name_of` turns an agent's number into its name in error messages."""
        self._architecture, self._name_of, self._groups = architecture, name_of, groups
        self._player = Player(architecture, {}, rng, noise_color, is_collecting=True)
        self._acting: Acting | None = None
        self._steps_taken = np.zeros(0, np.int64)  # By each agent, up to the last drain.
        self._decisions: list[tuple[np.ndarray, Decision]] = []  # As (agents, decision).
        self.outcomes: list[Outcomes] = []
        self.unplayed: list[float] = []

    def decide(self, acting: Acting, requests: Requests) -> Leaves:
        agents, observation = requests
        if acting is not self._acting:
            self._acting = acting
            self._player.use(acting.weights, bool(acting.warming_up))
        try:
            decision, actions = self._player.act(agents, observation)
        except CanterError:  # NaN in an observation would be the real cause.
            self._check(self.outcomes, agents, observation)
            raise
        self._decisions.append((agents, decision))
        if self._groups:
            self._groups.decide(agents)
        return actions

    def observe(self, outcomes: Outcomes) -> None:
        if self._player.remembers:
            frames = self._player.observe(
                outcomes.agents, outcomes.next_observation, outcomes.ended
            )
            outcomes = outcomes._replace(next_observation=frames)
        if self._groups:
            self._groups.observe(outcomes)
        self.outcomes.append(outcomes)

    def pending_sample(self, agent: int) -> np.ndarray:
        """[1, sample_size]: that of the agent's latest action. Writing to it changes the record."""
        agents, decision = next(own for own in reversed(self._decisions) if agent in own[0])
        row = np.flatnonzero(agents == agent)[-1]
        return decision.sample[row : row + 1]

    def override(self, agent: int, sample: np.ndarray) -> None:
        """Record another action for the agent than the one that it chose."""
        self.pending_sample(agent)[:] = sample
        architecture, memory = self._architecture, self._player.memory
        if architecture.memory:  # It remembers its last action.
            state = memory.recurrent_states([agent], architecture.recurrent_size)
            cells = state[:, : architecture.memory_size]
            memory.keep_recurrent_states([agent], architecture.recurrent_state(cells, sample))

    def withdraw(self, agents: Sequence[int]) -> None:
        """Forget the actions that these agents took in the last step."""
        latest = self._decisions[-1]
        self._decisions[-1] = take(latest, ~np.isin(latest[0], agents))
        self._player.memory.end_episodes(agents)
        if self._groups:
            for agent in agents:
                self._groups.leave(agent)

    def drain(self) -> Experience:
        """Return the completed transitions. Actions that have no outcome yet stay for later."""
        (agents, decisions), outcomes = concatenate(self._decisions), concatenate(self.outcomes)
        self._check([outcomes], agents, decisions.observation)
        self._decisions, self.outcomes = [], []
        self._steps_taken = count_steps(self._steps_taken, outcomes.agents)
        if not np.array_equal(agents, outcomes.agents):
            rows = _decision_rows(agents, outcomes.agents)
            pending = np.setdiff1d(np.arange(len(agents)), rows)
            self._decisions = [take((agents, decisions), pending)]
            decisions = take(decisions, rows)
        transitions = Transitions(
            observation=decisions.observation,
            sample=decisions.sample,
            distribution=decisions.distribution,
            reward=outcomes.reward,
            next_observation=outcomes.next_observation,
            terminated=outcomes.terminated,
            truncated=outcomes.truncated,
            recurrent_state=decisions.recurrent_state,
            extras=outcomes.extras,
        )
        if self._groups:
            extras = {**(outcomes.extras or {}), TEAMWORK: self._groups.drain()}
            transitions = transitions._replace(extras=extras)
        unplayed, self.unplayed = tuple(self.unplayed), []
        return Experience(outcomes.agents, transitions, outcomes.info, outcomes.step_info, unplayed)

    def _check(self, so_far: list[Outcomes], agents: np.ndarray, observation: Leaves) -> None:
        """Raise for the first bad number in the outcomes so far, or else in these observations."""
        space, done = self._architecture.observation_space, np.zeros(0, int)
        fault = None
        if so_far:
            outcomes = concatenate(so_far)
            done = outcomes.agents
            if fault := find_fault(space, outcomes.next_observation, outcomes.reward):
                agents, done = done, done[: fault.row + 1]
        if fault is None and (fault := find_fault(space, observation)):
            fault = fault._replace(description=f"{fault.description} from a reset")
        if fault:
            agent = int(agents[fault.row])
            steps = self._steps_taken[agent : agent + 1].sum() + (done == agent).sum()
            raise fault.error(self._name_of(agent), int(steps))


def _decision_rows(deciding: np.ndarray, completing: np.ndarray) -> np.ndarray:
    """For each outcome, the row of its action: an agent's nth outcome is for its nth action."""
    by_decider, by_completer = (np.argsort(ids, kind="stable") for ids in (deciding, completing))
    agents = completing[by_completer]
    nth = np.arange(len(agents)) - np.searchsorted(agents, agents)
    rows = np.empty(len(agents), np.intp)
    rows[by_completer] = by_decider[np.searchsorted(deciding[by_decider], agents) + nth]
    return rows


class Collector(Protocol):
    """A host collector, or several of them in other processes."""

    behaviors: Mapping[str, Behavior]
    time_limit: int | None
    # The agents whose episodes broke off just before the last collection, for each behaviour.
    broken: Mapping[str, np.ndarray]

    def start(
        self, architectures: Mapping[str, Architecture], noise_color: float, in_groups: bool = False
    ) -> None:
        """Start to act for these behaviours, besides any that were started earlier."""

    def collect(self, acting: Mapping[str, Acting], count: int) -> dict[str, Experience]:
        """Step until at least `count` transitions have completed, over all behaviours, or until
        a behaviour appears that has not been started."""

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """As `Environment.call`. Before the first step, `method` may be RESTART."""

    def close(self) -> None: ...


class HostCollector:
    def __init__(
        self,
        environment: Environment,
        seeds: Sequence[int],
        rng: np.random.Generator,
        on_step: Callable[[], None] | None = None,
        first_copy: int = 0,
    ) -> None:
        """`first_copy` is the index of this collector's first environment in the whole run."""
        self._first_copy = first_copy
        self.broken: Mapping[str, np.ndarray] = {}
        self._environment, self._rng, self._on_step = environment, rng, on_step
        self._streams: dict[str, Stream] = {}
        self._isolation, self._seeds = Isolation(), seeds
        self._restart()
        self.behaviors, self.time_limit = environment.behaviors, environment.time_limit

    def start(
        self, architectures: Mapping[str, Architecture], noise_color: float, in_groups: bool = False
    ) -> None:
        for name, architecture in architectures.items():
            place = name, self._environment.copies, self._first_copy
            name_of = partial(self.behaviors[name].agent_name, *place)
            groups = None
            if in_groups:
                seat_of = partial(cast(TeamEnvironment, self._environment).seat, name)
                groups = GroupTracker(seat_of, self._rng)
            self._streams[name] = Stream(architecture, noise_color, self._rng, name_of, groups)
            self._note_unplayed(name)

    def collect(
        self, acting: Mapping[str, Acting], count: int, limits: Mapping[str, int] | None = None
    ) -> dict[str, Experience]:
        """As `Collector.collect`, but also stops when a behaviour reaches its count in `limits`."""
        with self._isolation.active():
            self._take_steps(acting, count, dict(limits or {}))
        return {name: stream.drain() for name, stream in self._streams.items() if stream.outcomes}

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        if method == RESTART:
            self._restart()
            return []
        with self._isolation.active():
            return self._environment.call(method, *arguments, **keywords)

    def close(self) -> None:
        with self._isolation.active():
            self._environment.close()

    def _restart(self) -> None:
        with self._isolation.active(self._seeds[0]):
            self._latest: Mapping[str, Step] = self._environment.reset(self._seeds)
        for name in self._streams:
            self._note_unplayed(name)

    def _note_unplayed(self, name: str) -> None:
        """Of the episodes that ended at the first reset, before the agent had a turn."""
        first = self._latest[name].unplayed if name in self._latest else ()
        self._streams[name].unplayed = [own.reward for own in first]

    def _take_steps(self, acting: Mapping[str, Acting], count: int, left: dict[str, int]) -> None:
        streams, latest, on_step = self._streams, self._latest, self._on_step
        while count > 0 and len(streams) == len(self.behaviors):
            actions = {
                name: streams[name].decide(acting[name], step.requests)
                for name, step in latest.items()
                if step.requests is not None
            }
            latest = self._environment.step(actions)
            for name, step in latest.items():
                if step.withdrawn:
                    streams[name].withdraw(step.withdrawn)
                if step.unplayed:
                    streams[name].unplayed += [own.reward for own in step.unplayed]
                if step.outcomes is not None:
                    streams[name].observe(step.outcomes)
                    count -= len(step.outcomes.agents)
                    if name in left:
                        left[name] -= len(step.outcomes.agents)
                        count = min(count, left[name])
            if on_step is not None:
                on_step()
        self._latest = latest
