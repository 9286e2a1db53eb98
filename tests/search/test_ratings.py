"""Ratings agree with Elo's formula, and the commands that search work on a whole run."""

import json
import math

import pytest
from turn_games import Nim, Tree, untrained

import canter
from canter.cli.main import main
from canter.evaluation.elo import ratings_of


def test_a_difference_in_ratings_gives_the_odds_of_winning():
    wins = [1.0] * 750 + [0.0] * 250
    scores = {(0, 1): wins, (1, 2): wins, (0, 2): [1.0] * 900 + [0.0] * 100}
    first, second, third = ratings_of("abc", scores)
    assert first.rating - second.rating == pytest.approx(400 * math.log10(3), abs=1)
    assert (second.rating, first.score) == (pytest.approx(1200), 0.825)
    assert third.low < third.rating < third.high < third.low + 40


def test_a_player_who_won_every_game_has_a_wide_finite_interval():
    winner, loser = ratings_of("ab", {(0, 1): [1.0] * 10})
    assert loser.high < winner.low < winner.high - 100 < 3000


def test_a_search_in_an_evaluation_wins_where_the_policy_does_not():
    def game():  # Each seat can win against random play, or draw at the least.
        return Tree((0, [(0, [[-1, 1], [1, -1]]), (1, [[1, -1], [-1, 1]])]))

    given = {"opponent": "random", "episodes": 40, "quiet": True}
    scores = [canter.evaluate(untrained(game()), game, search=own, **given) for own in (50, None)]
    assert scores[0].returns[::2] == (1,) * 20 and scores[0].win_rate > scores[1].win_rate


def test_only_turn_based_games_are_searched():
    with pytest.raises(canter.CanterError, match="turn-based"):
        canter.evaluate(untrained(Nim()), "CartPole-v1", search=10)


@pytest.mark.slow
def test_rate_and_eval_play_a_runs_levels_and_kept_policies(capsys):
    given = {"self_play": True, "steps": 256, "keep_policies": 2, "eval_every": 0, "hidden": [8]}
    given |= {"env_option": {"heaps": [0, 3, 4]}}
    canter.train(Nim, num_envs=4, rollout_steps=32, final_episodes=2, out="run", **given)
    capsys.readouterr()
    assert not main(["rate", "run", "--games", "4", "--search", "100", "--json"])
    ratings = {own["player"]: own for own in json.loads(capsys.readouterr().out)}
    assert len(ratings) == 8 and ratings["level 5"]["rating"] > ratings["level 1"]["high"]
    assert not main(["eval", "run", "--search", "100", "--opponent", "run", "--json"])
    assert json.loads(capsys.readouterr().out)["win_rate"] >= 0.8
