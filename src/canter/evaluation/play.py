"""The loop that plays fixed policies, for evaluation and inference. It imports no JAX."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from canter.collect.checks import find_fault
from canter.envs.contract import Environment, Step, check_spaces, view_for
from canter.errors import CanterError
from canter.evaluation.recording import DemonstrationRecorder
from canter.policy.player import Player
from canter.policy.policy import Policy
from canter.policy.spaces import Leaves


def play(
    environment: Environment,
    seeds: Sequence[int],
    policy_for: Callable[[str], Policy],
    rng: np.random.Generator,
    env_name: str,
    once: bool = True,
    recorder: DemonstrationRecorder | None = None,
) -> Iterator[Mapping[str, Step]]:
    """Yield the result of the reset and then of each step, until no agent is left.

    `policy_for(name)` returns a behaviour's policy, and is called when the behaviour appears.
    `seeds` and `once` are passed to the environment's `reset`.
    """
    players: dict[str, tuple[Player, Callable[[Leaves], Leaves], bool]] = {}
    steps = environment.reset(seeds, once)
    if recorder:
        recorder.restart(environment.behaviors)
    while True:
        for name in list(environment.behaviors)[len(players) :]:
            policy, behavior = policy_for(name), environment.behaviors[name]
            check_spaces(policy._architecture, behavior, env_name, to_act=True)
            view = view_for(policy._architecture, behavior)
            players[name] = Player(*policy._deployed, rng), view, policy.deterministic
        actions = {}
        for name, (outcomes, requests, withdrawn, _) in steps.items():
            player, view, deterministic = players[name]
            player.memory.end_episodes(withdrawn)
            if outcomes is not None:
                player.memory.end_episodes(outcomes.agents[outcomes.ended])
            if requests is not None:
                space = environment.behaviors[name].observation_space
                if fault := find_fault(space, requests.observation):
                    raise during_evaluation(fault.description)
                _, actions[name] = player.act(requests[0], view(requests[1]), deterministic)
        if recorder:
            recorder.note(steps, actions)
        yield steps
        if not (actions or environment.runs_freely):
            return
        steps = environment.step(actions)


def during_evaluation(description: str) -> CanterError:
    return CanterError(
        f"The environment returned {description} during evaluation. Fix the environment, or end "
        "its episode before that can happen."
    )
