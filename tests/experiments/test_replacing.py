"""--force on a study or a sweep loses nothing that has no successor, and nothing that is needed."""

import itertools
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

import canter
from canter import CanterError
from canter.experiments import scheduler, study_folder
from canter.experiments.jobs import JobPlan, JobResult
from canter.experiments.search import Search
from canter.experiments.search_space import read_space
from canter.reports.groups import compare
from canter.reports.listing import find_runs
from canter.runs import locking
from canter.runs.folder import RunFolder


@pytest.fixture(autouse=True)
def trained(monkeypatch):
    """Jobs end at once, with gamma as their score. A gamma of 0 fails. Lists the runs written."""
    written = []

    def submit(self, name, kind, source, settings, out=None, plan=None):
        score = {"mean_return": settings.get("gamma", 0.1), "std_return": 0, "success_rate": None}
        result = score | {"steps": 1, "steps_per_second": 1, "by_policy": {"default": score}}
        if kind == "plan":
            return self._events.append(
                (name, JobResult("finished", JobPlan(1, 0, 1, 1, [], False, False)))
            )
        if not score["mean_return"]:
            return self._events.append((name, JobResult("failed", "It diverged.")))
        if out:
            shutil.rmtree(out, ignore_errors=True)
            config = {"env": source.reference, "algo": "ppo", "seed": settings["seed"]}
            config |= {"gamma": settings["gamma"]} if "gamma" in settings else {}
            RunFolder.create(out, config, policies={"default": []}, result=result)
            written.append(out.name)
        self._events.append((name, JobResult("finished", result)))

    monkeypatch.setattr(scheduler.Scheduler, "submit", submit)
    return written


def tune(gamma, **settings):
    small = {"trials": 1, "finalists": 1, "check_seeds": 1, "out": "out", "quiet": True}
    return canter.tune("games.py:Match", **{"space": {"gamma": [gamma]}} | small | settings)


def sweep(**settings):
    return canter.sweep("games.py:Match", **{"seeds": [0], "out": "out", "quiet": True} | settings)


def visible(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {f: f.read_bytes() for f in files if not any(part[0] == "." for part in f.parts)}


@pytest.mark.slow
def test_the_old_study_stays_until_a_new_one_has_a_result(monkeypatch):
    tune(0.5)
    before = visible("out")
    with pytest.raises(CanterError, match="No trial has finished"):
        tune(0, force=True)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(study_folder, "adopt", lambda path: 1 / 0)
        tune(0.75, force=True)
    assert visible("out") == before

    assert tune(0.75).mean_return == 0.75  # Without --force, the new search carries on.
    assert "0.75" in Path("out/best.yaml").read_text() and not list(Path("out").glob(".*study"))
    assert tune(0.25, force=True).config == Path("out/best.yaml")
    Path("out/study.db").unlink()
    assert tune(0.25).mean_return == 0.25


def test_a_kill_at_any_step_of_the_exchange_leaves_one_whole_study(monkeypatch):
    names = "best.yaml", "study.db", "tune.json", "checks/a/run.json", "scores/b/run.json"

    class Killed(BaseException):
        pass

    def dying(action, steps):
        def act(*paths):
            if next(steps) == 0:
                raise Killed
            action(*paths)

        return act

    outcomes = set()
    for last in range(16):
        path, steps = Path(str(last)), itertools.count(-last)
        path.mkdir()
        for age, place in (("old", path), ("new", study_folder.begin(path, []))):
            for name in (*names, *["study.db-journal", "checks/c/run.json"] * (age == "old")):
                (place / name).parent.mkdir(parents=True, exist_ok=True)
                (place / name).write_text(age)
        with monkeypatch.context() as patch, suppress(Killed):
            for name in ("move", "remove"):
                patch.setattr(study_folder, name, dying(getattr(study_folder, name), steps))
            study_folder.adopt(path)
        study_folder.settle(path)
        outcomes.add((*set(visible(path).values()), len(visible(path))))
    assert outcomes == {(b"old", 7), (b"new", 5)}


@pytest.mark.slow
def test_tuning_deletes_nothing_that_it_needs():
    tune(0.5)
    run = next(Path("out/checks").glob("trial*"))
    (run / "space.yaml").write_text("gamma: [0.5]")
    (run / "hook.py").write_text("def call(training): pass")
    before = visible("out")
    for needs in (
        {"init_from": run},
        {"config": "out/best.yaml"},
        {"space": run / "space.yaml"},
        {"space": {"env_option.notes": [str(run)]}},
        {"hook": f"{run}/hook.py:call"},
    ):
        with pytest.raises(CanterError, match="still needed"):
            tune(0.5, force=True, **needs)
    assert visible("out") == before


def test_a_sweep_deletes_nothing_that_it_needs():
    first, _ = (run.run_dir for run in sweep(seeds=[0, 1]))
    (first / "mine.yaml").write_text("gamma: 0.5")
    for needs in ({"config": first / "mine.yaml"}, {"env_option": {"notes": [str(first)]}}):
        with pytest.raises(CanterError, match="still needed"):
            sweep(seeds=[0, 1], force=True, **needs)


@pytest.mark.posix
def test_a_link_in_the_folder_is_needed_too():
    Path("run").mkdir()
    Path("run/data").symlink_to(Path.cwd())
    with pytest.raises(CanterError, match="still needed"):
        locking.check_not_needed(Path("run"), ["run/data/games.py"])
    locking.check_not_needed(Path("run"), ["run/../games.py"])


def edit_the_environment():
    Path("games.py").write_text(Path("games.py").read_text().replace("1 - float", "2 - float"))


def test_a_sweep_never_averages_runs_from_before_and_after_an_edit():
    sweep(seeds=[0, 1])
    edit_the_environment()
    for _ in range(2):
        sweep(seeds=[0, 1, 2])
        groups = compare(find_runs(["out"]))
        assert [[member.seed for member in group.members] for group in groups] == [[0, 1], [2]]
    assert len(compare(find_runs(map(str, Path("out").glob("ppo*"))))) == 2


def test_a_sweep_never_averages_two_functions_of_one_name():
    def making(length):
        def make():
            return length

        return make

    for seed, length in enumerate([4, 4, 9]):
        canter.sweep(making(length), seeds=[seed], out="out", quiet=True)
    assert [len(group.members) for group in compare(find_runs(["out"]))] == [2, 1]


@pytest.mark.slow
def test_a_search_checks_and_scores_again_after_an_edit(trained):
    tune(0.5)
    tune(0.5)
    assert len(trained) == 4
    edit_the_environment()
    tune(0.5)
    assert trained[4:] == trained[:4]


@pytest.mark.slow
def test_a_damaged_study_is_named():
    tune(0.5)
    file, whole = Path("out/study.db"), Path("out/study.db").read_bytes()
    for damage in (
        b"no database" * 99,
        whole[: len(whole) // 2],
        "DELETE FROM trial_values",
        "UPDATE trial_params SET distribution_json = '{'",
        "UPDATE trials SET state = 'ODD'",
    ):
        file.write_bytes(damage if isinstance(damage, bytes) else whole)
        if isinstance(damage, str):
            with closing(sqlite3.connect(file)) as database, database:
                database.execute(damage)
        with pytest.raises(CanterError, match=r"study\.db is damaged"):
            Search(file, read_space({"gamma": [0.5]}, "ppo"), 0, None)
    assert tune(0.5, force=True).mean_return == 0.5
