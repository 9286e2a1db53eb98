"""KLENT's formulas against numbers worked out by hand, and a game with a known answer."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from turn_games import JaxNim, Nim

import canter
from canter.algorithms.klent import Moves, improved_policy, lambda_returns
from canter.envs.source import find
from canter.planning.resolve import with_algorithm

pytestmark = pytest.mark.usefixtures("no_plots")
SMALL = {"self_play": True, "num_envs": 16, "rollout_steps": 16, "batch_size": 64, "hidden": [16]}
SMALL |= {"final_episodes": 20, "eval_every": 0, "quiet": True}


def test_the_improved_policy_weighs_q_against_the_old_policy():
    found = improved_policy(jnp.log(jnp.array([0.8, 0.2])), jnp.array([0.0, 0.5]), 0.25, 0.25)
    assert found[1] / found[0] == pytest.approx(math.e / 2)  # √(0.2 / 0.8) × e^(0.5 / 0.5)


def returns_of(players, values, rewards, terminated=(), cut=(), gamma=1.0):
    steps = np.arange(len(rewards))[:, None]
    ends = np.isin(steps, terminated), np.isin(steps, [*terminated, *cut])
    known = np.int32(players)[:, None], np.float32(values)[:, None], None, *ends, None
    moves = Moves((), None, None, *known)
    return lambda_returns(moves, jnp.float32(np.array(rewards))[:, None], gamma, 0.5)[:, 0].tolist()


def test_a_return_goes_from_a_players_turn_to_its_next():
    # Player 0 moves twice, and is paid 2 on player 1's move. Player 2 ends the game.
    rewards = [[0, 0, 0], [0, 0, 0], [2, 0, 0], [1, -3, 5], [0, 0, 0], [7, 7, 7]]
    found = returns_of([0, 0, 1, 2, 0, 1, 0], [9, 4, *[9] * 5], rewards, (3, 5), gamma=0.5)
    assert found[:4] == [0.5 * (4 + 3) / 2, 3, -3, 5]
    assert np.isnan(found[4:]).all()  # Or only the last moves that end a game would be learned.


def test_a_game_that_stops_unfinished_is_not_taken_for_a_draw():
    found = returns_of([0, 1, 0, 0, 1], [9, 9, 4, 9, 6], [[0, 0]] * 4, cut=[2])
    assert found[0] == 4 and np.isnan(found[1:]).all()
    assert returns_of([0, 1, 0], [9, 9, 6], [[0, 0]] * 2)[0] == 6  # The rollout has ended.


def seen(sticks):
    return {"sticks": np.eye(8, dtype=np.float32)[sticks], "action_mask": np.int8([1, sticks > 1])}


@pytest.mark.slow
@pytest.mark.parametrize("prize", [1, 500])
def test_it_is_the_default_and_solves_nim_in_any_units(prize):
    given = SMALL | {"env_option": {"prize": prize}, "learning_rate": 0.01}
    run = canter.train(JaxNim, steps=20_000, out="run", **given)
    assert "q_loss" in run.metrics and "rating" not in run.metrics
    assert [run.policy.act(seen(sticks)) for sticks in (7, 5, 4, 2)] == [0, 1, 0, 1]
    values = [run.policy.value(seen(sticks)) / prize for sticks in (7, 6, 4, 3)]
    assert values == pytest.approx([1, -1, 1, -1], abs=0.2)
    assert run.win_rate > 0.8 and canter.export(run.policy, "nim.h", outputs=["value"]).exists()


@pytest.mark.slow
def test_a_resumed_run_ends_as_one_that_never_stopped():
    def stop(metrics):
        if metrics["step"] >= 512:
            raise KeyboardInterrupt

    given = SMALL | {"steps": 1024, "log_every": 256}
    whole = canter.train(JaxNim, out="whole", **given)
    with pytest.raises(KeyboardInterrupt):
        canter.train(JaxNim, out="halves", callback=stop, **given)
    policy = canter.resume("halves").policy
    assert policy.value(seen(7)) == whole.policy.value(seen(7)) != 0


@pytest.mark.slow
def test_a_setting_that_it_lacks_leaves_the_game_to_ppo():
    run = canter.train(JaxNim, steps=256, clip_range=0.1, **SMALL)
    assert "rating" in run.metrics and "clip_fraction" in run.metrics


def test_only_a_setting_that_ppo_would_use_takes_the_game_from_klent():
    def chosen(**settings):
        return with_algorithm(find(JaxNim), {"self_play": True, **settings}).get("algo")

    assert chosen(eval_every=0, eval_episodes=4) == "klent"
    assert chosen(pool_size=3) is chosen(memory="gru") is chosen(workers=2) is None


class Mute(JaxNim):
    def step(self, state, action, key):
        state, view, rewards, ended = super().step(state, action, key)
        return state, view, rewards[0], ended


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Nim, {"algo": "klent"}, "game in JAX"),
        (JaxNim, {"algo": "klent", "self_play": False}, "--self-play"),
        (JaxNim, {"algo": "klent", "noise_color": 1}, "no use for noise_color"),
        (JaxNim, {"algo": "ppo", "env_backend": "compiled"}, "Only klent"),
        (Mute, {}, "array of 2 numbers"),
    ],
)
def test_what_it_cannot_do_is_refused(env, settings, words):
    with pytest.raises(canter.CanterError, match=words):
        canter.train(env, **SMALL | settings)
