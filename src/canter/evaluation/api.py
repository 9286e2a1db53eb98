"""`canter.evaluate`. It imports no JAX."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from canter.config.config import read_settings
from canter.config.seeds import Purpose, RunSeed
from canter.config.settings import EPISODE_COUNT
from canter.config.values import read_as
from canter.envs.adapters.pettingzoo.lineup import Lineup
from canter.envs.adapters.wrappers import check_units
from canter.envs.opening import open_copies, traits_of
from canter.envs.opponents.players import PolicyPlayer
from canter.envs.opponents.survey import Survey
from canter.envs.reading import Reading, teams_from
from canter.envs.source import Source, find
from canter.envs.user_code.isolation import Isolation
from canter.errors import CanterError
from canter.evaluation.baselines import Contender
from canter.evaluation.comparing import forced
from canter.evaluation.evaluator import Evaluator, Given
from canter.evaluation.players import (
    check_has_teams,
    check_names_agents,
    check_plays_any_team,
    find_player,
)
from canter.evaluation.recording import DemonstrationRecorder
from canter.evaluation.scoring import Evaluation
from canter.evaluation.searching import SearchPlayer, by_agent, check_takes_turns
from canter.evaluation.video import make_watched
from canter.policy.policy import Policy
from canter.policy.sets import MOST_ROWS
from canter.search.api import LEVELS, SIMULATIONS, Search
from canter.system.console import Console


def evaluate(
    policy: Policy | Mapping[str, Policy],
    env: Any,
    *,
    episodes: int = 20,
    deterministic: bool | None = None,
    seed: int = 0,
    env_option: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    render: bool = False,
    video: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    opponent: Any = None,
    teams: Any = None,
    record: str | os.PathLike[str] | None = None,
    baseline: Any = None,
    search: int | None = None,
    level: float | None = None,
) -> Evaluation:
    """Play whole episodes in the real environment, never in a JAX twin.

    Args:
        policy: From `canter.load`, or a run's `policy`. Where agents have different spaces, a
            mapping from names to policies, such as a run's `policies`.
        env: As for `canter.train`. So are `env_option` and `max_episode_steps`.
        episodes: How many to play. In a Unity game, that many agents' episodes for each behaviour.
        deterministic: True takes the likeliest action, and False samples, with white noise. By
            default, each policy does what its run chose.
        seed: The same seed gives the same episodes, which no training run has seen.
        render: Show the episodes in a window.
        video: Record the episodes to this .mp4, .webm or .gif file.
        quiet: Do not show the progress of a long evaluation.
        opponent: Plays the other teams, while `policy` takes each team in turn. It is "random", a
            run folder, a policy, or a function from an observation to an action.
        teams: As for `canter.train`. By default, those that the policy was trained with.
        record: Save the steps to this .npz file, as demonstrations.
        baseline: Plays the same episodes afterwards, for comparison. It takes the same forms as
            `opponent`.
        search: Choose each move with a `canter.Search` of so many simulations.
        level: Of that search, from 1 to 5.
    """
    given = list(policy.values()) if isinstance(policy, Mapping) else [policy]
    if not given or not all(isinstance(item, Policy) for item in given):
        raise CanterError(f"evaluate takes a policy, such as canter.load(run_dir), not {policy!r}.")
    if isinstance(policy, Policy):
        check_plays_any_team(policy)
    episodes = read_as("episodes", int, episodes, EPISODE_COUNT)
    deterministic = read_as("deterministic", bool | None, deterministic)
    own = {"env_option": env_option, "max_episode_steps": max_episode_steps, "teams": teams}
    settings = read_settings({"seed": seed, **own})
    source = find(env, settings["env_option"], settings["max_episode_steps"])
    console = Console(read_as("quiet", bool, quiet))
    search = read_as("search", int | None, search, SIMULATIONS)
    searches = search is not None or level is not None
    if searches and deterministic is False:
        raise CanterError("A search plays its best move, and cannot sample. Give a lower level.")
    # Against a search, a policy that never sampled would play the same two games again and again.
    form = False if searches and deterministic is None else deterministic
    rival = None if opponent is None else find_player(opponent, "opponent", form)[0]
    contender = None if baseline is None else Contender.find(baseline)
    if contender and video is not None:
        raise CanterError("A video would show the baseline's episodes too. Leave out one of them.")
    recorder = (
        None
        if record is None
        else DemonstrationRecorder(Path(read_as("record", str, record)).expanduser())
    )
    players = [rival, contender and contender.player]
    reading = _reading_for(given, players, settings["teams"], bool(any(players) or recorder))
    if rival and not reading.teams and not given[0]._architecture.plays_unity:
        reading = _with_partners(source, reading)
    made = make_watched(source, read_as("render", bool, render), video)
    environment = open_copies(source, made, (), console, reading)
    with Isolation().active(), closing(environment):
        purpose = Purpose.FINAL_SCORE if isinstance(seed, RunSeed) else Purpose.USER_EVALUATION
        traits, seed = traits_of(source, made), settings["seed"]
        check_units(made)
        if episodes < (traits.copies or 1):
            console.warn(
                f"Only the first {episodes} of the vector environment's {traits.copies} copies "
                f"play an episode. If the copies differ, ask for {traits.copies} episodes."
            )
        if rival:
            check_has_teams(traits, "opponent")
        if settings["teams"]:
            check_names_agents(traits, "teams")
        if environment.runs_freely:  # A game heeds only the seed of its first reset.
            environment.reset(purpose.env_seeds(seed, 1), once=True)
        evaluator = Evaluator(
            environment,
            lambda text: warnings.warn(text, stacklevel=7),
            env_name=source.name,
            say=console.say,
        )
        playing: Given = (
            policy._forced(deterministic)
            if isinstance(policy, Policy)
            else forced(policy, deterministic)
        )
        if searches:
            check_takes_turns(traits, "search" if level is None else "level")
            guides, level = by_agent(policy, environment), LEVELS[-1] if level is None else level
            playing = SearchPlayer(Search(guides, search, level=level, seed=seed), made)
        score = evaluator.score(playing, episodes, purpose, seed, rival, recorder)
        if recorder:
            recorder.save()
        if contender:
            try:
                compared = contender.compared_with(score, evaluator, purpose, seed, rival)
            except Exception as error:
                error.add_note(
                    f"Before the baseline played, the policy scored {score.mean_return:g}."
                )
                raise
            score = replace(score, baseline=compared)
    return score


def reading_against(source: Source, policies: Sequence[Policy]) -> Reading:
    """For games between such policies."""
    reading = _reading_for(policies, (), {}, shows_all=True)
    return reading if reading.teams else _with_partners(source, reading)


def _reading_for(
    policies: Sequence[Policy], players: Sequence[Any], teams: Mapping[str, Any], shows_all: bool
) -> Reading:
    """Read the environment as training did. With `shows_all`, it keeps the critics' keys."""
    own = [policy._architecture for policy in policies]
    sides = [
        [each[0] for each in player.policies.values()]
        for player in players
        if isinstance(player, PolicyPlayer)
    ]
    others = [each for side in sides for each in side]
    ignored = [key for each in own for key in each.unread_keys]
    if shows_all:
        ignored = [
            key for key in ignored if not any(key in each.critic_observations for each in own)
        ]
    are_separate = any(
        len({(each.observation_space, each.action_space) for each in side}) < len(side)
        for side in (own, *sides)
    )
    reading = Reading(tuple(ignored), (), teams_from(teams) or own[0].teams, are_separate)
    reads_costs = any(policy._handover.cost_limit is not None for policy in policies)
    reading = reading._replace(
        max_entities=MOST_ROWS, reads_costs=reads_costs, sets=own[0].sets_of_any_size
    )
    return reading.with_evidence_in(each.observation_space for each in (*own, *others))


def _with_partners(source: Source, reading: Reading) -> Reading:
    """Find the partners among three teams or more, from games that are no part of the score."""
    made = source.make()
    with Isolation().active(0), closing(open_copies(source, made, (), None, reading)) as game:
        traits, names = traits_of(source, made), getattr(made, "possible_agents", ())
        if traits.names_agents and len(Lineup(names, ()).members) > 2:
            return reading._replace(teams=Survey(game, traits.takes_turns).partners())
    return reading
