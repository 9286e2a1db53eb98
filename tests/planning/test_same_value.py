"""Giving a setting the value that it would have had changes nothing."""

import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, behavior_of

from canter.config.algorithms import ALGORITHMS
from canter.config.config import build_config
from canter.envs.contract import Traits
from canter.planning.plan import plan
from canter.planning.presets import starting_settings

BOARD, GAME = (
    spaces.Box(0, 1, (6, 7, 2), np.int8),
    Traits(has_teams=True, takes_turns=True, teams=2),
)
TASKS = {
    "numbers": (None, UNIT, UNIT, Traits(), {"steps": 50_000}),
    "long": (None, spaces.Box(-1, 1, (20,)), UNIT, Traits(), {"steps": 1_000_000}),
    "choices": (None, UNIT, spaces.Discrete(3), Traits(), {"memory": "gru"}),
    "vector": (None, UNIT, spaces.Discrete(3), Traits(copies=3), {}),
    "preset": ("Pendulum-v1", UNIT, UNIT, Traits(), {}),
    "many": (None, spaces.Box(-1, 1, (60,)), UNIT, Traits(), {}),
    "workers": ("Taxi-v4", UNIT, spaces.Discrete(2), Traits(), {"workers": 32}),
    "rivals": (None, UNIT, UNIT, Traits(has_teams=True), {"workers": 16, "self_play": True}),
    "grid": (None, BOARD, spaces.Discrete(7), Traits(), {"steps": 50_000}),
    "arcade": (None, BOARD, spaces.Discrete(7), Traits(is_compiled=True), {"steps": 3_000_000}),
    "board": (None, BOARD, spaces.Discrete(7), GAME, {"self_play": True}),
    "compiled board": (
        *(None, BOARD, spaces.Discrete(7), GAME._replace(is_compiled=True, turns=30)),
        {"self_play": True},
    ),
}
CASES = [
    (task, algo)
    for task, (_, _, actions, traits, _) in TASKS.items()
    for algo in ALGORITHMS
    if (algo == "klent") == (task == "compiled board")
    if algo != ("dqn" if actions is UNIT else "td3") and (algo != "poca" or traits.has_teams)
]


@pytest.mark.parametrize(("task", "algo"), CASES)
def test_for_every_setting(task, algo):
    name, observed, actions, traits, given = TASKS[task]
    members = ("a", "b") if traits.has_teams else ()
    behaviors = {"default": behavior_of(observed, actions)._replace(members=members)}

    def planned(**more):
        chosen = given | more | {"algo": algo}
        config = build_config(starting_settings(name, chosen, False)[0], chosen)
        return plan(config, traits, behaviors, 200, 2).config.values()

    usual = planned()
    for setting, value in usual.items():
        changed = {
            key: own for key, own in planned(**{setting: value}).items() if own != usual[key]
        }
        # Naming the interval of evaluations is how a user asks that none be skipped.
        assert changed.keys() <= ({"eval_budget"} if setting == "eval_every" else set()), setting
    assert planned(**usual) == usual  # As a run's config.yaml gives them.
