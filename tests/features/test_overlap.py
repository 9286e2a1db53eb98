"""Workers that collect while the learner learns."""

import sys
import time
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import (
    SHORT_PENDULUM,
    UNIT,
    Counter,
    OneStep,
    random_policy,
    same_weights,
    train_tiny,
    wait_until,
)

import canter
from canter.collect.pool import WorkerPool
from canter.collect.transitions import Acting
from canter.config.yaml_files import read_file
from canter.envs.opening import Recipe
from canter.envs.source import find

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]

SMALL = {"hidden": [16], "quiet": True, "eval_every": 0, "overlap": True, "learning_rate": 0.01}
ALGORITHMS = {
    "ppo": {"num_envs": 8, "rollout_steps": 8, "steps": 6400, "epochs": 2},
    # A buffer that grew on resuming would be compiled again.
    "sac": {"steps": 2000, "buffer_size": 2000, "warmup_steps": 200, "batch_size": 64},
}


def started_pool(make, overlap):
    policy = random_policy(Counter.observation_space, UNIT)
    rngs = np.random.default_rng(0).spawn(2)
    pool = WorkerPool(Recipe(find(make)), [0, 1], rngs, None, overlap)
    pool.start({"default": policy._architecture}, 0.0)

    def collect(mean, count=4):
        head = {"head.weight": 0 * policy._weights["head.weight"], "head.bias": np.float32([mean])}
        return pool.collect({"default": Acting(policy._weights | head, False)}, count)["default"]

    return closing(pool), collect


@pytest.mark.parametrize(("overlap", "means"), [(False, [1, 2, 3]), (True, [1, 1, 2])])
def test_weights_lag_by_exactly_one_rollout_and_no_step_is_lost(overlap, means):
    pool, collect = started_pool(lambda: Counter(length=50), overlap)
    with pool:
        collected = [collect(mean).transitions for mean in (1, 2, 3)]
    assert [set(each.distribution.mean[:, 0]) for each in collected] == [{each} for each in means]
    seen = np.concatenate([each.observation[0][:, 0] for each in collected])
    assert seen.tolist() == np.arange(6).repeat(2).tolist()


def test_a_worker_imports_no_jax():
    class Checking(gymnasium.Env):  # Not a Counter, whose module imports JAX.
        observation_space, action_space = Counter.observation_space, UNIT

        def reset(self, **arguments):
            return self.observation_space.sample(), {}

        def step(self, action):
            assert "jax" not in sys.modules
            return self.observation_space.sample(), 0.0, False, False, {}

    pool, collect = started_pool(lambda: Checking(), overlap=False)
    with pool:
        assert len(collect(0).agents) == 4


def test_workers_go_on_unasked_and_a_rollout_in_progress_is_called_off():
    class Slowing(Counter):
        def step(self, action):
            if self.buffer[0] >= 1000:
                Path("ahead").touch()
                time.sleep(0.05)  # Too slow to finish before a worker is killed.
            return super().step(action)

        def close(self):
            Path("closed").touch()

    pool, collect = started_pool(lambda: Slowing(length=9999), overlap=True)
    with pool:
        collect(0, count=2000)
        wait_until(Path("ahead").exists)
    assert Path("closed").exists()


def test_a_failure_ahead_is_raised_only_when_its_rollout_is_needed():
    class Uneven(Counter):
        def reset(self, seed=None, **arguments):
            self.is_quick = seed == 0
            return super().reset(seed=seed, **arguments)

        def step(self, action):
            if self.is_quick and self.buffer[0] == 2:
                Path("failed").touch()
                raise ValueError("out of data")
            if not self.is_quick:
                wait_until(Path("failed").exists)
                time.sleep(0.1)
            return super().step(action)

    pool, collect = started_pool(lambda: Uneven(length=50), overlap=True)
    with pool:
        assert len(collect(0).agents) == 4
        with pytest.raises(canter.CanterError, match="out of data"):
            collect(0)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_it_learns_repeats_and_resumes(algo):
    def mirror():
        return OneStep(UNIT, UNIT, lambda seen, action: -((action[0] + seen[0] / 2) ** 2))

    settings = SMALL | ALGORITHMS[algo] | {"algo": algo}
    run = canter.train(mirror, out="first", **settings)
    assert run.policy.act_batch([[-0.8], [0.8]])[:, 0] == pytest.approx([0.4, -0.4], abs=0.15)
    assert {"workers": 1, "overlap": True}.items() <= read_file("first/config.yaml").items()
    canter.train(mirror, out="second", checkpoint_every=500, **settings)
    assert same_weights("first", "second")
    assert canter.resume("first", env=mirror, steps=run.steps + 1, quiet=True).steps > run.steps


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"workers": 0}, "workers is 0"), ({"env_backend": "compiled"}, "a compiled environment")],
)
def test_without_workers_it_is_off_with_a_warning(settings, reason, capsys):
    if "workers" in settings:
        settings = settings | {"env_backend": "gymnasium"}
    train_tiny(out="run", steps=1, quiet=True, overlap=True, **SHORT_PENDULUM | settings)
    shown = " ".join(capsys.readouterr().err.split())
    assert "overlap is now off" in shown and reason in shown
    assert read_file("run/config.yaml")["overlap"] is False


def test_an_agent_refuses_it():
    with pytest.raises(canter.CanterError, match="no use for overlap"):
        canter.Agent(UNIT, spaces.Discrete(2), overlap=True)
