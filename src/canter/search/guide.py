"""Asks policies about a batch of positions: which moves to try, and how good each position is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from canter.envs.contract import Behavior
from canter.envs.fitting import check_spaces
from canter.envs.reading import Reading
from canter.envs.spaces import describe
from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.batching import check_observation, stack
from canter.policy.by_agent import PolicyByAgent
from canter.policy.critics import check_has_value, state_value
from canter.policy.distributions import log_softmax
from canter.policy.policy import Policy, parts_of
from canter.policy.sizing import sized_by
from canter.search.sandbox import Position

Policies = Policy | Mapping[str, Policy]


def check_can_guide(given: Any) -> None:
    policies = list(given.values()) if isinstance(given, Mapping) else [given]
    if not policies or not all(isinstance(own, Policy) for own in policies):
        raise CanterError(f"Search takes a policy, such as canter.load(run_dir), not {given!r}.")
    for policy in policies:
        architecture, _, critic, handover = parts_of(policy)
        check_has_value(architecture, critic)
        if architecture.memory or architecture.frame_stack > 1:
            raise CanterError(
                "A search judges each position alone, so it cannot use a policy with memory or "
                "frame_stack. Train without those: where nothing is hidden, they add nothing."
            )
        if handover.plays_one_team and policy is given:
            raise CanterError(
                "That policy is one team's, and a search also needs the others' moves. Pass all "
                "the run's policies, as canter.load(run_dir) gives them."
            )


class PolicyGuide:
    def __init__(self, given: Policies, env: Any, agents: Sequence[Any]) -> None:
        self._policies = [_policy_of(given, env, agent) for agent in agents]
        # Equal architectures then share one object, which has its networks built already.
        self._for_acting = lru_cache(Architecture.for_acting)

    def __call__(self, positions: Sequence[Position]) -> tuple[list[Any], np.ndarray]:
        probabilities: list[Any] = [None] * len(positions)
        values, rows_of = np.zeros(len(positions)), defaultdict(list)
        for row, own in enumerate(positions):
            policy = self._policies[own.player]
            sized = sized_by(parts_of(policy).architecture, [own.observation], own.mask)
            rows_of[policy, sized].append(row)
        for (policy, sized), rows in rows_of.items():
            architecture, (_, weights, critic, _) = self._for_acting(sized), parts_of(policy)
            space = architecture.observation_space
            leaves = stack(space, [positions[row].observation for row in rows])
            check_observation(space, leaves)
            inputs = architecture.read(
                weights, (*leaves, np.array([positions[row].mask for row in rows]))
            )
            values[rows] = state_value(architecture, weights, critic, inputs)
            (logits,) = architecture.actor(weights, inputs).logits
            for row, own in zip(rows, np.exp(log_softmax(logits.astype(float))), strict=True):
                probabilities[row] = own
        return probabilities, values


def _policy_of(given: Policies, env: Any, agent: Any) -> Policy:
    if isinstance(given, PolicyByAgent):
        given = given.of_agent(agent)
    fitting, errors = [], []
    for policy in given.values() if isinstance(given, Mapping) else [given]:
        architecture = parts_of(policy).architecture
        reading = Reading(getattr(architecture.observation_space, "ignored", ()))
        reading = reading._replace(sets=architecture.sets_of_any_size)
        seen, done = env.observation_space(agent), env.action_space(agent)
        try:
            behavior = Behavior(reading.describe(seen), describe(done, "action"), dense=False)
            check_spaces(architecture, behavior, f"the game's {agent}")
        except CanterError as error:
            errors.append(error)
        else:
            fitting.append(policy)
    if len(fitting) > 1:
        raise CanterError(
            f"Several of these policies could play {agent}. Pass them as canter.load(run_dir) "
            "gives them, which knows whose each is."
        )
    if not fitting:
        raise errors[0]
    return fitting[0]
