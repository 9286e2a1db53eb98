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


@pytest.mark.parametrize(
    ("cores", "settings", "has_encoder", "threads", "in_jax"),
    [
        (6, {}, False, 6, False),
        (64, {}, False, 8, False),
        (6, {"threads": 3}, False, 3, False),
        (6, {"workers": 4}, False, 6, False),  # They wait while it learns.
        (6, {"workers": 4, "overlap": True}, False, 2, False),
        (2, {"workers": 4, "overlap": True}, False, 1, False),
        (6, {"kernels": False}, False, 1, True),
        (6, {"kernels": False, "hidden": [512, 512]}, False, 6, True),
        (6, {}, True, 1, True),
    ],
)
def test_threads_take_the_cores_that_are_free(cores, settings, has_encoder, threads, in_jax):
    config, traits = build_config({}, read_settings(settings)), Traits(has_encoder=has_encoder)
    planned = plan(config, traits, {"walker": behavior_of(UNIT, UNIT)}, 50, cores)
    assert (planned.config.run.threads, planned.threads_in_jax) == (threads, in_jax)
