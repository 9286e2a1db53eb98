"""The user's hook, and the policies that a run keeps."""

import numpy as np
import pytest
import shop
from shop import Shop
from support import TINY, read_csv, train_tiny

import canter
from canter.runs.kept import kept_file, kept_steps, thin

pytestmark = pytest.mark.usefixtures("no_plots")


def last_returns(run):
    """Of the last episode of each rollout."""
    return [float(row["return"]) for row in read_csv(run.run_dir / "episodes.csv")][7::8]


def test_a_named_hook_drives_a_curriculum_through_a_resume():
    train_tiny(Shop, hook=f"{shop.__file__}:raise_level", steps=96, out="run")
    run = canter.resume("run", steps=160)
    # It is called once more as the resumed run starts, and sets the new copies.
    assert last_returns(run) == [4 * (1 + level) for level in (0, 1, 2, 4, 5)]
    assert run.mean_return == 4  # Evaluation keeps its level.


@pytest.mark.slow
def test_calls_reach_workers_that_are_a_rollout_ahead():
    def hook(training):
        with pytest.raises(canter.CanterError, match=r"no method set_levl. Did you mean set_level"):
            training.call("set_levl", 1)
        answers.append(training.call("set_level", level=training.steps))

    answers = []
    run = train_tiny(Shop, hook=hook, steps=128, workers=2, overlap=True)
    assert answers == [[level] * 2 for level in (0, 0, 32, 64, 96)]
    assert last_returns(run) == [4 * (1 + level) for level in (0, 0, 32, 64)]
    assert run.info["profit"] == run.metrics["info/profit"][-1] == 4


@pytest.mark.slow
def test_a_sweep_takes_functions_and_a_grid_of_held_out_options():
    runs = canter.sweep(
        Shop,
        seeds=[0],
        grid={"eval_env_option.price": [2, 3]},
        eval_env=lambda price: Shop(10 * price),
        hook=lambda training: training.steps == 64,
        **TINY | {"steps": 320},
    )
    assert [(run.mean_return, run.steps) for run in runs] == [(80, 64), (120, 64)]


def test_it_sees_every_update_of_a_compiled_run_and_can_save_and_stop(capsys):
    def hook(training):
        seen.append(training.steps)
        if training.steps == 64:
            training.save()
            saved = canter.load(training.run_dir, "last")
            assert saved.value(np.ones(4)) == training.policy.value(np.ones(4))
            with pytest.raises(canter.CanterError, match="--env-backend gymnasium"):
                training.call("reset")
        if training.steps == 96:
            training.stop()

    seen = []
    run = train_tiny("CartPole-v1", hook=hook, eval_every=160, log_every=160)
    assert seen == [0, 32, 64, 96] and (run.steps, run.stopped_by) == (96, "hook")
    said = capsys.readouterr().err
    assert "The hook stopped the run at step 96." in said and " 30%" in said and "100%" not in said


def test_a_failing_hook_loses_nothing():
    def hook(training):
        training.state["bad"] = object() if training.steps else None

    with pytest.raises(canter.CanterError, match="state cannot be saved") as caught:
        train_tiny(Shop, hook=hook, out="run")
    assert "Step 32 is saved. To carry on: canter.resume('run', hook=...)" in caught.value.__notes__
    for given in ({}, {"hook": None}):
        with pytest.raises(canter.CanterError, match="steered by a hook"):
            canter.resume("run", **given)
    assert canter.resume("run", hook=lambda training: None).stopped_by == "steps"


def test_kept_policies_are_those_of_their_steps():
    def note(training):
        actions[training.steps] = training.policy.act([1.0])

    actions = {}
    run = train_tiny(Shop, hook=note, keep_policies=5, out="run")
    assert run.kept_steps == [64, 128, 192, 256, 320] and len(set(map(bytes, actions.values()))) > 5
    assert all(canter.load("run", step).act([1.0]) == actions[step] for step in run.kept_steps)
    with pytest.raises(canter.CanterError, match=r"no policy from step 100. Choose one of 64, 128"):
        canter.load("run", "100")
    assert canter.resume("run", steps=640, hook=note).kept_steps == [128, 256, 384, 512, 640]


def test_policies_from_after_the_checkpoint_are_dropped(tmp_path):
    for steps in (10, 20, 30):
        kept_file(tmp_path, steps).touch()
    thin(tmp_path, 5, latest=20)
    assert kept_steps(tmp_path) == [10, 20]


def test_a_numpy_true_stops_the_run_and_its_own_total_carries_it_on():
    run = train_tiny(Shop, hook=lambda training: np.mean([training.steps]) > 0, out="run")
    assert (run.stopped_by, run.steps, canter.resume("run").steps) == ("hook", 32, 32)
    assert canter.resume("run", steps=320, hook=lambda _: None).steps == 320


def test_a_key_of_the_state_that_would_come_back_as_text_is_refused():
    with pytest.raises(canter.CanterError, match="the key 1 is not text"):
        train_tiny(Shop, hook=lambda training: training.state.update(wins=[{1: 5}]))
