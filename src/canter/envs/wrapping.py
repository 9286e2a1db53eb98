"""What lies around an environment of one agent, in a run with limits or held actions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from canter.config.common import AlgorithmSettings
from canter.envs import results
from canter.envs.contract import DEFAULT_BEHAVIOR, Behavior, Environment, Outcomes, Step
from canter.envs.results import COST_KEY
from canter.errors import CanterError
from canter.policy.actions import ActionWriter
from canter.policy.arrays import take
from canter.policy.spaces import Leaves

AMOUNTS = "amounts"  # An extra: each continuous action, in units where its bounds are at ±1.


class Wrapping(NamedTuple):
    reads_costs: bool = False
    action_repeat: int = 1
    reads_amounts: bool = False
    needs_costs: bool = True  # If not, a cost that is missing is NaN.

    @classmethod
    def for_training(cls, settings: AlgorithmSettings) -> "Wrapping":
        return cls(settings.cost_limit is not None, settings.action_repeat)

    def behavior(self, inner: Behavior) -> Behavior:
        return inner._replace(
            dense=inner.dense and self.action_repeat == 1,
            extras=(*inner.extras, *[(COST_KEY, ())] * self.reads_costs),
        )

    def around(self, environment: Environment) -> Any:
        if self.reads_costs or self.reads_amounts:
            environment = _Measured(environment, self._replace(action_repeat=1))
        if self.action_repeat > 1:
            environment = _Repeating(environment, Wrapping(action_repeat=self.action_repeat))
        return environment


class _Wrapper:
    """Agent i is copy i. It keeps each agent's latest action."""

    runs_freely = False

    def __init__(self, inner: Environment, wrapping: Wrapping) -> None:
        self._inner, self._wrapping, self._actions = inner, wrapping, list[np.ndarray]()
        self.copies, self.time_limit = inner.copies, inner.time_limit
        self.declared, self.call, self.close = inner.declared, inner.call, inner.close
        self.behaviors: Mapping[str, Behavior] = {}

    def reset(self, seeds: Sequence[int], once: bool = False) -> Mapping[str, Step]:
        steps = self._inner.reset(seeds, once)
        self.behaviors = {
            DEFAULT_BEHAVIOR: self._wrapping.behavior(self._inner.behaviors[DEFAULT_BEHAVIOR])
        }
        self._requests = self._inner_requests = steps[DEFAULT_BEHAVIOR].requests
        return steps

    def _note(self, actions: Mapping[str, Leaves]) -> None:
        if self._requests is not None:
            given = actions[DEFAULT_BEHAVIOR]
            self._actions = self._actions or [
                np.zeros((self.copies, *leaf.shape[1:]), leaf.dtype) for leaf in given
            ]
            for kept, leaf in zip(self._actions, given, strict=True):
                kept[self._requests.agents] = leaf


class _Measured(_Wrapper):
    """Gives the extras that limits are about."""

    def step(self, actions: Mapping[str, Leaves]) -> Mapping[str, Step]:
        if self._wrapping.reads_amounts:
            self._note(actions)
        step = self._inner.step(actions)[DEFAULT_BEHAVIOR]
        outcomes, self._requests = step.outcomes, step.requests
        if outcomes is None:
            return {DEFAULT_BEHAVIOR: step}
        extras = dict(outcomes.extras or {})
        if self._wrapping.reads_costs:
            assert outcomes.step_info is not None
            extras[COST_KEY] = np.array(list(map(self._cost_in, outcomes.step_info)), np.float32)
            for numbers in filter(None, outcomes.info):
                numbers.pop(COST_KEY, None)  # Only its last step's, and so easily misread.
        if self._wrapping.reads_amounts:
            writer = ActionWriter(self.behaviors[DEFAULT_BEHAVIOR].action_space)
            sample = writer.samples_of(take(tuple(self._actions), outcomes.agents))
            extras[AMOUNTS] = sample[:, : writer.continuous_size]
        return {DEFAULT_BEHAVIOR: step._replace(outcomes=outcomes._replace(extras=extras))}

    def _cost_in(self, info: Mapping[Any, Any]) -> float:
        if COST_KEY in info:
            return results.cost(info[COST_KEY])
        if not self._wrapping.needs_costs:
            return np.nan
        raise CanterError(
            'cost_limit needs a cost from every step, and one gave none. Put it in info["cost"], '
            "with 0.0 for a step that costs nothing, or return it third of six values. An "
            "environment in JAX has no way to give one."
        )


class _Repeating(_Wrapper):
    """An agent is asked again once its action has been held long enough, or its episode is over."""

    def reset(self, seeds: Sequence[int], once: bool = False) -> Mapping[str, Step]:
        self._left, self._rewards = np.zeros(self.copies, int), np.zeros(self.copies)
        self._costs = np.zeros(self.copies, np.float32)
        return super().reset(seeds, once)

    def step(self, actions: Mapping[str, Leaves]) -> Mapping[str, Step]:
        self._note(actions)
        if self._requests is not None:
            self._left[self._requests.agents] = self._wrapping.action_repeat
        while True:
            asked = self._inner_requests
            held = {DEFAULT_BEHAVIOR: take(tuple(self._actions), asked.agents)} if asked else {}
            outcomes, asked, *_ = self._inner.step(held)[DEFAULT_BEHAVIOR]
            outcomes = outcomes and self._completed(outcomes)
            due = np.flatnonzero(self._left[asked.agents] == 0) if asked else ()
            self._inner_requests, self._requests = asked, take(asked, due) if len(due) else None
            if outcomes or self._requests or not asked:
                return {DEFAULT_BEHAVIOR: Step(outcomes, self._requests)}

    def _completed(self, outcomes: Outcomes) -> Outcomes | None:
        agents = outcomes.agents
        self._rewards[agents] += outcomes.reward
        if outcomes.extras:
            self._costs[agents] += outcomes.extras[COST_KEY]
        self._left[agents] = np.where(outcomes.ended, 0, self._left[agents] - 1)
        if not (is_done := self._left[agents] == 0).any():
            return None
        done = agents[is_done]
        extras = outcomes.extras and {COST_KEY: self._costs[done]}
        whole = take(outcomes, is_done)._replace(reward=self._rewards[done], extras=extras)
        self._rewards[done] = self._costs[done] = 0
        return whole
