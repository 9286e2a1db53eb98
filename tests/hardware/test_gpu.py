"""Learning on a real GPU, where there is one."""

import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, OneStep

import canter
from canter.hardware import jax_setup
from canter.runs.folder import RunFolder

pytestmark = pytest.mark.slow

SMALL = {"preset": False, "num_envs": 4, "rollout_steps": 16, "hidden": [16], "quiet": True}
REPLAY = {"warmup_steps": 64, "batch_size": 32}


@pytest.fixture(autouse=True)
def needs_gpu(no_plots):
    if not jax_setup.has_gpu():
        pytest.skip("JAX finds no GPU.")


@pytest.mark.parametrize("algo", ["ppo", "a2c", "td3", "sac"])
def test_a_gpu_learns_a_task_with_a_known_answer_and_the_cpu_carries_on(algo):
    def make():
        return OneStep(UNIT, UNIT, lambda seen, action: -abs(action[0] - seen[0] / 2))

    own = REPLAY if algo in ("td3", "sac") else {"learning_rate": 0.01}
    run = canter.train(make, algo=algo, device="gpu", steps=6400, eval_every=0, **SMALL, **own)
    assert run.mean_return > -0.1 and RunFolder.open(run.run_dir).read_config()["device"] == "gpu"
    assert canter.resume(run.run_dir, env=make, steps=6464, device="cpu").mean_return > -0.1


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_images_on_a_gpu(algo):
    def make():
        screen = spaces.Box(0, 255, (36, 36), np.uint8)
        return OneStep(screen, spaces.Discrete(2), lambda seen, action: action)

    own = REPLAY if algo == "sac" else {}
    run = canter.train(make, algo=algo, device="gpu", steps=512, frame_stack=2, **SMALL, **own)
    assert run.mean_return == 1


def test_a_compiled_environment_on_a_gpu():
    assert canter.train("CartPole-v1", device="gpu", quiet=True).mean_return > 400
