import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from support import TINY, Counter, read_csv, state_of, weights_of

import canter
from canter import CanterError
from canter.cli.main import main
from canter.config.yaml_files import read_file

pytestmark = pytest.mark.usefixtures("no_plots")

ALGORITHMS = {
    "ppo": {"objective": "penalty"},
    "td3": {"warmup_steps": 64, "batch_size": 16, "buffer_size": 1024, "n_step": 2}
    | {"prioritized_replay": True},
    "sac": {"warmup_steps": 64, "batch_size": 32, "critic_width": 8},
}
KILLED = 9 if sys.platform == "win32" else -9  # The status after os.kill(..., 9).
# Runs the command, and kills itself in the middle of the nth write of a safetensors file.
DIES_WHILE_SAVING = """
import os, sys, safetensors.numpy
from canter.cli.main import main
save, left = safetensors.numpy.save_file, int(sys.argv[1])
def save_half(arrays, path, header):
    global left
    save(arrays, path, header)
    left -= "step-" in path.name
    if left == 0:
        os.truncate(path, path.stat().st_size // 2)
        os.kill(os.getpid(), 9)
safetensors.numpy.save_file = save_half
main(sys.argv[2:])
"""


def without_timings(path):
    return [{name: row[name] for name in row if "second" not in name} for row in read_csv(path)]


def kill_at_a_random_moment(command, rng):
    """Once training has written a new row, which start-up would otherwise outlast."""
    metrics = Path("killed/metrics.csv")
    size = metrics.stat().st_size
    with subprocess.Popen(command) as process:
        while metrics.stat().st_size < size + 1000 and process.poll() is None:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.05))
        os.kill(process.pid, 9)
    return process.returncode


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "td3"])
def test_a_killed_run_ends_as_one_that_was_left_alone(algo):
    settings = {"steps": 12_800, "max_episode_steps": 50, "noise_color": 1, "quiet": True}
    settings |= {"algo": algo, "log_every": 64, **TINY, **ALGORITHMS[algo]}
    canter.train("Pendulum-v1", out="alone", **settings)

    start = ["train", "--config", "alone/config.yaml", "--out", "killed", "--quiet"]
    start += ["--checkpoint-every", "96"]  # Each waits for the disk, so only these parts have many.
    resume = ["resume", "killed", "--quiet"]
    dying, rng = [sys.executable, "-c", DIES_WHILE_SAVING], random.Random(0)
    # In the very first save, in a later one, and then at random.
    for command in ([*dying, "1", *start], [*dying, "7", *resume]):
        assert subprocess.run(command).returncode == KILLED
    for _ in range(2):
        assert kill_at_a_random_moment([*dying, "-1", *resume], rng) == KILLED
    shutil.move("killed", "moved é")
    canter.resume("moved é", checkpoint_every=4_000, quiet=True)

    np.testing.assert_equal(state_of("moved é"), state_of("alone"))
    for which in ("best", "last"):
        np.testing.assert_equal(weights_of("moved é", which), weights_of("alone", which))
    for log in ("metrics.csv", "episodes.csv"):
        assert without_timings(Path("moved é", log)) == without_timings(Path("alone", log))
    (own,), (other,) = (Path(run, "tensorboard").iterdir() for run in ("moved é", "alone"))
    assert own.stat().st_size == other.stat().st_size
    assert not list(Path("moved é").rglob("*.partial"))


def stop_at(step):
    def callback(metrics):
        if metrics["step"] == step:
            signal.raise_signal(signal.SIGTERM)

    return callback


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_on_the_host_the_learner_is_restored_exactly(algo):
    def make():
        return Counter(length=7)

    settings = {"algo": algo, "steps": 320, "out": "run", **TINY, **ALGORITHMS[algo]}
    with pytest.raises(KeyboardInterrupt) as stopped:
        canter.train(make, callback=stop_at(160), **settings)
    assert stopped.value.__notes__ == [
        "Step 160 is saved. To carry on: canter.resume('run', env=...)"
    ]
    before = state_of("run")
    with pytest.raises(CanterError, match="Pass it again"):
        canter.resume("run")
    with pytest.raises(KeyboardInterrupt):  # Before its first new step, so it saves what it loaded.
        canter.resume("run", env=make, callback=stop_at(160))
    changed = [name for name, array in state_of("run").items() if (array != before[name]).any()]
    of_the_cut_episodes = {"replay.transitions.truncated", "real_value.weight"}
    assert set(changed) - of_the_cut_episodes == {"normalizer.running_return"}
    assert algo == "ppo" or state_of("run")["replay.transitions.truncated"][158:160].all()

    assert canter.resume("run", env=make).steps == 320
    rows = read_csv(Path("run/metrics.csv"))
    assert [int(row["step"]) for row in rows] == list(range(32, 321, 32))
    assert {row["length"] for row in read_csv(Path("run/episodes.csv"))} == {"7"}


@pytest.mark.slow
def test_a_finished_run_says_so_and_a_new_total_extends_it(capsys):
    settings = TINY | ALGORITHMS["td3"] | {"algo": "td3", "learning_rate_schedule": "linear"}
    first = canter.train("Pendulum-v1", steps=128, out="run", **settings)
    before = state_of("run")["replay.transitions.reward"]
    assert main(["resume", "run"]) == 0
    assert "has already finished" in capsys.readouterr().err
    assert canter.resume("run").mean_return == first.mean_return
    with pytest.raises(CanterError, match="already taken 128"):
        canter.resume("run", steps=100)
    with pytest.raises(CanterError, match="keeps its gamma"):
        canter.resume("run", gamma=0.5)

    assert main(["resume", "run", "--steps", "256"]) == 0
    assert "Schedules are recomputed" in capsys.readouterr().err
    rates = [float(row["learning_rate"]) * 1000 for row in read_csv(Path("run/metrics.csv"))]
    assert rates == pytest.approx([1, 3 / 4, 2 / 4, 1 / 4, 4 / 8, 3 / 8, 2 / 8, 1 / 8])
    rewards = state_of("run")["replay.transitions.reward"]
    assert len(rewards) == 256 and (rewards[:128] == before).all() and rewards.all()
    assert read_file("run/config.yaml")["steps"] == 256


def test_a_project_that_has_moved_still_finds_its_environment():
    Path("project").mkdir()
    Path("project/task.py").write_text("from support import Counter as make\n")
    canter.train("project/task.py:make", steps=32, out="project/runs/a", **TINY)
    Path("project").rename("elsewhere")
    assert (
        main(["eval", "elsewhere/runs/a"])
        == main(["resume", "elsewhere/runs/a", "--steps", "64"])
        == 0
    )


def test_resuming_with_other_action_bounds_is_refused():
    canter.train(Counter, steps=32, out="run", **TINY)
    wider = type("Wider", (Counter,), {"action_space": spaces.Box(0, 100, (1,))})
    with pytest.raises(CanterError, match=r"trained with actions in Box\(-1, 1"):
        canter.resume("run", steps=64, env=wider)
    assert read_file("run/config.yaml")["steps"] == 32
