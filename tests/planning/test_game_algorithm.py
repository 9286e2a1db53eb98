"""Self-play that names no algorithm takes klent where it can, and otherwise says why not."""

import pytest
from gymnasium import spaces
from nim import Nim
from support import TINY
from turn_games import JaxNim

import canter
from canter.envs.source import find
from canter.planning.game_algorithm import why_not_klent
from canter.planning.resolve import resolve


class TwoChoices(JaxNim):
    action_space = spaces.MultiDiscrete([2])


def reason_for(game, **settings):
    source = find(game)
    return why_not_klent(resolve(source, {"self_play": True, **settings}, False), source.make())


@pytest.mark.parametrize(
    ("game", "settings", "words"),
    [
        (JaxNim, {"clip_range": 0.1}, "no use for clip_range"),
        (JaxNim, {"memory": "gru"}, "cannot be used with memory"),
        (JaxNim, {"pool_size": 3}, "no use for pool_size"),
        (JaxNim, {"separate_policies": True}, "separate_policies"),
        (JaxNim, {"env_backend": "gymnasium"}, "env_backend"),
        (TwoChoices, {}, "Discrete action"),
    ],
)
def test_the_reason_names_what_rules_klent_out(game, settings, words):
    reason = reason_for(game, **settings)
    assert words in reason and "Leave" not in reason


def test_no_reason_is_given_where_there_was_no_choice():
    assert reason_for(JaxNim) is reason_for(JaxNim, algo="ppo") is reason_for(Nim) is None


def test_a_pettingzoo_class_is_not_made_just_to_choose():
    class Costly(Nim):
        def __init__(self):
            raise AssertionError("It was made.")

    assert resolve(find(Costly), {"self_play": True}, False).run.algo == "ppo"


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
def test_a_run_says_the_reason(capsys):
    canter.train(JaxNim, self_play=True, steps=32, eval_every=0, clip_range=0.1, **TINY)
    assert "klent has no use for clip_range" in capsys.readouterr().err
