"""A sweep in which some runs fail, and the same sweep carried on once the fault is mended."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import SMALL_MATCH, run_command, same_weights

from canter.system.machine import available_cores

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("failed_runs")]

GAMES = Path(__file__).with_name("games.py")


def sweep(steps, troubles, *flags, env="Match"):
    words = f"sweep {SMALL_MATCH} --steps {steps} --seeds 0-1 --out study --json"
    words += f" --env-option notes=notes --grid env_option.trouble={troubles}"
    return run_command([*words.replace("Match", env).split(), *flags])


@pytest.fixture(scope="module")
def study(in_shared_folder):
    """The folder "study" holds the mended sweep, and "before" a copy from when it had failed."""
    with in_shared_folder() as folder:
        shutil.copy(GAMES, "games.py")
        Path("notes").mkdir()
        failed = sweep(96, "crash,raise,none")
        processes = [path.name.split("-")[1] for path in Path("notes").iterdir()]
        shutil.copytree("study", "before")
        Path("mended").touch()
        mended = sweep(128, "raise,none")
    return SimpleNamespace(folder=folder, failed=failed, processes=processes, mended=mended)


@pytest.fixture(autouse=True)
def in_study_folder(study, users_file, monkeypatch):
    monkeypatch.chdir(study.folder)


@pytest.fixture
def finished_run_is_untouched(in_study_folder):
    record = Path("study/a2c,trouble=none,seed=0/run.json")
    written = record.stat().st_mtime_ns
    return lambda: record.stat().st_mtime_ns == written


def test_failures_are_named_and_spare_the_rest(study):
    status, out, err = study.failed
    assert status == 1 and len(json.loads(out)) == 2
    assert "4 of 6 runs failed" in err and "exited with status 3" in err and "broken joint" in err


def test_a_report_includes_the_runs_that_failed():
    status, out, _ = run_command(["report", "before", "--json"])
    assert status == 0 and [len(group["runs"]) for group in json.loads(out)] == [2, 2, 2]


@pytest.mark.usefixtures("no_plots")
def test_a_run_of_a_sweep_matches_canter_train(study):
    status, out, _ = run_command(
        f"train {SMALL_MATCH} --steps 96 --seed 1 --out alone --json".split()
    )
    assert status == 0
    alone, (first, second) = json.loads(out), json.loads(study.failed.out)
    assert alone.keys() == second.keys() and alone["mean_return"] == second["mean_return"]
    other_seed, same_seed = (Path("before", Path(run["run_dir"]).name) for run in (first, second))
    assert same_weights("alone", same_seed) and not same_weights("alone", other_seed)


def test_a_process_serves_several_runs(study):
    assert len(set(study.processes)) < 6 or available_cores() > 3  # Six runs have been there.


def test_a_new_total_extends_the_finished_runs(study):
    assert study.mended.status == 0
    assert [run["steps"] for run in json.loads(study.mended.out)] == [128] * 4
    log = "a2c,trouble=none,seed=0/episodes.csv"
    assert Path("study", log).read_text().startswith(Path("before", log).read_text())


def test_a_failed_run_is_resumed_from_its_checkpoint():
    # The checkpoint from before the fault, at step 32, shows that this one was resumed.
    assert len(list(Path("study/a2c,trouble=raise,seed=0/checkpoints").glob("*00032.*"))) == 1


def test_another_setting_is_refused(finished_run_is_untouched):
    status, _, err = sweep(128, "crash,raise,none", "--gamma", "0.5")
    assert status == 1 and "gamma was not given, and is now 0.5" in err
    assert finished_run_is_untouched()


def test_another_environment_is_refused_and_an_edited_one_noticed(
    finished_run_is_untouched, request
):
    request.addfinalizer(lambda: shutil.copy(GAMES, "games.py"))
    Path("games.py").write_text(GAMES.read_text() + "other = Match")
    other, edited = sweep(128, "crash,raise,none", env="other"), sweep(128, "raise,none")
    assert other.status == 1 and "env was games.py:Match" in other.err
    assert edited.status == 0 and "has changed" in edited.err
    assert finished_run_is_untouched()
