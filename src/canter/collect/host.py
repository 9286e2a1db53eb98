"""The host collector: takes weights, steps an environment in Python, returns transitions.

It imports no JAX. A step only appends its arrays to lists; actions are paired with their outcomes
once for each collection.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from canter.collect.transitions import Acting, Experience, Transitions
from canter.envs.contract import Environment, Outcomes, Requests, Step
from canter.policy.architecture import Architecture
from canter.policy.arrays import as_rows, concatenate, take
from canter.policy.distributions import Distribution
from canter.policy.noise import Noise
from canter.policy.spaces import Leaves


class Decisions(NamedTuple):
    agents: np.ndarray
    observation: Leaves
    sample: np.ndarray
    distribution: Distribution


class Stream:
    """The agents of one behaviour: their noise, and their actions that await an outcome."""

    def __init__(self, architecture: Architecture, color: float, rng: np.random.Generator) -> None:
        self.architecture = architecture
        self.rng = rng
        self.noise = Noise(color, architecture.noise_size)
        self.noise_state = np.empty((0, *self.noise.state_shape), np.float32)
        self.decisions: list[Decisions] = []
        self.outcomes: list[Outcomes] = []

    def decide(self, acting: Acting, requests: Requests) -> Leaves:
        architecture = self.architecture
        distribution = architecture.predict(acting.weights, requests.observation)
        noise = self._draw_noise(requests.agents)
        if acting.warming_up:
            sample = architecture.uniform_sample(noise)
        else:
            sample = architecture.sample(distribution, noise)
        self.decisions.append(
            Decisions(requests.agents, requests.observation, sample, distribution)
        )
        return architecture.actions.write(sample)

    def drain(self) -> Experience:
        """Hand over the completed transitions. Pending actions stay for the next time."""
        decisions, outcomes = concatenate(self.decisions), concatenate(self.outcomes)
        self.decisions, self.outcomes = [], []
        if not np.array_equal(decisions.agents, outcomes.agents):
            rows = _decision_rows(decisions.agents, outcomes.agents)
            pending = np.setdiff1d(np.arange(len(decisions.agents)), rows)
            self.decisions = [take(decisions, pending)]
            decisions = take(decisions, rows)
        transitions = Transitions(
            decisions.observation,
            decisions.sample,
            decisions.distribution,
            outcomes.reward,
            outcomes.next_observation,
            outcomes.terminated,
            outcomes.truncated,
        )
        return Experience(outcomes.agents, transitions, outcomes.success)

    def _draw_noise(self, agents: np.ndarray) -> np.ndarray:
        if not self.noise.color:
            return self.rng.standard_normal((len(agents), self.noise.size), np.float32)
        if (newcomers := agents.max() + 1 - len(self.noise_state)) > 0:
            self.noise_state = np.concatenate([self.noise_state, self._normal(newcomers)])
        self.noise_state[agents], noise = self.noise.advance(
            self.noise_state[agents], self._normal(len(agents))
        )
        return noise

    def _normal(self, count: int) -> np.ndarray:
        return self.rng.standard_normal((count, *self.noise.state_shape), np.float32)


def _decision_rows(deciding: np.ndarray, completing: np.ndarray) -> np.ndarray:
    """For each outcome, the row of its action: an agent's nth outcome is for its nth action."""
    by_decider, by_completer = (np.argsort(ids, kind="stable") for ids in (deciding, completing))
    agents = completing[by_completer]
    nth = np.arange(len(agents)) - np.searchsorted(agents, agents)
    rows = np.empty(len(agents), np.intp)
    rows[by_completer] = by_decider[np.searchsorted(deciding[by_decider], agents) + nth]
    return rows


class HostCollector:
    def __init__(
        self,
        environment: Environment,
        seeds: Sequence[int],
        architectures: Mapping[str, Architecture],
        noise_color: float,
        rng: np.random.Generator,
    ) -> None:
        self._environment = environment
        self._streams = {
            name: Stream(architecture, noise_color, rng)
            for name, architecture in architectures.items()
        }
        self._latest: Mapping[str, Step] = environment.reset(seeds)

    def collect(self, acting: Mapping[str, Acting], count: int) -> dict[str, Experience]:
        """Step until at least `count` transitions have completed, over all behaviours."""
        streams, latest = self._streams, self._latest
        acting = {
            name: each._replace(weights=as_rows(each.weights)) for name, each in acting.items()
        }
        while count > 0:
            actions = {
                name: streams[name].decide(acting[name], step.requests)
                for name, step in latest.items()
                if step.requests is not None
            }
            latest = self._environment.step(actions)
            for name, step in latest.items():
                if step.outcomes is not None:
                    streams[name].outcomes.append(step.outcomes)
                    count -= len(step.outcomes.agents)
        self._latest = latest
        return {name: stream.drain() for name, stream in streams.items() if stream.outcomes}
