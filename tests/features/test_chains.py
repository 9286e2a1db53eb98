"""A run of one kind, handed to a command that was written for another."""

from pathlib import Path

import numpy as np
import pytest
from released import Duel
from support import TINY, Counter, run_command, train_tiny
from unity_support import BUILDS

import canter
from canter import CanterError
from canter.runs.policies import save_policy

pytestmark = pytest.mark.usefixtures("no_plots", "quick_compiling")
QUICK = {"hidden": [8], "steps": 50}


class Spending(Counter):
    """A step pays its action, and costs 1 if that is above 0."""

    def __init__(self, has_cost=True):
        super().__init__()
        self.has_cost = has_cost

    def step(self, action):
        seen, _, *ends, _ = super().step(action)
        return (
            seen,
            float(action[0]),
            *ends,
            {"cost": float(action[0] > 0)} if self.has_cost else {},
        )


def test_training_on_keeps_a_policy_that_was_within_its_limit():
    run = train_tiny(
        Spending, cost_limit=1, steps=32, learning_rate=1e-9, initial_std=0.01, out="run"
    )
    weights = run.policy._weights | {"head.bias": np.float32([-0.5])}
    safe = canter.Policy(
        run.policy._architecture, weights, run.policy._critic, run.policy._handover
    )
    save_policy(Path("run/policies/default/best.safetensors"), safe._with(is_within_limits=True))

    class Dearer(Spending):  # Every policy that the resumed run finds is now over the limit.
        def step(self, action):
            return super().step(action + 0.25)

    assert canter.resume("run", env=Dearer, steps=64).limits.mean_cost == 0


def test_check_finds_a_held_out_task_without_costs():
    found = canter.check(Spending, cost_limit=1, eval_env_option={"has_cost": False})
    assert "cost_limit needs a cost" in found.errors[0]


def test_self_play_goes_on_from_a_clone_of_a_game_in_jax():
    np.savez("shown.npz", observations=np.zeros((20, 2)), actions=np.arange(20) % 2)
    with pytest.raises(CanterError, match="cannot imitate"):
        canter.imitate(Duel, "shown.npz", algo="klent")
    canter.imitate(Duel, "shown.npz", hidden=[8], final_episodes=2, out="clone")
    assert canter.check(Duel, self_play=True, init_from="clone").can_train
    Path("shown.npz").write_text("Damaged since.")
    assert canter.check(Duel, self_play=True, init_from="clone", demonstrations="none").can_train


def test_a_saved_config_gives_up_its_compiled_backend_for_a_limit():
    canter.train("Pendulum-v1", env_backend="compiled", steps=32, out="run", **TINY)
    assert canter.check(config="run/config.yaml", action_repeat=2).can_train


def test_logs_may_have_their_masks_in_the_observation():
    seen = {
        "observations.pile": np.arange(60.0)[:, None],
        "observations.action_mask": np.ones((60, 3), np.int8),
    }
    ends = np.arange(60) % 5 == 4
    np.savez("log.npz", **seen, actions=np.arange(60) % 3, rewards=np.ones(60), terminations=ends)
    policy = canter.offline("log.npz", **QUICK).policy
    assert policy.act({"pile": [1.0], "action_mask": [0, 0, 1]}) == 2


@pytest.mark.slow
@pytest.mark.posix
def test_eval_plays_a_policy_from_logs_in_a_unity_game():
    seen, done = np.split(
        np.random.default_rng(0).uniform(-1, 1, (60, 10)).astype("f"), [8], axis=1
    )
    steps = {"rewards": done[:, 0], "terminations": np.arange(60) % 5 == 4, "observations.0": seen}
    np.savez("log.npz", actions=done, **steps)
    canter.offline("log.npz", **QUICK, out="run")
    game = ["--env", "canter:UnityEnv", "--env-option", f"path={BUILDS / '3DBall'}"]
    assert run_command(["eval", "run", *game, "--episodes", "2"]).status == 0
