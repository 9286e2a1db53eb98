import json
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
from support import wait_until

import canter
from canter import CanterError
from canter.cli.main import main
from canter.config.algorithms import ALGORITHMS
from canter.config.config import build_config
from canter.config.yaml_files import read_file
from canter.experiments import tuning
from canter.experiments.jobs import JobProgress, JobResult
from canter.experiments.search import Search
from canter.experiments.search_space import as_settings, read_space
from canter.planning.resolve import resolve
from canter.runs.folder import RunFolder
from canter.system.console import Console

POOR = """{algo: a2c, hidden: [4], num_envs: 1, rollout_steps: 16, learning_rate: 1e-7, gamma: 0,
    optimizer: rmsprop, activation: tanh, initial_std: 0.6, noise_color: 0,
    normalize_advantages: false}"""


@pytest.fixture
def one_process(monkeypatch):
    """With one core all jobs share a process, which imports JAX and compiles only once."""
    monkeypatch.setattr("canter.experiments.scheduler.available_cores", lambda: 1)


def trials():
    return optuna.load_study(study_name="canter", storage="sqlite:///out/study.db").trials


@pytest.mark.slow
def test_tuning_survives_a_kill_and_beats_poor_settings_on_fresh_seeds(capsys):
    Path("poor.yaml").write_text(POOR)
    Path("space.yaml").write_text("learning_rate: {low: 1e-3, high: 5e-2, log: true}")
    words = "tune games.py:Match --config poor.yaml --space space.yaml --steps 1600 --out out"
    words = [*words.split(), "--finalists", "1", "--check-seeds", "2", "--json"]
    command = [sys.executable, "-m", "canter", *words, "--trials", "500"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as killed:
        assert any("best so far" in line for line in killed.stderr)
        wait_until(lambda: any(trial.state.name == "RUNNING" for trial in trials()))
        killed.kill()
        killed.communicate()
    before = trials()

    total = sum(trial.state.is_finished() for trial in before) + 4
    assert main([*words, "--trials", str(total)]) == 0
    result, after = json.loads(capsys.readouterr().out), trials()
    assert sum(trial.state.name in ("COMPLETE", "PRUNED") for trial in after) == total
    assert all(
        old == new for old, new in zip(before, after, strict=False) if old.state.is_finished()
    )
    assert result["mean_return"] > 3 > 2.5 > result["start_return"]
    assert read_file("out/best.yaml")["learning_rate"] == result["settings"]["learning_rate"]
    run = canter.train(config="out/best.yaml", seed=77, quiet=True)
    assert run.steps == 1600 and run.mean_return > 3

    assert main([*words, "--gamma", "0.5"]) == 1
    assert "other settings" in capsys.readouterr().err


class Scheduler:
    """Plays trials one at a time. Trial n has `level(n)` as its return throughout."""

    signal_number, console = None, Console(quiet=True)

    def __init__(self, level):
        self.level, self.waiting, self.stopped = level, [], {}

    def count(self, *arguments):
        pass

    def submit(self, name, *arguments, **options):
        self.waiting.append(name)

    def stop(self, name):
        self.stopped[name] = self.progress

    def events(self):
        while self.waiting:
            name = self.waiting.pop()
            level = self.level(int(name.split()[1]))
            for tenth in range(1, 11):
                self.progress = tenth / 10
                if name not in self.stopped and level is not None:
                    yield name, JobProgress(self.progress, 0, level)
            ended = JobResult(
                "stopped" if name in self.stopped else "finished", {"mean_return": level}
            )
            yield name, JobResult("failed", "Training diverged") if level is None else ended


def search(level, total):
    scheduler = Scheduler(level)
    found = Search(Path("odd %3F?.db"), read_space(None, "ppo"), 0, scheduler)
    found.run(total, 1, lambda trial: (None, {}))
    assert Path("odd %3F?.db").exists()
    return found, scheduler


@pytest.mark.slow
def test_trials_that_fall_behind_are_stopped_and_one_that_fails_is_passed_over():
    found, scheduler = search([5, 6, 7, 8, 9, 1, 10, None].__getitem__, 8)
    assert scheduler.stopped == {"trial 5": 0.3}
    assert [trial.number for trial in found.ranking()] == [6, 4, 3, 2, 1, 0]
    assert found.study.trials[7].value == float("-inf")


def test_a_search_in_which_nothing_works_gives_up():
    with pytest.raises(CanterError, match=r"No trial has finished\.\nTraining diverged"):
        search(lambda number: None, 500)


def checked(monkeypatch, checks, scores):
    """Each name has a list of the scores that its runs get in turn. None is a failure."""
    seeds = {"checks": set(), "scores": set()}

    def run_all(scheduler, path, runs, encoder, **options):
        seeds[path.name] |= {settings["seed"] for _, settings in runs.values()}
        table = checks if path.name == "checks" else scores
        for name, (source, own) in runs.items():
            RunFolder.create(
                path / name, resolve(source, own, False).to_save(print), policies={"a": []}
            )
        drawn = {name: table[name.split(",")[0]].pop(0) for name in runs}
        return [canter.Run(Path(n), 0, own, *[None] * 7) for n, own in drawn.items() if own]

    monkeypatch.setattr(tuning, "run_all", run_all)
    tuner = tuning._Tuner("CartPole-v1", {}, Path(), None, Console(quiet=True))
    candidates = {f"trial{number}": {"epochs": number} for number in (1, 2, 3)}
    found = tuner.check(None, tuning.find_source("CartPole-v1", {}), candidates, 2)
    assert min(seeds["checks"]) >= 1_000_000 and not seeds["checks"] & seeds["scores"]
    return found.mean_return, found.start_return, found.settings.get("epochs")


def test_the_checks_choose_and_other_seeds_give_the_score(monkeypatch):
    checks = {"start": [1, 1], "trial1": [9, 1], "trial2": [5, 6], "trial3": [99, None]}
    assert checked(monkeypatch, checks, {"start": [4, 5], "trial2": [2, 4]}) == (3, 4.5, 2)


def test_a_winner_that_fails_while_it_is_scored_gives_way(monkeypatch):
    checks = {"start": [1, 1], "trial1": [9, 1], "trial2": [5, 6], "trial3": [2, 2]}
    scores = {"start": [1, 1, 2, 3], "trial2": [50, None], "trial1": [7, 8]}
    assert checked(monkeypatch, checks, scores) == (7.5, 2.5, 1)


@pytest.mark.parametrize("algo", ["ppo", "a2c", "td3", "sac"])
def test_every_draw_from_a_built_in_space_is_valid(algo):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(20):
        settings = as_settings(study.ask(space := read_space(None, algo)).params, space)
        own = build_config({}, settings | {"algo": algo}).algorithm
        assert algo != "ppo" or own.rollout_size % own.batch_size == 0


@pytest.mark.parametrize("algo", ["ppo", "a2c", "poca", "td3", "sac", "dqn", "klent"])
def test_a_built_in_space_holds_each_default(algo):
    for name, values in read_space(None, algo).items():
        default = getattr(ALGORITHMS[algo](), name)
        if hasattr(values, "choices"):
            assert default == "auto" or json.dumps(default) in values.choices, name
        else:  # A logarithmic range can only come near 0.
            assert values.low <= default <= values.high or (values.log and default == 0), name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"space": {"gamma": {"low": 0.5, "high": 2}}}, "from 0 to 1"),
        ({"space": {"gamma": {"low": 0, "high": 1, "log": True}}}, "above 0"),
        ({"space": {"gamma": 0.9}}, "list of choices"),
        ({"space": {"tau": [0.1]}}, "ppo has no use for tau"),
        ({"space": {"steps": [1, 2]}}, "same for all trials"),
        ({"space": {"gamma": [0.9]}, "gamma": 0.8}, "hold it fixed"),
        ({"trials": 0}, "above 0"),
    ],
)
def test_mistakes_are_refused_before_any_trial(arguments, message):
    with pytest.raises(CanterError, match=message):
        canter.tune("CartPole-v1", **arguments)


@pytest.mark.slow
@pytest.mark.usefixtures("one_process", "no_plots")
def test_a_search_from_an_earlier_policy_leaves_its_network_alone():
    given = {"steps": 64, "num_envs": 1, "rollout_steps": 32, "batch_size": 8, "eval_every": 0}
    given |= {"final_episodes": 1, "env_backend": "gymnasium"}
    given["init_from"] = canter.train("CartPole-v1", hidden=[3], **given).run_dir
    canter.tune("CartPole-v1", trials=1, finalists=1, check_seeds=1, out="out", **given)
    assert "learning_rate" in trials()[0].params and "hidden" not in trials()[0].params


@pytest.mark.slow
@pytest.mark.usefixtures("one_process")
def test_best_yaml_has_what_the_winner_was_trained_with():
    """DQN's n_step would be 3, and the built-in space would draw more, but a bonus needs 1."""
    given = {"algo": "dqn", "bonus": "rnd", "steps": 64, "warmup_steps": 32, "hidden": [4]}
    given |= {"batch_size": 8, "eval_every": 0, "final_episodes": 1, "env_backend": "gymnasium"}
    found = canter.tune("CartPole-v1", trials=1, finalists=1, check_seeds=1, out="out", **given)
    assert "n_step" not in trials()[0].params
    trained = [read_file(file) for file in Path("out").glob("scores/*/config.yaml")]
    best = read_file(found.config)
    del best["preset"]
    assert any(all(own[name] == best[name] for name in best) for own in trained)


def test_a_draw_is_rounded_within_its_range():
    ranges = {
        "gamma": (0.9, 0.99999),
        "env_option.pressure": (101310.0, 101340.0),
        "tau": (0.1, 1.0),
    }
    space = read_space(
        {key: {"low": low, "high": high} for key, (low, high) in ranges.items()}, "sac"
    )
    drawn = {"gamma": 0.999961, "env_option.pressure": 101325.74, "tau": 0.123456}
    rounded = {"gamma": 0.99996, "env_option": {"pressure": 101325.7}, "tau": 0.1235}
    assert as_settings(drawn, space) == rounded
