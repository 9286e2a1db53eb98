"""The loop that plays fixed policies, for evaluation and inference. It imports no JAX."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from canter.collect.checks import find_fault
from canter.envs.contract import Behavior, Environment, Step
from canter.envs.opponents.players import FixedPlayer, Mover, policy_mover
from canter.errors import CanterError
from canter.evaluation.recording import DemonstrationRecorder
from canter.policy.batching import warn_if_far_outside
from canter.policy.policy import Policy


def play(
    environment: Environment,
    seeds: Sequence[int],
    policy_for: Callable[[str], Policy | FixedPlayer],
    rng: np.random.Generator,
    env_name: str,
    once: bool = True,
    recorder: DemonstrationRecorder | None = None,
) -> Iterator[Mapping[str, Step]]:
    """Yield the result of the reset and then of each step, until no agent is left.

    `policy_for(name)` returns a behaviour's policy, and is called when the behaviour appears.
    `seeds` and `once` are passed to the environment's `reset`.
    """
    movers: dict[str, Mover] = {}
    looked_at: set[str] = set()
    steps = environment.reset(seeds, once)
    if recorder:
        recorder.restart(environment.behaviors)
    while True:
        for name in list(environment.behaviors)[len(movers) :]:
            movers[name] = _mover(
                policy_for(name), name, environment.behaviors[name], rng, env_name
            )
        actions = {}
        for name, (outcomes, requests, withdrawn, _) in steps.items():
            movers[name].end_episodes(withdrawn)
            if outcomes is not None:
                movers[name].end_episodes(outcomes.agents[outcomes.ended])
            if requests is not None:
                space = environment.behaviors[name].observation_space
                if fault := find_fault(space, requests.observation):
                    raise during_evaluation(fault.description)
                if name not in looked_at:
                    looked_at.add(name)
                    warn_if_far_outside(space, requests.observation)
                actions[name] = movers[name].act(*requests)
        if recorder:
            recorder.note(steps, actions)
        yield steps
        if not (actions or environment.runs_freely):
            return
        steps = environment.step(actions)


def _mover(
    given: Policy | FixedPlayer,
    name: str,
    behavior: Behavior,
    rng: np.random.Generator,
    env_name: str,
) -> Mover:
    if not isinstance(given, Policy):
        return given.mover(name, behavior, rng)
    weights = given._deployed[1]
    return policy_mover(given._architecture, weights, given.deterministic, behavior, rng, env_name)


def during_evaluation(description: str) -> CanterError:
    return CanterError(
        f"The environment returned {description} during evaluation. Fix the environment, or end "
        "its episode before that can happen."
    )
