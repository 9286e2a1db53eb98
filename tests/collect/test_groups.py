"""POCA's groups, returns and critic, against numbers worked out by hand."""

import jax
import numpy as np
from gymnasium import spaces
from support import UNIT, make_algorithm

from canter.collect.groups import GroupTracker, Teamwork, find_mates
from canter.envs.contract import Outcomes, Seat
from canter.learning.critics.group import MateInputs, group_returns
from canter.policy.arrays import take
from canter.policy.blocks.dense import fan_in
from canter.policy.observations import Inputs


def laid_out(events, game=None, group_of=lambda agent: 0):
    """An event is a list of agents who decide, or {agent: (reward, group reward, terminated)}."""
    tracker = GroupTracker(lambda agent: Seat(game, 0, group_of(agent)), np.random.default_rng(0))
    rows = []
    for event in events:
        if isinstance(event, list):
            tracker.decide(np.array(event))
            continue
        own, shared, ended = map(np.array, zip(*event.values(), strict=True))
        ended = ended.astype(bool)
        tracker.observe(
            Outcomes(np.array([*event]), own + shared, (), ended, ended & False, None, shared)
        )
        rows += zip(event, ended, strict=True)
    agents, ended = map(np.array, zip(*rows, strict=True))
    order = np.argsort(agents, kind="stable")
    teamwork, agents, ended = take(tracker.drain(), order), agents[order], ended[order]
    goes_on = np.append(agents[1:] == agents[:-1], False) & ~ended
    return teamwork, find_mates(teamwork, agents, ended, goes_on, 1), ended


def returns_of(teamwork, mates, ended, decay=1.0):
    """With γ of 1/2. Row i has the value i, and an unfinished step's next value is 100."""
    rows = np.arange(len(ended), dtype=np.float32)
    arrays = teamwork.reward, rows, np.where(ended, 0.0, 100.0), 0.5, np.full(len(ended), decay)
    return jax.jit(group_returns)(mates, *arrays).tolist()


def test_an_agent_is_credited_with_what_its_group_earns_after_its_death():
    found = laid_out([
        [0, 1], {0: (-1, 0, 1), 1: (0, 0, 0)},
        [1], {1: (2, 0, 0)},
        [1], {1: (0, 8, 1)},
        [0, 1], {0: (1, 4, 0), 1: (2, 4, 0)},  # The group's next episode. Its reward counts once.
    ])  # fmt: skip
    teamwork, mates, _ = found
    assert teamwork.reward.tolist() == [-1, 7, -1, 2, 8, 7]
    assert mates.rows.tolist() == [[2], [5], [0], [-1], [-1], [1]]
    assert returns_of(*found) == [2, 57, 2, 6, 8, 57]
    assert returns_of(*found, decay=0.0) == [0.5, 57, 0.5, 4, 8, 57]


def test_mates_may_act_at_different_times_and_groups_stay_apart():
    teamwork, mates, _ = laid_out(
        [[0, 2], [1], {0: (1, 0, 0)}, [0], {0: (2, 0, 0)}, {1: (4, 0, 0), 2: (8, 0, 0)}],
        group_of=lambda agent: agent // 2,
    )
    assert teamwork.reward.tolist() == [1, 2, 7, 8]
    # Agent 1 decided after agent 0's first step, and might have seen it.
    assert mates.rows.tolist() == [[-1], [2], [0], [-1]]


def test_a_newcomer_to_a_game_carries_on_for_those_who_left():
    events = [[0], {0: (0, 0, 1)}, [1], {1: (4, 0, 1)}]
    assert returns_of(*laid_out(events, game=7)) == [2, 4]
    assert returns_of(*laid_out(events, game=None)) == [0, 4]  # In Unity that is a new episode.


def test_a_large_group_shows_each_agent_some_of_the_others():
    zeros = np.zeros(40, int)
    teamwork = Teamwork(zeros, zeros, zeros + 1, zeros)
    rows = find_mates(teamwork, np.arange(40), zeros > 0, zeros > 0, 1).rows
    assert all(len(set(own) - {row, -1}) == 15 for row, own in enumerate(rows.tolist()))


def test_only_the_baseline_knows_the_actions_of_mates_and_their_order_is_nothing():
    critic = make_algorithm("poca", UNIT, spaces.Discrete(2), hidden=[8]).critic
    rng = np.random.default_rng(0)
    weights = critic.init(rng, fan_in)

    def estimates(seen, actions, is_present):
        mates = Inputs(np.float32(seen).reshape(1, 3, 1))
        group = MateInputs(mates, np.eye(2, dtype="f")[None, actions], np.bool_([is_present]))
        return np.ravel(critic.value_and_baseline(weights, Inputs(np.ones((1, 1), "f")), group))

    first = estimates([1, 2, 3], [0, 1, 0], [1, 1, 0])
    assert np.allclose(first, estimates([9, 2, 1], [1, 1, 0], [0, 1, 1]), atol=1e-6)
    assert (first == estimates([1, 2, 3], [1, 1, 0], [1, 1, 0])).tolist() == [True, False]
    assert (first != estimates([0, 2, 3], [0, 1, 0], [1, 1, 0])).all()
