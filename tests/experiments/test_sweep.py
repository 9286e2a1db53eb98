import runpy
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import AS_IN_A_TERMINAL, SIGKILL, SMALL_MATCH, read_csv, wait_until

import canter
from canter import CanterError
from canter.envs.user_code.importing import import_file
from canter.experiments import folder, grids
from canter.experiments.process_state import ProcessState
from canter.remote import child


@pytest.mark.slow
@pytest.mark.parametrize("number", [pytest.param(signal.SIGINT, marks=pytest.mark.posix), SIGKILL])
def test_a_stopped_sweep_saves_its_runs_and_leaves_no_process(number):
    words = f"sweep {SMALL_MATCH} --steps 1M --log-every 16 --seeds 0-2 --out study".split()
    run = Path("study/a2c,seed=0")
    command = [sys.executable, "-c", AS_IN_A_TERMINAL, *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as sweep:
        try:
            wait_until(lambda: (run / "metrics.csv").exists() and read_csv(run / "metrics.csv"))
        finally:
            sweep.send_signal(number)
        words = sweep.communicate(timeout=60)[1]  # Its runners hold the pipe until they end.
    assert list(run.glob("checkpoints/*")) and canter.load(run)
    assert number == SIGKILL or (sweep.returncode == 130 and "same command" in words)


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="Windows has no SIGHUP.")
@pytest.mark.parametrize("under_nohup", [False, True])
def test_a_hangup_ends_no_runner_between_its_runs(under_nohup, monkeypatch):
    handlers = {signal.SIGHUP: signal.SIG_IGN if under_nohup else signal.SIG_DFL}
    with monkeypatch.context() as patch:
        patch.setattr(signal, "signal", handlers.__setitem__)
        patch.setattr(signal, "getsignal", handlers.get)
        patch.setattr(child, "take_pipes", sys.exit)
        with pytest.raises(SystemExit):
            child.main()
    on_hangup = handlers[signal.SIGHUP]
    assert on_hangup == signal.SIG_IGN if under_nohup else callable(on_hangup)


def test_an_experiments_folder_stays_when_an_import_changes_directory(monkeypatch, tmp_path):
    Path("data").mkdir()
    monkeypatch.chdir("data")
    assert folder.choose_folder("study", tmp_path, None) == tmp_path / "study"
    assert folder.choose_folder("study", Path.cwd(), None) == Path("study")


@pytest.mark.parametrize(
    ("change", "is_noticed"),
    [
        ("local = Match().reset()", False),
        ("os.chdir('..')", True),
        ("os.environ['LEVEL'] = '2'", True),
        ("np.random.random()", True),
        ("rng.random()", True),
        ("Match.made = 1", True),
        ("Match.action_space.sample()", True),
    ],
)
def test_a_job_that_changes_its_process_is_noticed(change, is_noticed, monkeypatch):
    monkeypatch.setenv("LEVEL", "1")
    module = import_file(Path("games.py").resolve())
    module.rng = np.random.default_rng(0)
    state = ProcessState()
    state.note()
    exec(change, vars(module), {})
    assert state.has_changed() == is_noticed


@pytest.mark.slow
def test_a_lambda_can_be_swept_and_replaced_by_force():
    match = runpy.run_path("games.py")["Match"]
    settings = {"algo": "a2c", "hidden": [4], "num_envs": 1, "rollout_steps": 16, "steps": 32}
    settings |= {"seeds": [3], "out": "study", "quiet": True}
    for gamma in (0.9, 0.5):
        (run,) = canter.sweep(lambda: match(length=2), gamma=gamma, force=True, **settings)
        assert f"gamma: {gamma}" in (run.run_dir / "config.yaml").read_text()
    assert run.policy.act([0.5]).shape == (1,)
    assert canter.sweep(lambda: match(length=2), gamma=0.5, threads=1, **settings)[0].seconds == 0
    with pytest.raises(CanterError, match="env was"):
        canter.sweep(lambda: match(length=3), gamma=0.5, **settings)


def test_a_grid_gives_each_algorithm_what_it_has():
    grid = grids.read_grid_flags(["hidden=[8,8],[4]", "clip-range=0.1,2e-1", "env_option.a=../x"])
    runs, notes = grids.expand({"tau": 0.1}, ["ppo", "td3"], grids.read_seeds("1,4-5"), grid)
    assert len(runs) == 3 * (4 + 2) and len(notes) == 2
    assert runs["ppo,hidden=8x8,clip_range=0.2,a=..%2Fx,seed=5"] == {
        "algo": "ppo",
        "seed": 5,
        "hidden": (8, 8),
        "clip_range": 0.2,
        "env_option": {"a": "../x"},
    }
    assert runs["td3,hidden=4,a=..%2Fx,seed=1"]["tau"] == 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": "5-1"}, "backwards"),
        ({"seeds": [1, 1]}, "twice"),
        ({"seeds": "1,000"}, "ambiguous"),
        ({"seeds": "0-99999999999"}, "from 1 to 10,000"),
        ({"seeds": [1], "seed": 2}, "not both"),
        ({"algo": ["ppo", "ddpg"]}, "one of ppo"),
        ({"grid": {"lerning_rate": [1]}}, "Did you mean learning_rate"),
        ({"grid": {"gamma": 0.9}}, "list of values"),
        ({"grid": {"gamma": [0.9, 2]}}, "from 0 to 1"),
        ({"grid": {"seed": [1]}}, "--seeds"),
        ({"grid": {"tau": [0.1]}}, "does not run"),
        ({"grid": {"gamma": [0.1]}, "gamma": 0.2}, "Keep one"),
        ({"env": gymnasium.make("CartPole-v1")}, "environment of its own"),
        ({"out": "."}, "not from canter sweep"),
    ],
)
def test_mistakes_are_refused_before_any_run(arguments, message):
    with pytest.raises(CanterError, match=message):
        canter.sweep(**{"env": "CartPole-v1"} | arguments)
    assert not Path("runs").exists()
