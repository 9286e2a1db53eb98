"""What a sweep does about the runs in its folder. A stand-in for training writes them at once."""

import json
import shutil
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pytest

from canter.cli.main import main
from canter.config.config import build_config
from canter.experiments import totals
from canter.experiments.jobs import JobPlan, JobResult
from canter.runs.checkpoints import save_checkpoint
from canter.runs.folder import RunFolder

RUN = Path("study/ppo,seed=0")


def save(path, settings, steps=None):
    config = build_config({}, {"env": "CartPole-v1", **settings}).to_save(print)
    config["eval_every"] = (config["steps"] or 20) // 20
    figures = {"mean_return": 1.0, "std_return": 0.0, "success_rate": None}
    result = {"steps": steps or config["steps"], "steps_per_second": 1, **figures}
    result["by_policy"] = {"default": figures}
    return RunFolder.create(path, config, policies={"default": []}, result=result)


class Scheduler:
    """Runs with a gamma of 0.5 fail before they save."""

    cores = 2

    def __init__(self):
        self.waiting, self.trained = [], []

    def count(self, *arguments):
        pass

    def submit(self, name, kind, source, settings, out=None, plan=None):
        self.waiting.append((name, kind, settings, out))

    def events(self):
        while self.waiting:
            name, kind, settings, out = self.waiting.pop(0)
            if kind == "plan":
                yield name, JobResult("finished", JobPlan(1, 0, 1, 1, [], False, False))
            elif settings.get("gamma") == 0.5:
                yield name, JobResult("failed", "Traceback\nValueError: a broken joint")
            else:
                self.trained.append((name, settings["force"]))
                (out / "superseded").unlink(missing_ok=True)
                save(out, settings, None if "steps" in settings else 70)
                yield name, JobResult("finished", None)


@pytest.fixture
def sweep(monkeypatch, capsys):
    """Returns the runs that were trained, and all that was printed."""

    def run(words, status=0):
        scheduler = Scheduler()

        @contextmanager
        def open_scheduler(ray, console, *_):
            scheduler.console = console
            yield scheduler

        monkeypatch.setattr(
            import_module("canter.experiments.sweep"), "open_scheduler", open_scheduler
        )
        seeds = "" if "--seeds" in words else "--seeds 0"
        assert main(f"sweep CartPole-v1 --out study {seeds} {words}".split()) == status
        return scheduler.trained, "".join(capsys.readouterr())

    return run


def test_more_steps_carry_runs_on_and_fewer_are_refused(sweep):
    sweep("--steps 100")
    assert len(sweep("--steps 200 --seeds 0-1")[0]) == 2
    assert not sweep("--steps 200")[0]
    assert "is a run of 200, and cannot be shortened" in sweep("--steps 150", 1)[1]
    assert "gamma was not given" in sweep("--steps 300 --gamma 0.9", 1)[1]
    assert "steps was 200, and is now not given" in sweep("", 1)[1]

    save(RUN, {"steps": 100})  # As if the command had been killed before it got to this one.
    assert sweep("--steps 200 --seeds 0-1")[0] == [(RUN.name, False)]


def test_a_run_that_was_carried_on_by_itself_keeps_its_total(sweep):
    sweep("--steps 100 --seeds 0-1")
    save(RUN, {"steps": 300})
    trained, said = sweep("--steps 200 --seeds 0-1")
    assert trained == [("ppo,seed=1", False)] and "keeps that total" in said
    assert "ppo steps=300" in said and "ppo steps=200" in said


def test_a_limit_on_episodes_is_lifted_only_when_it_is_left_out(sweep):
    sweep("--episodes 5")
    assert "would lift the limit on episodes" in sweep("--episodes 5 --steps 100", 1)[1]
    assert "is a run of 70" in sweep("--steps 50", 1)[1]
    assert "episodes was 5" in sweep("--episodes 9", 1)[1]
    assert sweep("--steps 100")[0]


def test_a_run_that_met_its_target_stays_ended_and_in_its_group(sweep):
    sweep("--steps 100 --target-return 1 --seeds 0-1")
    folder = save(RUN, {"steps": 100, "target_return": 1.0}, steps=40)
    trained, said = sweep("--steps 200 --target-return 1 --seeds 0-2")
    assert len(trained) == 2 and said.count("\nppo ") == 1

    folder.update_record(result=None)
    for stopped_by, change in (("target", {}), (None, {"steps": 200})):
        save_checkpoint(folder, 40, {"position": {"stopped_by": stopped_by}})
        assert totals.new_total(folder, 200) == change


def test_runs_that_failed_or_never_started_are_counted(sweep, capsys):
    said = sweep("--steps 100 --seeds 0-1 --grid gamma=0.5,0.9 hidden=[4],[8]", 1)[1]
    assert said.count("0 (+2 failed)") == 2 and said.count("gamma=0.5 ") == 2
    shutil.rmtree("study/ppo,gamma=0.9,hidden=4,seed=1")
    assert main(["report", "study", "--json"]) == 0
    groups = json.loads(capsys.readouterr().out)
    assert [[run["status"] for run in group["runs"]] for group in groups] == [
        ["finished", "not started"],
        ["finished", "finished"],
        *[["failed", "failed"]] * 2,
    ]
    page = Path("study/report.html").read_text()
    assert "1 (+1 not started)" in page and "seed=0: ValueError: a broken joint" in page


def test_old_runs_outlive_force_until_new_ones_have_saved_but_never_pass_for_them(sweep):
    sweep("--steps 100")
    assert "0 (+1 failed)" in sweep("--steps 100 --gamma 0.5 --force", 1)[1]
    assert RunFolder.open(RUN).record["result"]
    assert "a broken joint" in sweep("--steps 100 --gamma 0.5", 1)[1]
    assert "gamma was not given" in sweep("--steps 100 --gamma 0.9", 1)[1]
    assert not sweep("--steps 100")[0] and not (RUN / "superseded").exists()
    assert sweep("--steps 100 --gamma 0.9 --force")[0] == [(RUN.name, True)]
    assert not sweep("--steps 100 --gamma 0.9")[0]
