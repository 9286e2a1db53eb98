"""What random play shows of a game: its partners, its seats, and whether anything is hidden."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import yaml
from gymnasium import spaces
from nim import Nim
from pettingzoo import ParallelEnv
from support import TINY, random_policy, run_command

import canter
from canter.config.config import read_settings
from canter.envs.opening import open_copies, traits_of
from canter.envs.opponents.survey import Survey
from canter.envs.source import find

pytestmark = pytest.mark.usefixtures("no_plots")
GAMES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/tasks/game_envs.py"))
SHORT = TINY | {"rollout_steps": 32, "learning_rate": 0.02, "eval_every": 0, "quiet": True}


class OneShot(ParallelEnv):
    """Everyone sees 0 and chooses once. `pay` takes the choices and a generator."""

    def __init__(self, pay, players=2):
        self.pay, self.possible_agents = pay, [f"player_{seat}" for seat in range(players)]

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.rng = self.possible_agents[:], np.random.default_rng(seed)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        names, self.agents = self.agents, []
        rewards = dict(zip(names, self.pay([actions[own] for own in names], self.rng), strict=True))
        return dict.fromkeys(names, 0), rewards, dict.fromkeys(names, True), {}, {}


class Noisy(OneShot):
    """Each sees a number of its own, which is `seat_shown` higher in the second seat."""

    def __init__(self, pay, scale=1.0, seat_shown=0.0):
        super().__init__(pay)
        self.scale, self.seat_shown = scale, seat_shown

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (1,))

    def views(self):
        seen = np.float32(self.scale * self.rng.uniform(-1, 1, (2, 1)))
        if self.seat_shown:
            seen[1] += self.seat_shown
        return dict(zip(self.possible_agents, seen, strict=True))

    def reset(self, seed=None, options=None):
        super().reset(seed)
        return self.views(), {}

    def step(self, actions):
        return self.views(), *super().step(actions)[1:]


def rope(moves, rng):
    lead = (moves[0] == 0) - (moves[1] == 2)
    return lead, -lead


def rock_paper_scissors(moves, rng):
    lead = (moves[0] - moves[1] + 1) % 3 - 1
    return lead, -lead


def pairs(moves, rng, noise=0.0):
    won = 1 if moves[0] + moves[2] >= moves[1] + moves[3] else -1
    return np.array([won, -won, won, -won]) + noise * rng.normal(size=4)


def survey_of(env):
    source = find(env)
    made = source.make()
    return Survey(open_copies(source, made), traits_of(source, made).takes_turns)


@pytest.mark.parametrize(
    ("game", "needs_seats", "hides_nothing"),
    [
        (lambda: OneShot(rope), True, False),
        (
            lambda: OneShot(lambda moves, rng: np.add(rope(moves, rng), rng.normal(0, 0.3))),
            True,
            False,
        ),
        (lambda: OneShot(rock_paper_scissors), False, False),
        (lambda: OneShot(lambda moves, rng: (1, -1)), False, False),  # One seat is just better.
        (lambda: Noisy(rope), True, False),
        (lambda: Noisy(rope, scale=0.0), True, False),  # Zeros of either sign.
        (lambda: Noisy(rope, seat_shown=2.0), False, False),
        (lambda: Noisy(rock_paper_scissors), False, False),
        (lambda: Noisy(lambda moves, rng: (1, -1)), False, False),
        (Nim, False, True),
        ("classic/tictactoe-v3", False, True),
        (GAMES["KuhnPoker"], False, False),
    ],
)
def test_random_play_shows_what_a_game_is_like(game, needs_seats, hides_nothing):
    survey = survey_of(game)
    assert survey.needs_separate_policies(()) == needs_seats and survey.partners() == ()
    assert survey.hides_nothing() == hides_nothing


def test_partners_are_found_or_asked_for():
    found = survey_of(lambda: OneShot(pairs, 4)).partners()
    assert [members for _, members in found] == [("player_0", "player_2"), ("player_1", "player_3")]
    with pytest.raises(canter.CanterError, match="win and lose together"):
        survey_of(lambda: OneShot(lambda *given: pairs(*given, noise=0.1), 4)).partners()
    with pytest.raises(canter.CanterError, match="nobody to play against"):
        survey_of(lambda: OneShot(lambda moves, rng: [sum(moves)] * 2)).partners()
    policy = random_policy(spaces.Discrete(2), spaces.Discrete(3))
    assert canter.evaluate(policy, lambda: OneShot(pairs, 4), opponent="random").draw_rate == 0


@pytest.mark.parametrize(
    "given",
    [["a,b", "c"], "a, b  c", [["a", "b"], ["c"]], {"a+b": "a,b", "c": ["c"]}, ["a+b=a,b", "c"]],
)
def test_teams_can_be_given_in_any_form(given):
    assert read_settings({"teams": given})["teams"] == {"a+b": ["a", "b"], "c": ["c"]}


@pytest.mark.parametrize(
    ("teams", "message"),
    [
        (["player_0,player_1"], "two teams or more"),
        (["player_0", "player_9"], "has 'player_9', but the game's agents are"),
        (["player_0", "player_1"], "leaves out player_2, player_3"),
        (["player_0,player_1", "player_1,player_2,player_3"], "'player_1' twice"),
    ],
)
def test_teams_that_do_not_fit_the_game_are_refused(teams, message):
    with pytest.raises(canter.CanterError, match=message):
        canter.train(lambda: OneShot(pairs, 4), self_play=True, teams=teams)


@pytest.mark.slow
def test_named_teams_reach_the_score_the_config_and_the_policy():
    def noisy():
        return OneShot(lambda *given: pairs(*given, noise=0.1), 4)

    teams = {"north": ["player_0", "player_2"], "east": ["player_1", "player_3"]}
    run = canter.train(
        noisy, self_play=True, teams=teams, steps=640, **SHORT | {"final_episodes": 40}
    )
    assert run.win_rate == pytest.approx((run.mean_return + 1) / 2, abs=0.03)
    assert yaml.safe_load((run.run_dir / "config.yaml").read_text())["teams"] == teams
    assert len(canter.evaluate(run.policy, noisy, opponent="random", episodes=4).returns) == 8


@pytest.mark.slow
def test_rivals_with_one_view_each_play_their_own_seat():
    run = canter.train(lambda: OneShot(rope), self_play=True, steps=1920, out="run", **SHORT)
    run = canter.resume("run", steps=2560, env=lambda: OneShot(rope))
    for policy in (run.policy, canter.load("run")):
        moves = [policy.act(0, agent_id=f"player_{seat}", deterministic=True) for seat in (0, 1)]
        assert moves == [0, 2] and not policy.deterministic
        with pytest.raises(canter.CanterError, match="agent_id= one of player_0, player_1"):
            policy.act(0)
    score = canter.evaluate(run.policy, lambda: OneShot(rope), opponent="random", episodes=200)
    assert score.mean_return == pytest.approx(2 / 3, abs=0.15)
    with pytest.raises(canter.CanterError, match="one team"):
        canter.evaluate(canter.load("run", name="player_1"), OneShot(rope), opponent="random")
    assert "Export one at a time" in run_command(["export", "run"]).err
    assert run_command(["export", "run", "--name", "player_1"]).status == 0


@pytest.mark.slow
def test_each_seat_counts_alike_in_a_default_score():
    given = {name: SHORT[name] for name in SHORT.keys() - {"final_episodes"}} | {"steps": 64}
    run = canter.train(lambda: OneShot(lambda *_: (9, 0, -3), 3), opponent="random", **given)
    assert run.mean_return == 2


@pytest.mark.slow
def test_self_play_gets_the_hint_about_rewards_and_no_advice_that_it_follows_already():
    given = SHORT | {"self_play": True, "bonus": "rnd", "noise_color": 1, "steps": 128}
    hint, _ = canter.train(lambda: OneShot(lambda moves, rng: (0, 0)), **given).hints
    assert "No reward was ever seen" in hint and "--demonstrations" in hint
    assert "--bonus" not in hint and "--noise-color" not in hint


def test_an_opponent_and_a_recording_get_the_keys_that_only_the_critic_reads():
    class Secret(OneShot):
        def observation_space(self, agent):
            return spaces.Dict(open=spaces.Discrete(2), secret=spaces.Discrete(3))

        def reset(self, seed=None, options=None):
            return {name: {"open": 0, "secret": 2} for name in super().reset(seed)[0]}, {}

        def step(self, actions):
            names, *rest = super().step(actions)
            return {name: {"open": 0, "secret": 2} for name in names}, *rest

    game = Secret(lambda moves, rng: (sum(moves), 0))
    seen = game.observation_space("")
    policy = random_policy(seen, spaces.Discrete(3), critic_observations=("secret",))
    options = {"opponent": lambda observation: observation["secret"], "record": "shown.npz"}
    score = canter.evaluate(policy, game, episodes=1, **options)
    assert score.mean_return == policy.act({"open": 0}) + 2
    assert np.load("shown.npz")["observations.secret"].tolist() == [2]
