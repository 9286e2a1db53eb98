"""The real libraries, offline and on local files."""

import sys
from pathlib import Path

import pytest
from shop import Shop
from support import train_tiny

import canter
from canter.runs.folder import RunFolder
from canter.training.hooks.trackers import Tracker

pytestmark = pytest.mark.slow


def test_mlflow_gets_one_run_across_a_resume(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path.as_posix()}/mlflow.db")
    import mlflow

    train_tiny(Shop, tracker="mlflow", out="first", steps=64, env_option={"price": 2})
    canter.resume("first", steps=96)
    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("canter").experiment_id])
    assert (run.info.run_name, run.info.status) == ("first", "FINISHED")
    assert run.data.params["env_option.price"] == "2" and run.data.tags["resumed.steps"] == "96"
    history = client.get_metric_history(run.info.run_id, "info/profit")
    assert [(point.step, point.value) for point in history] == [(32, 8), (64, 8), (96, 8)]
    assert run.data.metrics["final/mean_return"] == 8 and "Warning" not in capsys.readouterr().err
    assert run.data.metrics["mean_return"] == run.data.metrics["episodes/mean_return"] == 8
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["curve.png"]

    monkeypatch.setattr(mlflow.MlflowClient, "log_artifact", lambda *_: 1 / 0)
    assert canter.resume("first", steps=128).steps == 128
    assert "mlflow has missed some results" in capsys.readouterr().err


def test_wandb_gets_the_settings_the_metrics_and_the_curve(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for place in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{place}_DIR", str(tmp_path))
    import wandb

    train_tiny(Shop, tracker="wandb", steps=64, gamma=0.875)
    wandb.teardown()
    (folder,) = Path("wandb").glob("offline-run-*")
    sent = next(folder.glob("*.wandb")).read_bytes()
    assert all(text in sent for text in (b"0.875", b"info/profit", b"final/mean_return"))
    assert list(folder.glob("files/media/images/curve*.png"))
    assert "Warning" not in capsys.readouterr().err


def test_a_missing_library_is_named_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(canter.CanterError, match="needs Canter's 'wandb' extra"):
        train_tiny(Shop, tracker="wandb")


ODD_NAMES = ["%" * 99, "%" * 98 + "&", "日" * 99, "a%", "a_25_", "..a", "b/./c", "b//c", "\udcff"]


def start_tracker(kind, said):
    options = dict.fromkeys(ODD_NAMES[:-1], "x" * 7000) | {
        "link": "wandb-artifact://",
        "b": b"\xff",
    }
    config = {"env": "Toy-v0", "gamma": 0.875, "env_option": options}
    folder = RunFolder.create(Path("run"), config, policies={"default": []})
    return Tracker(kind, folder, said.append)


def test_mlflow_takes_any_name_and_a_bad_value_costs_only_itself(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRUNCATE_LONG_VALUES", "false")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path.as_posix()}/mlflow.db")
    import mlflow

    tracker = start_tracker("mlflow", said := [])
    tracker.log(1, {name: number for number, name in enumerate(ODD_NAMES)})
    assert not said
    tracker.log(2, {"bad": 10**400, "good": 9})
    found = mlflow.MlflowClient().get_run(RunFolder.open("run").record["trackers"]["mlflow"]).data
    assert sorted(found.metrics.values()) == list(range(10)) and len(said) == 1
    assert list(found.params.values()).count("x" * 6000) == 8 and found.params["gamma"] == "0.875"


def test_wandb_takes_any_name_and_setting(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for place in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{place}_DIR", str(tmp_path))
    import wandb

    tracker = start_tracker("wandb", said := [])
    tracker.log(1, dict.fromkeys([*ODD_NAMES, "the/last"], 1.0))
    tracker.close()
    wandb.teardown()
    assert b"the/last" in next(Path("wandb").glob("offline-run-*/*.wandb")).read_bytes()
    assert not said
