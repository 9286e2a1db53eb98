"""The one table of what combines. The refusals, the docs and the test of pairs all read it.

A feature is named for its setting or its algorithm, or is one of `WORDS`. A pair is listed once.
"""

from collections.abc import Mapping
from typing import NamedTuple

from canter.config.algorithms import ALGORITHMS
from canter.config.config import Config, algorithms_with
from canter.envs.contract import Traits
from canter.errors import CanterError


class Feature(NamedTuple):
    needs: str | None = None  # Another feature.
    excludes: Mapping[str, str] = {}  # Each other feature, with the reason.
    limits: Mapping[str, str] = {}  # Each that it works with only in part, with a warning.


WORDS = {
    "game": "a game with several agents",
    "compiled": "a compiled environment",
    "encoder": "your own encoder",
    "n_step": "n_step above 1",
    "entities": "a set of entities",
}
_WAYS_TO_GET = {
    "game": "Train on a PettingZoo environment or a Unity game, or leave that out.",
    "self_play": "Give --self-play, or change algo.",
    "demonstrations": "Give --demonstrations PATH.",
}
_ONE_NETWORK = {"dqn": "dqn has one network"}
_NO_OWN_CRITIC = _ONE_NETWORK | {"shared_trunk": "shared_trunk gives the critic the actor's layers"}
_ONE_STEP = {"n_step": "it works out the reward of one step at a time"}
_ONE_AGENT_IN_PYTHON = {
    "game": "it follows the episodes of one agent",
    "compiled": "it works on environments that Python steps, as with --env-backend gymnasium",
}

FEATURES: dict[str, Feature] = {
    **dict.fromkeys(ALGORITHMS, Feature()),
    "poca": Feature("game", {"shared_trunk": "its critic reads the whole group"}),
    "klent": Feature(
        "self_play",
        dict.fromkeys(("memory", "frame_stack"), "it learns from single positions")
        | dict.fromkeys(
            ("critic_hidden", "critic_observations", "critic_warmup"), "klent has one network"
        )
        | dict.fromkeys(("bonus", "demonstrations"), "it learns from its own games alone")
        | {"entities": "it has a value for each move's number", "workers": "it is compiled"},
    ),
    "game": Feature(),
    "compiled": Feature(),
    "workers": Feature(excludes={"compiled": "compiled code needs no workers"}),
    "encoder": Feature(
        excludes={
            "workers": "workers do not run JAX",
            "critic_observations": "the encoder reads the whole observation for both networks",
        }
    ),
    "self_play": Feature("game"),
    "opponent": Feature("game"),
    "memory": Feature(),
    "frame_stack": Feature(),
    "entities": Feature(
        excludes={
            "frame_stack": "a row need not hold the same entity in each frame, so use memory",
            "encoder": "the encoder reads the observation in its own way",
            "critic_observations": "the actor and the critic read the same sets",
        }
    ),
    "shared_trunk": Feature(),
    "critic_hidden": Feature(excludes=_NO_OWN_CRITIC),
    "critic_observations": Feature(excludes=_NO_OWN_CRITIC),
    "critic_width": Feature(excludes={"critic_hidden": "each describes another kind of critic"}),
    "critic_warmup": Feature(excludes=_ONE_NETWORK),
    "n_step": Feature(),
    "prioritized_replay": Feature(),
    "her": Feature(
        excludes=_ONE_STEP
        | {
            "game": "it follows one agent's goal",
            "compiled": "an environment in JAX has no compute_reward",
            "frame_stack": "it changes the goal of single steps",
        }
    ),
    "bonus": Feature(excludes=_ONE_STEP),
    "cost_limit": Feature(excludes=_ONE_STEP | _ONE_AGENT_IN_PYTHON),
    "smoothness": Feature(
        excludes=_ONE_AGENT_IN_PYTHON
        | {"n_step": "it compares neighbouring steps", "dqn": "dqn has no continuous actions"}
    ),
    "action_repeat": Feature(
        excludes=_ONE_AGENT_IN_PYTHON
        | {
            "her": "compute_reward gives the reward of a single step",
            "demonstrations": "they, like logs, have a new action at every step",
        }
    ),
    "demonstrations": Feature(),
    "gail_weight": Feature(
        "demonstrations",
        _ONE_STEP,
        {"memory": "GAIL judges each step alone. To teach recall by it, use frame_stack"},
    ),
    "eval_env": Feature(),
    "hook": Feature(),
    "keep_policies": Feature(),
    "baseline": Feature(),
}


def features_of(config: Config, traits: Traits) -> set[str]:
    """Those that are on in this run."""
    values = config.values()
    is_on = {name: bool(values.get(name)) for name in FEATURES} | {
        config.run.algo: True,
        "game": traits.has_teams,
        "compiled": traits.is_compiled,
        "encoder": traits.has_encoder,
        "entities": traits.has_sets or values["entities"] is not None,
        **{name: values.get(name, 1) > 1 for name in ("n_step", "frame_stack", "action_repeat")},
        **{
            name: values[name] is not None
            for name in ("critic_hidden", "opponent", "eval_env", "baseline", "cost_limit")
        },
    }
    return {name for name in FEATURES if is_on[name]}


def why_not(first: str, second: str) -> str | None:
    """The reason why these two cannot be on together, if there is one."""
    for one, other in ((first, second), (second, first)):
        owners = [one] if one in ALGORITHMS else algorithms_with(one)
        theirs = [other] if other in ALGORITHMS else algorithms_with(other)
        if owners and theirs and not set(owners) & set(theirs):
            return "no algorithm has both"
        if reason := FEATURES[one].excludes.get(other):
            return reason
    return None


def excluded_settings(config: Config) -> list[str]:
    """The features that could not be added to a run with these settings."""
    present = features_of(config, Traits())
    return [name for name in FEATURES if any(why_not(name, other) for other in present)]


def check_combinations(config: Config, traits: Traits) -> list[str]:
    """Raise for features that do not combine, and return warnings for those that do in part."""
    present, warnings = features_of(config, traits), []
    for name in (name for name in FEATURES if name in present):
        _, excludes, limits = FEATURES[name]
        for other in (other for other in excludes if other in present):
            raise CanterError(
                f"{in_words(name)} cannot be used with {in_words(other)}: {excludes[other]}. Leave "
                "out one of them."
            )
        warnings += [f"{text}." for other, text in limits.items() if other in present]
    for name in (name for name in FEATURES if name in present):
        if (needed := FEATURES[name].needs) and needed not in present:
            raise CanterError(f"{name} needs {in_words(needed)}. {_WAYS_TO_GET[needed]}")
    return warnings


def in_words(name: str) -> str:
    return WORDS.get(name, name)
