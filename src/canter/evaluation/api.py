"""`canter.evaluate`. It imports no JAX."""

import os
import warnings
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from canter.config.config import read_settings
from canter.config.seeds import Purpose
from canter.config.settings import EPISODE_COUNT
from canter.config.values import read_as
from canter.envs.contract import Environment, lacking_policies
from canter.envs.isolation import Isolation
from canter.envs.opening import open_copies, traits_of
from canter.envs.source import find
from canter.errors import CanterError
from canter.evaluation.evaluator import Evaluator
from canter.evaluation.opponents import check_has_teams, find_opponent
from canter.evaluation.scoring import Evaluation
from canter.evaluation.tape import Tape
from canter.evaluation.video import make_watched
from canter.policy.policy import Policy
from canter.system.console import Console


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
    quiet: bool = False,
    opponent: Any = None,
    record: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Play whole episodes in the real environment, never in a JAX twin.

    Args:
        policy: From `canter.load`, or a run's `policy`. Where agents have different spaces, a
            mapping from names to policies, such as a run's `policies`.
        env: As for `canter.train`. So are `env_option` and `max_episode_steps`.
        episodes: How many to play. In a Unity game, that many agents' episodes for each behaviour.
        deterministic: Take the most likely action. False samples, with white noise.
        seed: The same seed gives the same episodes, which no training run has seen.
        render: Show the episodes in a window.
        video: Record the episodes to this .mp4, .webm or .gif file.
        quiet: Do not show the progress of a long evaluation.
        opponent: Plays the other teams, while `policy` takes each team in turn. It is "random", a
            run folder, a policy, or a function from an observation to an action.
        record: Save the steps to this .npz file, as demonstrations.
    """
    given = list(policy.values()) if isinstance(policy, Mapping) else [policy]
    if not given or not all(isinstance(item, Policy) for item in given):
        raise CanterError(f"evaluate takes a policy, such as canter.load(run_dir), not {policy!r}.")
    episodes = read_as("episodes", int, episodes, EPISODE_COUNT)
    deterministic = read_as("deterministic", bool, deterministic)
    settings = read_settings(
        {"seed": seed, "env_option": env_option, "max_episode_steps": max_episode_steps}
    )
    source = find(env, settings["env_option"], settings["max_episode_steps"])
    console = Console(read_as("quiet", bool, quiet))
    rival = None if opponent is None else find_opponent(opponent, deterministic)[0]
    made = make_watched(source, read_as("render", bool, render), video)
    ignored = (key for item in given for key in item._architecture.unread_keys)
    environment = open_copies(source, made, (), console, tuple(ignored))
    with Isolation().active(), closing(environment):
        if rival:
            check_has_teams(traits_of(source, made), "opponent")
        purpose, seed = Purpose.USER_EVALUATION, settings["seed"]
        evaluator = Evaluator(
            environment,
            lambda text: warnings.warn(text, stacklevel=6),
            seeds=purpose.env_seeds(seed, 1),
            env_name=source.name,
            say=console.say,
        )
        policies = _assign(policy, environment, source.name)
        tape = None
        if record is not None:
            tape = Tape(Path(read_as("record", str, record)).expanduser(), environment.behaviors)
        score = evaluator.score(policies, episodes, purpose, seed, deterministic, rival, tape)
    if tape:
        tape.save()
    return score


def _assign(
    given: Policy | Mapping[str, Policy], environment: Environment, env_name: str
) -> Mapping[str, Policy]:
    behaviors = environment.behaviors
    policies = given if isinstance(given, Mapping) else {next(iter(behaviors)): given}
    # A game may not have shown all its behaviours yet.
    if policies.keys() != behaviors.keys() and not environment.runs_freely:
        raise lacking_policies(env_name, behaviors)
    return policies
