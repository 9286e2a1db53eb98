"""`plan` is a pure function."""

import copy

import pytest
from gymnasium import spaces
from support import UNIT, behavior_of

from canter.config.config import build_config, read_settings
from canter.envs.contract import Traits
from canter.planning.plan import plan

TRAITS = {
    "plain": Traits(),
    "compiled": Traits(is_compiled=True, no_workers="a compiled environment"),
    "slow": Traits(is_slow=True, usual_copies=4),
    "only one": Traits(copies=1, is_only_one=True, keeps_own_time=True),
}


def inputs(algo, traits, cores=4):
    """Each call makes new ones. initial_std has no effect on choices, so it gets a warning."""
    settings = {"algo": algo, "env_option": {"sizes": [1, 2]}}
    settings |= {"initial_std": 2} if algo == "ppo" else {}
    behaviors = {
        "walker": behavior_of(UNIT, spaces.Discrete(2)),
        "watcher": behavior_of(spaces.Box(0, 1, (5, 5)), spaces.Discrete(3)),
    }
    return build_config({}, read_settings(settings)), TRAITS[traits], behaviors, 50, cores


cases = pytest.mark.parametrize(
    ("algo", "traits"), [(algo, traits) for algo in ("ppo", "sac") for traits in TRAITS]
)


@cases
def test_the_same_inputs_give_the_same_plan_whatever_was_planned_between(algo, traits):
    first = copy.deepcopy(plan(*inputs(algo, traits)))
    plan(*inputs(algo, "slow", cores=16))
    assert plan(*inputs(algo, traits)) == first


@cases
def test_planning_changes_none_of_its_inputs(algo, traits):
    given = inputs(algo, traits)
    before = copy.deepcopy(given)
    assert plan(*given).config != given[0]
    assert given == before
