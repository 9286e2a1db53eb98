"""Refuses a setting that needs something of the environment, or of the run, that is not there."""

from collections.abc import Iterator, Mapping

import numpy as np

from canter.collect.hindsight import goal_leaves
from canter.config.config import Config
from canter.envs.contract import Behavior, Traits
from canter.errors import CanterError, suggest
from canter.evaluation.players import check_names_agents
from canter.policy.actions import ActionWriter
from canter.policy.masks import MASK_KEY, check_mask_shape, holds_mask
from canter.policy.set_settings import SetSettings
from canter.policy.spaces import field_name, keys_of, walk

_HUGE_BOUND = 1e6


def check_requirements(config: Config, traits: Traits, behaviors: Mapping[str, Behavior]) -> None:
    _check_keys(config, behaviors)
    _check_teams(config, traits)
    settings, players = config.algorithm, max(len(own.members) for own in behaviors.values())
    if settings.compiles_games and settings.rollout_steps < 2 * players:
        raise CanterError(
            f"klent learns from one of a player's turns to its next, so {players} players need "
            f"rollout_steps of at least {2 * players}. Raise it."
        )
    _check_demonstrations(config, behaviors)
    for behavior in behaviors.values():
        _check_actions(config, behavior, traits.has_teams)
    if getattr(config.algorithm, "her", False) and not (traits.has_teams or traits.is_compiled):
        _check_goals(behaviors)


def _check_actions(config: Config, behavior: Behavior, is_game: bool) -> None:
    """The table of features has a better reason to refuse a game its limits."""
    settings, (seen, done) = config.algorithm, (behavior.observation_space, behavior.action_space)
    actions = ActionWriter(done)
    if (
        settings.smoothness is not None
        and not is_game
        and not (actions.continuous_size and actions.bounded)
    ):
        raise CanterError(
            f"smoothness is a share of a continuous action's range, and the actions are {done}. "
            "Use a Box with finite bounds, or leave out smoothness."
        )
    layout = SetSettings.of(settings).layout(seen, done)
    if layout.pointer and (settings.gail_weight or settings.bonus == "curiosity"):
        raise CanterError(
            f"{'gail_weight' if settings.gail_weight else 'curiosity'} cannot be used with a "
            "pointer: it reads an action's number, which does not say which entity that was. Leave "
            "it out."
        )
    check_mask_shape(seen, done)
    is_restricted = behavior.separate_mask or holds_mask(seen, done) or layout.pointer
    if settings.action_repeat > 1 and is_restricted and not is_game:
        raise CanterError(
            "action_repeat cannot be used with action masks or a pointer, since an action could "
            "become forbidden while it is held. Leave out action_repeat."
        )


def doubts_about_bounds(behaviors: Mapping[str, Behavior]) -> Iterator[str]:
    """A huge bound may be real, or may stand for no limit."""
    for behavior in behaviors.values():
        for path, leaf in walk(behavior.action_space):
            sizes = np.abs([*leaf.low, *leaf.high])
            if leaf.kind == "box" and ActionWriter(leaf).bounded and sizes.max() >= _HUGE_BOUND:
                yield (
                    f"The {field_name(path, 'action')} is {leaf}, and Canter explores that whole "
                    "range. If those bounds only stand for no limit, declare the range that is "
                    "useful, or infinite bounds."
                )


def _check_demonstrations(config: Config, behaviors: Mapping[str, Behavior]) -> None:
    if config.run.demonstrations is not None and len(behaviors) > 1:
        raise CanterError(
            f"demonstrations are for one policy, and this run has {', '.join(behaviors)}. "
            "Leave them out. For a Unity game, give each behaviour its own in the config of "
            "`canter unity`."
        )


def _check_goals(behaviors: Mapping[str, Behavior]) -> None:
    for behavior in behaviors.values():
        goal_leaves(behavior.observation_space)
        if not behavior.computes_reward:
            raise CanterError(
                "her needs the environment's compute_reward(achieved_goal, desired_goal, info), "
                "and this one has no such method. Add it, or leave out her."
            )


def _check_teams(config: Config, traits: Traits) -> None:
    run = config.run
    if config.algorithm.compiles_games and not (traits.is_compiled and traits.takes_turns):
        raise CanterError(
            "klent is for a turn-based game in JAX, such as pgx:connect_four, which it compiles. "
            "For any other environment or env_backend, use ppo."
        )
    if config.algorithm.compiles_games and run.separate_policies:
        raise CanterError(
            "klent has one policy for all seats, so it cannot have separate_policies. Show each "
            "player its seat in the observation, or use ppo."
        )
    for name in ("teams", "separate_policies"):
        if getattr(run, name):
            check_names_agents(traits, name)
    if run.ray and isinstance(run.opponent, str) and ".py:" in run.opponent and not run.self_play:
        raise CanterError(
            "An opponent in a file cannot be sent to a Ray cluster's workers. Install it on the "
            "nodes, and name it as package.module:function."
        )


def _check_keys(config: Config, behaviors: Mapping[str, Behavior]) -> None:
    """Raise unless the settings that name keys of the observation suit the spaces."""
    spaces = [behavior.observation_space for behavior in behaviors.values()]
    keys = [key for space in spaces for key in keys_of(space)]
    ignored = [key for space in spaces for key in getattr(space, "ignored", ())]
    of_critic = config.algorithm.critic_observations
    for name, given, known in (
        ("ignore_observations", config.run.ignore_observations, [*keys, *ignored]),
        ("critic_observations", of_critic, keys),
    ):
        for key in (key for key in given if key not in known):
            found = f"its keys are {', '.join(dict.fromkeys(known))}" if known else "it is no Dict"
            raise CanterError(
                f"{name} has {key!r}, which is not in the observation: {found}."
                + (suggest(key, known) or " Leave that out.")
            )
    if MASK_KEY in of_critic:
        raise CanterError(f"The actor needs {MASK_KEY}. Take it out of critic_observations.")
    if any(keys_of(space) and set(keys_of(space)) <= set(of_critic) for space in spaces):
        raise CanterError("critic_observations leaves the actor nothing to observe. Drop a key.")
