"""Self-play and POCA in Unity games."""

import json

import numpy as np
import pytest
from support import run_command
from unity_support import command, tags

from canter.envs.contract import Outcomes, Requests, Seat, Step
from canter.envs.opponents.arena import SET_POOLS, TAKE_REPORT, Pool
from canter.envs.opponents.players import Mover
from canter.envs.opponents.teams import TeamArena
from canter.runs.checkpoints import read_checkpoint
from canter.runs.folder import RunFolder

CONFIG = """
default_settings:
  trainer_type: poca
  max_steps: {steps}
  summary_freq: 500
  hyperparameters: {{buffer_size: 200, batch_size: 100}}
  network_settings: {{hidden_units: 8, num_layers: 1}}
  self_play: {{save_steps: 300, team_change: 700, swap_steps: 100, window: 2, initial_elo: 1000}}
"""


class Duel:
    """Agent i is team i. Every second step ends an episode, which agent 0 wins."""

    copies, time_limit, runs_freely, behaviors = 1, None, True, {"A": None}

    def __init__(self):
        self.actions = []

    def seat(self, behavior, agent):
        return Seat(None, agent, agent)

    def reset(self, seeds, once):
        return {"A": Step(None, Requests(np.arange(2), (np.zeros(2),)))}

    def step(self, actions):
        self.actions.append(actions["A"][0].tolist())
        ended = np.full(2, len(self.actions) % 2 == 0)
        outcomes = Outcomes(
            np.arange(2), ended * [1, -1], (), ended, ended & False, np.full(2, None)
        )
        return {"A": self.reset([], False)["A"]._replace(outcomes=outcomes)}


class Seven(Mover):
    def mover(self, *_):
        return self

    def act(self, agents, observation):
        return (np.full(len(agents), 7),)


@pytest.mark.parametrize(
    ("latest_share", "wanted"), [(0, [[1, 7]] * 4 + [[7, 1]] * 4), (1, [[1, 1]] * 8)]
)
def test_teams_take_turns_and_a_policy_that_meets_itself_learns_both_sides(latest_share, wanted):
    arena = TeamArena(game := Duel(), np.random.default_rng(0), None)
    assert arena.reset([0]) == {}  # The behaviour has no pool yet.
    arena.call(SET_POOLS, {"A": Pool({3: Seven()}, latest_share, Seven, turn_steps=5)}, None)
    steps = arena.step({})
    for _ in range(8):
        steps = arena.step({"A": (np.ones(len(steps["A"].requests.agents), int),)})
    assert game.actions == wanted
    ((results, turn),) = arena.call(TAKE_REPORT)
    assert [(own.team, own.margin) for own in results] == [(0, 1), (0, 1), (1, -1), (1, -1)]
    assert (turn.number, turn.team) == (1, 1)


@pytest.mark.slow
@pytest.mark.posix
def test_unequal_teams_take_turns_and_resume_with_their_pools(no_plots):
    def league(name):
        return read_checkpoint(RunFolder.open(f"results/ppo/{name}"), print)["league"]

    outcome = run_command(command(CONFIG.format(steps=1000), "StrikersVsGoalie"))
    assert outcome.status == 0 and "ELO" in outcome.err + outcome.out, outcome.err
    before = league("Goalie")
    assert list(before["standings"]["Goalie"]["pool"]) == ["3", "4"] and before["turn"][0] == 2
    logged = tags("results/ppo/Striker")
    assert 900 < logged["Self-play/ELO"][1000] < 1000  # A striker seldom scores by chance.
    assert logged["Environment/Group Cumulative Reward"][1000] < 0
    outcome = run_command(command(CONFIG.format(steps=1300), "StrikersVsGoalie", "--resume"))
    assert outcome.status == 0, outcome.err
    after = league("Goalie")
    assert list(after["standings"]["Goalie"]["pool"]) == ["4", "5"]
    assert after["turn"][:2] > before["turn"][:2]
    score = json.loads(run_command(["eval", "results/ppo", "--json"]).out)
    assert (
        score["by_policy"]["Goalie"]["mean_return"] > score["by_policy"]["Striker"]["mean_return"]
    )
