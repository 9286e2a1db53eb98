"""The results folder of `canter unity`: writing it, resuming it and starting from it."""

from pathlib import Path

import numpy as np
import pytest
from unity_support import BASIC, command, reported, tags

import canter
from canter.cli.main import main

pytestmark = pytest.mark.usefixtures("no_plots")

CURRICULUM = """
environment_parameters:
  wall:
    curriculum:
      - value: 1
        completion_criteria:
          {behavior: Basic, measure: progress, threshold: 0.5, require_reset: true}
      - value: 2
"""


def packages(folder):
    return {canter.load(folder, which)._architecture.unity_package for which in ("best", "last")}


def test_a_runs_whole_life(capsys):
    def fails_with(message, words):
        return main(words) == 1 and message in capsys.readouterr().err

    first = BASIC.format(steps=600) + CURRICULUM
    assert fails_with("holds none", command(first, "Basic", "--resume"))
    assert fails_with(
        "Did you mean Basic", command(first, "Basic", "--env-args --behavior-name Basik")
    )
    assert not Path("results/ppo").exists()
    Path("report.jsonl").unlink()

    assert main(command(first, "Basic", "--env-args --fault crash --fault-once once")) == 0
    assert "Unlike mlagents-learn" in (err := capsys.readouterr().err) and "restarted" in err
    assert [each["value"] for each in reported("parameter")] == [1, 1, 2]
    assert len(reported("reset")) == 3
    models = sorted(map(str, Path("results/ppo").rglob("*.onnx")))
    assert [Path(model).stem for model in models] == ["Basic", "Basic-400", "Basic-600"]
    assert Path(models[0]).read_bytes() == Path(models[2]).read_bytes()
    assert fails_with("--resume", command(first, "Basic"))
    assert fails_with("canter unity", ["resume", "results/ppo"])
    assert fails_with("whole log is in", command(first, "Basic", "--force --env-args --fault exit"))
    wider = first.replace("hidden_units: 8", "hidden_units: 9")
    assert fails_with("hidden_units 8, which cannot change", command(wider, "Basic", "--resume"))
    assert packages("results/ppo") == {"3.0.0"}
    Path(models[0]).unlink()
    words = "unity results/ppo/configuration.yaml --resume --env-args --package-version 2.0.1"
    assert main(words.split()) == 0 and "has reached its max_steps" in capsys.readouterr().err
    assert packages("results/ppo") == {"2.0.1"} and Path(models[0]).exists()

    assert main(command(BASIC.format(steps=1000) + CURRICULUM, "Basic", "--resume")) == 0
    assert reported("parameter")[-1]["value"] == 2 and packages("results/ppo") == {"3.0.0"}
    found = tags("results/ppo/Basic")
    assert found["Environment/Lesson Number/wall"] == {200: 0, 400: 0, 600: 1, 800: 1, 1000: 1}

    words = "--run-id second --initialize-from ppo"
    assert main(command(BASIC.format(steps=50), "Basic", words)) == 0  # Too short for an update.
    old, new = (canter.load(f"results/{name}", "last")._weights for name in ("ppo", "second"))
    np.testing.assert_equal(new, old)
