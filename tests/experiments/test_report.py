import json
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from canter.cli.main import main
from canter.experiments.folder import ExperimentRecord
from canter.reports.charts import curve
from canter.reports.groups import compare
from canter.reports.listing import find_runs
from canter.reports.statistics import bootstrap_interval, interquartile_mean, interval
from canter.runs.folder import RunFolder
from canter.runs.logs import RunLog

MARKUP = "<img src=x onerror=alert(1)>\"'&$a$"


def write_run(path, score, seed, policy="default", last_step=100, **settings):
    """Its return at each step is that step times the score."""
    Path(path).mkdir(parents=True)
    result = None if score is None else {"by_policy": {policy: {"mean_return": score}}}
    config = {"env": "Toy-v0", "algo": "ppo", "seed": seed, **settings}
    folder = RunFolder.create(Path(path), config, policies={policy: []}, result=result)
    row = {"seconds": 10.0, "kl": 0.0123, "collect_seconds": 7.0, "learn_seconds": 2.0}
    with closing(RunLog(folder, row)) as log:
        steps = np.arange(0.5, last_step)
        log.write_episodes(policy, steps, steps / 10, steps * (score or 0), steps, steps)
        log.write_metrics(last_step, policy, row)


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean(np.array([-1e9, 1, 2, 3, 4, 10, 50, 0])) == 2.5
    assert interquartile_mean(np.array([1.0, 2, 9])) == 4


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    low, high = bootstrap_interval(np.random.default_rng(0).normal(size=(20, 200)))
    assert 0.9 <= ((low < 0) & (high > 0)).mean() <= 0.98


def test_runs_are_grouped_by_all_but_their_seed(capsys):
    for seed, score in enumerate([1, 2, 4, 100]):
        write_run(f"study/a/{seed}", score, seed, gamma=0.9, threads=seed + 1)
    write_run("study/b0", 7, 0, gamma=0.5, last_step=50)
    write_run("study/b1", 7, 1, gamma=0.5)
    write_run("study/b2", None, 2, gamma=0.5)
    write_run("study/c", -1, 0, env="Other-v0")
    write_run("others/a", 1, 0, env="/a/env.py:make")
    write_run("others/b", 1, 0, env="/b/env.py:make")
    assert [group.env for group in compare(find_runs(["others"]))] == [
        "/a/env.py:make",
        "/b/env.py:make",
    ]
    write_run("study/.hidden", 0, 0)
    assert main(["report", "study", "--json"]) == 0
    rows = [
        (r["env"], r["label"], r["score"], len(r["runs"]))
        for r in json.loads(capsys.readouterr().out)
    ]
    assert rows == [
        ("Other-v0", "ppo", -1, 1),
        ("Toy-v0", "ppo gamma=0.5", 7, 3),
        ("Toy-v0", "ppo gamma=0.9", 3, 4),
    ]
    page = Path("study/report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("(+1 unfinished)", "0.0123", "70%", "20%", ">gamma<"))

    points, (short, long) = curve(compare(find_runs(["study"]))[1], "step")
    np.testing.assert_allclose(long, 7 * points, atol=2)
    assert short[-1] == short[-5] == pytest.approx(7 * 49, abs=7)


@pytest.mark.posix
def test_a_name_with_markup_stays_text(capsys):
    write_run(f"{MARKUP}/{MARKUP}", 1, 0, MARKUP, env=MARKUP, env_option={MARKUP: MARKUP + "\x1b"})
    write_run(f"{MARKUP}/plain", 2, 0, MARKUP, env=MARKUP, env_option={MARKUP: 1})
    assert main(["report", MARKUP]) == 0 and "\x1b" not in capsys.readouterr().out
    texts, attributes = [], []

    class Reader(HTMLParser):
        handle_data = texts.append

        def handle_starttag(self, tag, pairs):
            assert tag not in ("script", "link", "a", "iframe")
            attributes.extend(pairs)

    Reader().feed(Path(MARKUP, "report.html").read_text(encoding="utf-8"))
    assert sum(MARKUP in text for text in texts) >= 8
    assert all(value.startswith("data:") for name, value in attributes if name == "src")
    assert not any(name.startswith("on") or MARKUP in str(value) for name, value in attributes)


def test_a_real_run_and_mistakes(trained_run, capsys):
    assert main(["report", str(trained_run.run_dir), "--out", "one.html"]) == 0
    assert "Explained variance" in Path("one.html").read_text(encoding="utf-8")
    assert (
        main(["report", "."]) == main(["report", str(trained_run.run_dir), "--out", "a.pdf"]) == 1
    )
    assert "holds no runs" in (err := capsys.readouterr().err) and ".html" in err


def change_record(path, **changes):
    RunFolder.open(path).update_record(**changes)


@pytest.mark.parametrize(
    ("settings", "record"),
    [
        ({}, {"unsaved": ["opponent"]}),
        ({}, {"unsaved": ["eval_env"]}),
        ({}, {"unsaved": ["hook"]}),
        ({}, {"encoder": True}),
        ({"env": None}, {}),
    ],
)
def test_runs_with_objects_from_python_are_never_averaged(settings, record):
    for seed, score in enumerate([1, 9]):
        write_run(f"all/{seed}", score, seed, **settings)
        change_record(f"all/{seed}", **record)
    Path("all/sweep.json").write_text('{"format_version": 2, "asked": {}}')  # It lists neither.
    assert sorted(group.score for group in compare(find_runs(["all"]))) == [1, 9]


def test_a_run_counts_as_what_it_was_trained_on():
    Path("env.py").touch()  # Resuming would take this for the file of either.
    for name, score in (("a", 1), ("b", 9)):
        write_run(f"moved/{name}", score, score, env=f"/{name}/env.py:make")
        write_run(f"edited/{name}", score, score, max_episode_steps=score)
        write_run(f"cloned/{name}", score, score)
    file = Path("edited/b/config.yaml")
    file.write_text(file.read_text().replace("max_episode_steps: 9", "max_episode_steps: 1"))
    change_record("cloned/a", imitation=True)
    for folder in ("moved", "edited", "cloned"):
        assert sorted(group.score for group in compare(find_runs([folder]))) == [1, 9]


def test_a_difference_of_task_shows_between_algorithms():
    write_run("all/a", 2, 0, env_option={"g": 5}, gamma=0.5)
    write_run("all/b", 1, 0, env_option={"g": 9}, gamma=0.9, algo="sac")
    labels = [group.label for group in compare(find_runs(["all"]))]
    assert labels == ["ppo env_option.g=5", "sac env_option.g=9"]


@pytest.mark.parametrize("count", [2, 3, 4])
def test_the_interval_of_a_few_runs_covers_the_truth_as_often_as_it_says(count):
    low, high = np.array([*map(interval, np.random.default_rng(0).normal(size=(999, count)))]).T
    assert 0.92 <= ((low < 0) & (high > 0)).mean() <= 0.97


@pytest.mark.parametrize(
    "record",
    [
        {"result": {"steps": 1}},
        {"result": {"by_policy": {"default": {"mean_return": "high"}}}},
        {"result": {"by_policy": {"default": {"mean_return": float("nan")}}}},
        {"result": {"by_policy": {}, "info": [1]}},
        {"unsaved": 3},
    ],
)
def test_odd_values_in_a_record_are_named(record, capsys):
    write_run("run", 1, 0)
    change_record("run", **record)
    assert main(["report", "run"]) == 1 and "run.json is damaged" in capsys.readouterr().err


def test_a_curve_leaves_out_what_cannot_be_drawn_and_sorts_the_rest():
    write_run("run", 1, 0)
    rows = "3,default,6\n1,default,2\ninf,default,1\n2,default,1e308\n"
    Path("run/episodes.csv").write_text(f"step,policy,return\n{rows}")
    points, values = curve(compare(find_runs(["run"]))[0], "step")
    assert (points.tolist(), values.tolist()) == ([2], [[4]])


@pytest.mark.parametrize(("is_edited", "sizes"), [(False, [(1, 1)]), (True, [(1, 0), (0, 1)])])
def test_a_run_that_saved_nothing_has_another_version_only_after_an_edit(is_edited, sizes):
    """A sweep's digest is of the file alone. A run's own is another, which covers imports too."""
    write_run("study/ppo,seed=0", 1, 0, env=f"{Path('games.py').absolute()}:Match")
    asked = {"env": "games.py:Match", "algo": "ppo", "seed": 0, "env_file_sha256": "a" * 64}
    failed = asked | {"seed": 1} | ({"env_file_sha256": "b" * 64} if is_edited else {})
    record = ExperimentRecord(Path("study/sweep.json"), "sweep")
    record.record({"ppo,seed=0": asked, "ppo,seed=1": failed})
    groups = compare(find_runs(["study"]))
    assert [(len(group.members), len(group.absent)) for group in groups] == sizes
    assert all(("env_file_version" in group.label) == is_edited for group in groups)
