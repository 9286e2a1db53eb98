"""The arithmetic and bookkeeping behind the published times. Nothing here is timed."""

import importlib
import math
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def script(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    monkeypatch.setattr("benchmarks.harness.kept.RESULTS", tmp_path)
    return importlib.import_module("benchmarks.scores.time_to_score")


def entrant(script, library, runs, seeds):
    races = [script.Race([], seconds, outcome) for seconds, outcome in runs]
    return script.Entrant(library, "ppo", races, seeds)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([(4, "reached"), (9, "reached"), (1, "reached")], (4, True)),
        ([(4, "reached"), (30, "stopped"), (1, "reached")], (4, True)),
        ([(4, "reached"), (2, "ended"), (1, "reached")], (4, True)),
        ([(4, "reached"), (30, "stopped"), (30, "stopped")], (30, False)),
        ([(30, "stopped"), (31, "stopped")], (30, False)),
        ([(4, "reached"), (2, "ended"), (3, "ended")], (math.inf, True)),
    ],
)
def test_a_median_of_three_claims_no_more_than_the_runs_show(script, runs, expected):
    assert script.median_seconds(entrant(script, "sb3", runs, 3)) == expected


def test_the_lead_is_over_the_faster_peer_and_rounded_down(script):
    canter = entrant(script, "canter", [(10, "reached")], 1)
    stopped, reached = [(30.1, "stopped")], [(29.6, "reached")]
    for runs, lead in (reached, "| 2.9x |"), (stopped, "| at least 3.0x |"):
        peers = [entrant(script, "sb3", stopped, 1), entrant(script, "sbx", runs, 1)]
        assert lead in script.table_row(script.Result(script.TASKS[0], canter, canter, peers))


def test_a_peer_runs_again_only_for_more_time_or_other_settings(script, monkeypatch):
    races, limits = importlib.import_module("benchmarks.scores.races"), []

    def stop_at_limit(command, threshold, limit, cache):
        limits.append(limit)
        return script.Race([], limit, "stopped")

    monkeypatch.setattr(races, "run_race", stop_at_limit)
    monkeypatch.setattr(races, "command_for", lambda *words: words)
    task = script.TASKS[0]
    for limit in (20, 20, 10, 30):
        races.peer_race(task, "sb3", "ppo", 0, limit)
    monkeypatch.setitem(races.ZOO, (task.env, "ppo"), races.ZOO[task.env, "ppo"]._replace(copies=2))
    races.peer_race(task, "sb3", "ppo", 0, 5)
    assert limits == [20, 30, 5]


def test_kept_results_are_dropped_when_the_code_changes(script, monkeypatch, tmp_path):
    kept = importlib.import_module("benchmarks.harness.kept")
    source = tmp_path / "code" / "native" / "kernels.c"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(kept, "CODE", [tmp_path / "code"])
    places = []
    for text in ("first", "second", "first"):
        source.write_text(text)
        kept.digest_of_code.cache_clear()
        places.append(kept.place_for("task", {"steps": 1}))
    assert places[0] == places[2] != places[1]


def test_a_peers_script_finds_its_imports_from_any_folder_and_without_canter(script, tmp_path):
    variables = importlib.import_module("benchmarks.harness.processes").child_environment(tmp_path)
    names = ("baselines", "defaults", "rejax", "rltools", "zoo")
    code = "; ".join(f"import benchmarks.peers.run_{name}" for name in names)
    # -S leaves out all installed packages.
    subprocess.run([sys.executable, "-S", "-c", code], env=variables, cwd=tmp_path, check=True)
