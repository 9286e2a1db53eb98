"""Each fault ends the command with a message, a checkpoint to go on from, and no stray process."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from support import SIGKILL, TINY, UNIT, Counter, same_weights
from unity_support import is_running

import canter
from canter import CanterError
from canter.cli.main import main
from canter.runs.checkpoints import read_checkpoint
from canter.runs.folder import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots", "quick_compiling")]

THREE_COPIES = TINY | {"num_envs": 3}
FLAGS = ["--hidden", "8", "--num-envs", "3", "--rollout-steps", "16", "--eval-every", "0"]
KILLED = "exited with status 9" if sys.platform == "win32" else "was killed by signal 9"
FAULTY = """
import os, pathlib, time
import gymnasium, numpy as np
from canter.config.seeds import Purpose

class Faulty(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict({"arm": gymnasium.spaces.Box(-1, 1, (1,))})
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, fault):
        self.fault, self.steps, self.is_third = fault, 0, False
        pathlib.Path(f"{os.getpid()}.pid").touch()

    def reset(self, *, seed=None, options=None):
        self.is_third |= seed == Purpose.TRAINING.env_seeds(0, 3)[2]
        broken = self.fault == "reset" and self.is_third and self.steps == 50
        return {"arm": np.full(1, np.nan if broken else 0)}, {}

    def step(self, action):
        assert self.action_space.contains(action), "a bad action reached the environment"
        self.steps += 1
        fault = self.fault if self.is_third and self.steps == 50 else None
        if fault == "raise":
            raise ValueError("the arm fell off")
        if fault == "die":
            os.kill(os.getpid(), 9)
        if fault == "stall":
            pathlib.Path("stalled").touch()
            time.sleep(100)
        arm = {"nan": [np.nan], "inf": [np.inf], "shape": [0, 0], "far": [5]}.get(fault, [0])
        reward = np.nan if fault == "reward" else 1.0
        result = {"arm": np.array(arm)}, reward, False, self.steps % 25 == 0 and fault != "nan", {}
        return result[:3] + result[4:] if fault == "old" else result
"""


def command(fault, *flags):
    Path("faulty.py").write_text(FAULTY)
    env = ["faulty.py:Faulty", "--env-option", f"fault={fault}"]
    return ["train", *env, *FLAGS, "--steps", "480", "--out", "run", *flags]


def survivors():
    pids = {int(path.stem) for path in Path().glob("*.pid")} - {os.getpid()}
    return list(filter(is_running, pids))


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("reward", 0, "Environment 2 returned NaN in its reward at its step 50"),
        ("nan", 0, "Environment 2 returned NaN in its observation['arm'] at its step 50"),
        ("inf", 2, "Environment 2 returned infinity in its observation['arm'] at its step 50"),
        ("reset", 0, "NaN in its observation['arm'] from a reset at its step 50"),
        ("shape", 0, "does not fit the space Box(-1, 1, (1,))"),
        ("old", 0, "old Gym returns four values"),
        ("raise", 0, 'raise ValueError("the arm fell off")'),
        ("raise", 2, 'raise ValueError("the arm fell off")'),
        ("die", 2, f"Worker 1 (environment 2) {KILLED}"),
        ("stall", 2, "Worker 1 (environment 2) stalled"),
        ("stall", 0, "faulty.py, line"),
    ],
)
def test_a_fault_in_the_environment(fault, workers, message, capsys):
    timeout = ["--env-timeout", "1.5"] if fault == "stall" else []
    assert main(command(fault, "--workers", str(workers), *timeout)) == 1
    shown = capsys.readouterr().err
    assert message in shown and "Step 144 is saved. To carry on: canter resume run" in shown
    assert str(Path(canter.__file__).parent) not in shown
    assert not survivors()
    assert canter.resume("run", workers=0, env_timeout=None).steps == 480


@pytest.mark.parametrize("number", [pytest.param(signal.SIGTERM, marks=pytest.mark.posix), SIGKILL])
def test_no_worker_outlives_its_parent_even_in_a_stalled_step(number):
    words = [sys.executable, "-m", "canter", *command("stall", "--workers", "2")]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        while not Path("stalled").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
        shown = process.communicate(timeout=30)[1]  # The workers hold this pipe open too.
    # A process closes its pipes a moment before it is gone. The stalled step would last 100 s.
    deadline = time.monotonic() + 10
    while survivors() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(list(Path().glob("*.pid"))) == 3 and not survivors()
    if number != SIGKILL:
        assert process.returncode == 143 and shown.endswith("To carry on: canter resume run\n")


def test_an_observation_out_of_bounds_gets_one_warning(capsys):
    assert main(command("far", "--quiet", "--final-episodes", "1")) == 0
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith("Warning: An observation['arm'] lies outside the bounds")


def test_a_run_that_fails_at_its_first_step_leaves_no_folder():
    class Broken(Counter):
        def step(self, action):
            raise ValueError

    with pytest.raises(ValueError):
        canter.train(Broken, out="run", **TINY)
    assert not Path("run").exists()


class Drifting(canter.JaxEnvironment):
    """Its observation leaves its bounds at step 2, and is NaN from step 50."""

    observation_space = action_space = UNIT

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, state, action, key):
        return state + 1, jnp.where(state < 49, state + 1, jnp.nan), 0.0, False


def test_faults_in_a_compiled_environment(capsys):
    with pytest.raises(
        CanterError, match=r"Environment 0 returned NaN .* observation at its step 50"
    ):
        canter.train(Drifting, out="run", checkpoint_every=48, **THREE_COPIES)
    assert capsys.readouterr().err.count("outside the bounds") == 1
    assert read_checkpoint(RunFolder.open("run"), print)["position"]["steps"] == 144


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (
            lambda state, *_: (state, state, 0.0),
            r"must return \(state, observation, reward, terminated",
        ),
        (lambda state, *_: (state, jnp.zeros(2), 0.0, False), r"observation of shape \(2,\)"),
        (lambda state, *_: (state.astype(int), state, 0.0, False), "same shapes and dtypes"),
    ],
)
def test_a_malformed_jax_environment_is_named(step, message):
    env = Drifting()
    env.step = step
    with pytest.raises(CanterError, match=message):
        canter.train(lambda: env, **TINY)


def test_weights_that_diverge_never_replace_good_ones():
    """The first of these rewards are taken for outliers, and limited."""

    class Explosive(Counter):
        steps = 0

        def step(self, action):
            self.steps += 1
            observation, _, *rest = super().step(action)
            return observation, 1e30 if self.steps > 40 else 1.0, *rest

    settings = THREE_COPIES | {"normalize_rewards": False, "learning_rate_schedule": "constant"}
    canter.train(Explosive, out="good", steps=144, eval_every=0, **settings)
    with pytest.raises(CanterError, match=r"diverged.*reward of 1e\+30 at its step 41") as failure:
        canter.train(Explosive, out="run", checkpoint_every=48, eval_every=0, **settings)
    assert "Step 144 is saved" in failure.value.__notes__[0] and same_weights("run", "good")


def test_a_choice_outside_its_space_is_named():
    class Overflowing(Counter):
        observation_space = spaces.Discrete(3)

        def reset(self, **arguments):
            return int(super().reset(**arguments)[0][0]), {}

        def step(self, action):
            observation, *rest = super().step(action)
            return np.int64(observation[0]), *rest

    with pytest.raises(CanterError, match=r"returned 3 in its observation, which is Discrete\(3\)"):
        canter.train(Overflowing, **TINY)
