"""What environments share with the rest of the process changes nothing about a run."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, Counter, random_policy, same_weights

import canter
from canter import CanterError
from canter.envs.source import find

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]

TINY = {"algo": "a2c", "hidden": [4], "num_envs": 2, "rollout_steps": 4, "steps": 64}
TINY |= {"final_episodes": 2, "quiet": True}
ALONE = TINY | {"num_envs": 1, "rollout_steps": 8, "eval_every": 0}


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


class Drift(Counter):
    """It draws from both global generators and from its class's own, and may seed them."""

    shared = None

    def __init__(self, seeds=False):
        super().__init__()
        self.seeds, self.size = seeds, np.random.uniform(1, 2)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            Drift.shared = np.random.default_rng(seed)
        if self.seeds and seed is not None:
            np.random.seed(seed)
            random.seed(seed)
        return super().reset()

    def step(self, action):
        observation, _, *rest = super().step(action)
        drawn = np.random.rand() + random.random() + self.shared.random()
        return observation, self.size * drawn * action[0], *rest


@pytest.mark.parametrize("seeds", [False, True])
def test_neither_evaluation_nor_the_caller_affects_what_is_learned(seeds):
    def meddle(row):
        np.random.seed(1)
        random.seed(1)

    settings = TINY | {"env_option": {"seeds": seeds}}
    np.random.seed(5)
    first = canter.train(Drift, out="quiet", eval_every=0, **settings)
    assert np.random.rand() == np.random.RandomState(5).rand()
    canter.train(Drift, out="busy", eval_every=8, eval_episodes=2, callback=meddle, **settings)
    assert same_weights("quiet", "busy")
    scores = [canter.evaluate(first.policy, Drift, seed=seed).returns for seed in (0, 0, 1)]
    assert scores[0] == scores[1] != scores[2] and len(set(scores[0])) == 20


WANDERER = """
import os, pickle, tempfile
from support import Counter
os.chdir(os.path.dirname(__file__))

class Wanderer(Counter):
    def __init__(self):
        super().__init__()
        assert os.path.exists("wanderer.py")
        os.chdir(tempfile.mkdtemp(dir="."))
        self.home = os.getcwd()

    def step(self, action):
        assert os.getcwd() == self.home
        assert pickle.loads(pickle.dumps(self)).step.__self__ is not self  # As a look-ahead does.
        return super().step(action)
"""


def test_each_copy_keeps_the_directory_that_it_went_to_and_the_run_stays_put(tmp_path):
    Path("sim").mkdir()
    Path("sim/wanderer.py").write_text(WANDERER)
    run = canter.train("sim/wanderer.py:Wanderer", out="run", **TINY)
    assert Path.cwd() == tmp_path and canter.resume(run.run_dir, steps=80).steps == 80


def test_a_step_that_changes_directory_does_not_move_the_run(tmp_path):
    class Restless(Counter):
        def step(self, action):
            os.chdir(tmp_path / "elsewhere")
            return super().step(action)

    Path("elsewhere").mkdir()
    assert canter.load(canter.train(Restless, **TINY).run_dir) and not os.listdir("elsewhere")  # noqa: PTH208


def test_a_spawned_process_can_import_the_environments_file():
    Path("random.py").write_text(
        "import multiprocessing\n"
        "def answer(): return 42\n"
        "def ask():\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        return pool.apply_async(answer).get(60)\n"
    )
    assert find("random.py:ask").target() == 42 and sys.modules["random"] is random


@pytest.mark.filterwarnings("ignore:__package__")
def test_each_copy_of_a_project_gets_its_own_modules():
    for name in ("first", "second"):
        Path(name).mkdir()
        Path(name, "parts_of_arm.py").write_text(f"def make(): return {name!r}")
        Path(name, "arm.py").write_text(
            "assert not __package__\n"
            "try: from .parts_of_arm import make\n"
            "except ImportError: from parts_of_arm import make\n"
        )
    names = ["first", "second", "first"]
    assert [find(f"{name}/arm.py:make").target() for name in names] == names


def test_an_environment_may_have_numpy_raise_its_warnings():
    with np.errstate(all="raise"):
        assert random_policy(UNIT, spaces.Discrete(2)).act([1e-50]) in (0, 1)


@pytest.mark.parametrize("method", ["__init__", "reset", "step"])
def test_sys_exit_in_an_environment_is_an_error(method):
    quitter = type("Quitter", (Counter,), {method: lambda *_, **__: sys.exit(0)})
    with pytest.raises(CanterError, match=r"called sys.exit\(0\), at .*test_isolation.py, line"):
        canter.evaluate(random_policy(Counter.observation_space, UNIT), quitter)


def test_a_close_that_hangs_is_left_behind(capsys):
    closed = []
    stuck = type("Stuck", (Counter,), {"close": lambda self: closed.append(1) or time.sleep(100)})
    assert canter.train(stuck, env_timeout=1, **TINY).steps == 64
    assert "did not close in 1 s" in capsys.readouterr().err and len(closed) == 3


def test_a_signal_saves_the_run_though_the_simulator_took_the_handler():
    class Greedy(Counter):
        def __init__(self):
            super().__init__()
            signal.signal(signal.SIGTERM, signal.SIG_IGN)

    with pytest.raises(KeyboardInterrupt):
        canter.train(Greedy, out="run", callback=lambda _: signal.raise_signal(15), **ALONE)
    assert canter.load("run")


class Rig(Counter):
    """It can be open only once, in any process."""

    def __init__(self):
        super().__init__()
        Path("rig.lock").touch(exist_ok=False)

    def close(self):
        Path("rig.lock").unlink()


@pytest.mark.parametrize("settings", [{}, {"workers": 1}, {"frame_stack": 2}])
def test_with_one_copy_and_no_evaluation_two_are_never_open(settings):
    assert canter.train(Rig, out="run", **ALONE, **settings).mean_return == 3
    assert not Path("rig.lock").exists()


def test_a_second_copy_that_fails_names_the_way_out():
    with pytest.raises(FileExistsError) as failure:
        canter.train(Rig, **TINY)
    assert "--num-envs 1 --eval-every 0" in failure.value.__notes__[0]
    assert not Path("rig.lock").exists()


def test_an_instance_is_trained_on_scored_and_left_open():
    rig, settings = Rig(), {name: ALONE[name] for name in ALONE.keys() - {"num_envs", "eval_every"}}
    run = canter.train(rig, out="run", **settings)
    assert canter.evaluate(run.policy, rig).mean_return == run.mean_return == 3
    assert canter.resume("run", env=rig, steps=80).steps == 80 and Path("rig.lock").exists()
    for name in ("num_envs", "eval_every", "workers", "max_episode_steps"):
        with pytest.raises(CanterError, match=name):
            canter.train(rig, **{name: 2})


def test_an_object_that_poses_as_a_module_is_left_alone(monkeypatch):
    class Library:
        """As cffi puts into sys.modules."""

        __slots__ = ()
        __class__ = type(sys)

    monkeypatch.setitem(sys.modules, "poser", Library())
    assert (
        canter.evaluate(
            random_policy(Counter.observation_space, UNIT), Counter, episodes=1
        ).mean_return
        > 0
    )
