"""`canter.evaluate`. It imports no JAX."""

import os
import warnings
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from canter.config.config import read_settings
from canter.config.declaration import POSITIVE
from canter.config.values import read_as
from canter.envs.contract import Behavior
from canter.envs.opening import adapt
from canter.envs.source import find
from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.policy import Policy
from canter.policy.spaces import Space, walk
from canter.training.evaluator import Evaluation, Evaluator
from canter.training.seeds import Purpose
from canter.training.watching import make_watched


def evaluate(
    policy: Policy | Mapping[str, Policy],
    env: Any,
    *,
    episodes: int = 20,
    deterministic: bool = True,
    seed: int = 0,
    env_option: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    render: bool = False,
    video: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Play whole episodes in the real environment, never in a JAX twin.

    Args:
        policy: From `canter.load`, or a run's `policy`. Where agents have different spaces, a
            mapping from names to policies, such as a run's `policies`.
        env: As for `canter.train`, and so are `env_option` and `max_episode_steps`.
        episodes: How many to play.
        deterministic: Take the most likely action. False samples, with white noise.
        seed: The same seed gives the same episodes, which no training run has seen.
        render: Show the episodes in a window.
        video: Record the episodes to this .mp4, .webm or .gif file.
    """
    given = list(policy.values()) if isinstance(policy, Mapping) else [policy]
    if not given or not all(isinstance(each, Policy) for each in given):
        raise CanterError(f"evaluate takes a policy, such as canter.load(run_dir), not {policy!r}.")
    episodes = read_as("episodes", int, episodes, POSITIVE)
    deterministic = read_as("deterministic", bool, deterministic)
    settings = read_settings(
        {"seed": seed, "env_option": env_option, "max_episode_steps": max_episode_steps}
    )
    source = find(env, settings["env_option"], settings["max_episode_steps"])
    copy = make_watched(source, read_as("render", bool, render), video)
    with closing(adapt(source, [copy])) as environment:
        evaluator = Evaluator(environment, lambda text: warnings.warn(text, stacklevel=5))
        policies = _assign(policy, evaluator.behaviors, source.name)
        purpose = Purpose.USER_EVALUATION
        return evaluator.play(policies, episodes, purpose, settings["seed"], deterministic)


def _assign(
    given: Policy | Mapping[str, Policy], behaviors: Mapping[str, Behavior], env_name: str
) -> Mapping[str, Policy]:
    policies = given if isinstance(given, Mapping) else {next(iter(behaviors)): given}
    if policies.keys() != behaviors.keys():
        raise CanterError(
            f"{env_name} needs a policy for each of {', '.join(behaviors)}. Pass a dict of them, "
            "such as run.policies, or {name: canter.load(run_dir, name=name), ...}."
        )
    for name, behavior in behaviors.items():
        check_spaces(policies[name]._architecture, behavior, env_name)
    return policies


def check_spaces(architecture: Architecture, behavior: Behavior, env_name: str) -> None:
    for role, own, other, form in (
        ("observations", architecture.observation_space, behavior.observation_space, _reading),
        ("actions", architecture.action_space, behavior.action_space, _writing),
    ):
        if form(own) != form(other):
            raise CanterError(
                f"The policy was trained with {role} in {own}, but {env_name} has {other}. "
                "Use the environment and the env options that it was trained with."
            )


def _reading(space: Space) -> list[Any]:
    """What must match for a policy to read an observation. The bounds of numbers need not."""
    return [
        (path, leaf.kind, leaf.shape, (leaf.low, leaf.high) if leaf.kind == "choice" else None)
        for path, leaf in walk(space)
    ]


def _writing(space: Space) -> list[Any]:
    return [(path, leaf.kind, leaf.shape, leaf.low, leaf.high) for path, leaf in walk(space)]
