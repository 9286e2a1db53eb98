from pathlib import Path

import pytest
from support import TINY, TINY_TD3, Counter, read_csv, state_of

import canter
from canter import CanterError

pytestmark = pytest.mark.usefixtures("no_plots")


def test_init_from_starts_with_the_earlier_policy(trained_run):
    settings = {"init_from": trained_run.run_dir, "steps": 8192, "learning_rate": 1e-9}
    run = canter.train("CartPole-v1", out="tuned", final_episodes=2, **settings)
    assert float(read_csv(Path("tuned/episodes.csv"))[0]["return"]) > 100 and run.mean_return >= 475
    critic = "critic.parameters.vector"
    assert state_of("tuned")[critic] == pytest.approx(
        state_of(trained_run.run_dir)[critic], abs=1e-5
    )
    for env, more, message in (
        ("CartPole-v1", {"hidden": [3]}, "Leave out hidden"),
        ("CartPole-v1", {"algo": "sac"}, "policy from ppo"),
        ("Acrobot-v1", {}, "trained with observations"),
    ):
        with pytest.raises(CanterError, match=message):
            canter.train(env, **settings, **more)


def test_init_from_plays_the_warm_up_with_the_policy():
    settings = TINY | TINY_TD3 | {"steps": 32, "exploration_noise": 0}
    canter.train(Counter, out="first", **settings)
    del settings["hidden"]
    canter.train(Counter, out="second", init_from="first", seed=1, **settings)
    expected = canter.load("first").act([0])[0]
    assert state_of("second")["replay.transitions.sample"][0, 0] == pytest.approx(
        expected, abs=1e-5
    )
