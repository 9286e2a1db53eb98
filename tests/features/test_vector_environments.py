import gymnasium
import pytest
from support import UNIT, Counter, OneStep, train_to_solve

import canter
from canter import CanterError
from canter.config.yaml_files import read_file

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]


def test_a_ready_vector_environment_is_judged_by_its_training_episodes():
    class Fading(Counter):
        steps = 0

        def step(self, action):
            self.steps += 1
            observation, _, *rest = super().step(action)
            return observation, -self.steps, *rest

    envs = gymnasium.vector.SyncVectorEnv([Fading] * 4)
    run = train_to_solve(envs, "ppo", steps=1280, out="run")
    best, last = (canter.load("run", which).act([1]) for which in ("best", "last"))
    assert best != last and read_file("run/config.yaml")["num_envs"] == 4 and not envs.closed
    assert run.mean_return < -900
    with pytest.raises(CanterError, match="num_envs is 2, but the vector environment has 4"):
        train_to_solve(envs, "ppo", num_envs=2)


def test_copies_that_differ_count_alike_in_every_score(capsys):
    def make():
        pays = [0] * 100 + [1] * 100
        copies = [lambda own=own: OneStep(UNIT, UNIT, lambda *_: own) for own in pays]
        return gymnasium.vector.SyncVectorEnv(copies, autoreset_mode="SameStep")

    run = canter.train(make, steps=800, rollout_steps=2, hidden=[4], quiet=True)
    assert run.mean_return == run.metrics["eval_return"][-1] == 0.5
    assert run.metrics["mean_return"][-1] == pytest.approx(0.5, abs=0.15)
    assert canter.evaluate(run.policy, make, quiet=True).mean_return == 0
    assert "first 20 of the vector environment's 200 copies" in capsys.readouterr().err
