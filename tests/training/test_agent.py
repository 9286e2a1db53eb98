from pathlib import Path

import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT

import canter
from canter import CanterError

SMALL = {"hidden": [16], "rollout_steps": 32, "batch_size": 32, "learning_rate": 0.01, "gamma": 0.5}
ALGORITHMS = {"ppo": {}, "sac": {"warmup_steps": 64, "buffer_size": 4096, "n_step": 2}}
ALGORITHMS["dqn"] = ALGORITHMS["sac"] | {"prioritized_replay": True}


def make_agent(algo="ppo", **settings):
    settings = SMALL | ALGORITHMS[algo] | settings
    return canter.Agent(spaces.Discrete(3), spaces.Discrete(3), algo=algo, **settings)


def play(agent, episodes, rng):
    """Two agents take turns. Each sees a coin, then a blank, and is paid for naming the coin."""
    mask = [1, 1, 0]
    for coins in rng.integers(2, size=(episodes, 2)):
        players = dict(zip(("left", "right"), coins, strict=True))
        for name, coin in players.items():
            assert agent.act(coin, mask=mask, agent_id=name) != 2
        for name in reversed(players):
            agent.observe(0, 2, False, False, next_mask=mask, agent_id=name)
        for name, coin in players.items():
            action = agent.act(2, agent_id=name)
            assert action != 2, "next_mask holds for the action that follows"
            agent.observe(action == coin, 2, True, False, agent_id=name)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_interleaved_agents_learn_with_masks_and_frame_stacks(algo):
    agent = make_agent(algo, frame_stack=2, steps=2000)
    play(agent, 400, np.random.default_rng(0))
    agent.save("run")
    for policy in (agent.policy, canter.load("run", "last"), canter.Agent.load("run").policy):
        assert [policy.act([coin, 2], mask=[1, 1, 0]) for coin in (0, 1)] == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_nothing_is_lost_by_saving_between_updates(algo):
    agent, rng = make_agent(algo, frame_stack=2), np.random.default_rng(0)
    play(agent, 23, rng)  # 92 steps: four short of an update.
    agent.save("run")
    loaded = canter.Agent.load("run")
    np.testing.assert_equal(loaded._learner.snapshot()["state"]["key"], agent._learner.state.key)
    np.testing.assert_equal(loaded.policy._weights, agent.policy._weights)
    play(loaded, 1, rng)
    assert loaded.steps == 96
    assert (loaded.policy._weights["head.bias"] != agent.policy._weights["head.bias"]).any()
    loaded.save("run")
    with pytest.raises(CanterError, match="another Agent saved last"):
        agent.save("run")
    with pytest.raises(CanterError, match=r"Agent\.load"):
        canter.resume("run")


@pytest.mark.slow
def test_calls_out_of_order_and_bad_values_change_nothing():
    agent = make_agent(frame_stack=2)
    with pytest.raises(CanterError, match="before act"):
        agent.observe(0, 0, False, False)
    with pytest.raises(CanterError, match="not in Discrete"):
        agent.act(3)
    agent.act(0)
    with pytest.raises(CanterError, match="twice in a row"):
        agent.act(0)
    with pytest.raises(CanterError, match="must be finite"):
        agent.observe(np.nan, 0, False, False)
    agent.observe(1, 0, False, False)
    assert agent.steps == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"out": "run"}, "no use for out"),
        ({"learning_rate_schedule": "linear"}, "needs a horizon"),
        ({"std_floor": True}, "needs a horizon"),
        ({"algo": "td3"}, "Use sac"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, message):
    with pytest.raises(CanterError, match=message):
        canter.Agent(UNIT, spaces.Discrete(2), **settings)


@pytest.mark.slow
def test_saving_leaves_other_files_alone():
    Path("notes.txt").touch()
    with pytest.raises(CanterError, match="not a Canter run"):
        make_agent(frame_stack=2).save(".", force=True)


@pytest.mark.slow
@pytest.mark.parametrize("rollout_steps", [1, 3])
def test_n_step_returns_follow_each_agent_across_rollouts(rollout_steps):
    settings = {"algo": "td3", "n_step": 3, "gamma": 1, "buffer_size": 6, "hidden": []}
    agent = canter.Agent(spaces.Box(0, 99, (1,)), UNIT, rollout_steps=rollout_steps, **settings)
    for time in range(6):
        for start in (0, 50):
            agent.act([start + time], agent_id=start)
            ends = start + time == 53
            agent.observe(start + time, [start + time + 1], False, ends, agent_id=start)
    drawn = agent._learner.state.replay.sample(jax.random.key(0), 200, 3, 1.0)
    pairs = np.unique(np.stack([drawn.observation[0][:, 0], drawn.reward], axis=1), axis=0)
    assert pairs.tolist() == [[3, 3 + 4 + 5], [4, 4 + 5], [5, 5], [53, 53], [54, 54 + 55], [55, 55]]
