import json
import shutil
import struct
from pathlib import Path

import pytest
from support import read_csv
from tensorboardX.proto.event_pb2 import Event

import canter
from canter import CanterError
from canter.runs.folder import RunFolder
from canter.runs.plots import plot_runs
from canter.system.files import file_name


@pytest.fixture
def copy(trained_run):
    return Path(shutil.copytree(trained_run.run_dir, "copy"))


def test_the_logs_agree_with_each_other(trained_run):
    metrics = read_csv(trained_run.run_dir / "metrics.csv")
    episodes = read_csv(trained_run.run_dir / "episodes.csv")
    steps = [int(row["step"]) for row in metrics]
    assert steps == sorted(set(steps)) and steps[-1] == trained_run.steps
    assert int(metrics[-1]["episodes"]) == len(episodes)
    assert all(row["return"] == row["length"] for row in episodes)
    recent = [float(row["return"]) for row in episodes[-100:]]
    assert float(metrics[-1]["mean_return"]) == pytest.approx(sum(recent) / 100)


def test_tensorboard_events_hold_the_metrics(trained_run):
    (file,) = (trained_run.run_dir / "tensorboard").iterdir()
    content, logged = file.read_bytes(), {}
    while content:  # Each record is a length, a checksum, an event and another checksum.
        (length,) = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        for value in event.summary.value:
            if value.tag == "eval/eval_return":
                logged[event.step] = value.simple_value
    rows = read_csv(trained_run.run_dir / "metrics.csv")
    expected = {int(row["step"]): float(row["eval_return"]) for row in rows if row["eval_return"]}
    assert len(logged) > 1 and logged == pytest.approx(expected)


def test_a_run_has_its_curve(trained_run):
    assert (trained_run.run_dir / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_names_stay_text_in_a_plot(trained_run, copy):
    odd = copy.rename("_$nonsense^^{$")
    plot_runs([RunFolder.open(odd), RunFolder.open(trained_run.run_dir)], Path("both.svg"))
    picture = Path("both.svg").read_text(encoding="utf-8")
    assert f"<!-- {odd} -->" in picture and "<!-- pole -->" in picture


def test_names_stay_inside_the_folder():
    names = ["..", "../x", "/x", "a.b", "a%2Eb", "", "é"]
    assert len({*map(file_name, names)}) == len(names)
    assert all(
        Path("in", file_name(name)).resolve().parent == Path("in").resolve() for name in names
    )


def test_what_is_no_run_is_refused(copy):
    with pytest.raises(CanterError, match="no folder"):
        canter.load("nowhere")
    with pytest.raises(CanterError, match=r"not a Canter run.*Did you mean copy"):
        canter.load(".")
    with pytest.raises(CanterError, match="one of best, last"):
        canter.load(copy, which="first")


def test_a_newer_format_is_refused(copy):
    (copy / "run.json").write_text(json.dumps({"format": "canter-run", "format_version": 99}))
    with pytest.raises(CanterError, match=r"format version 99.*Upgrade"):
        canter.load(copy)


def test_a_damaged_policy_is_named(copy):
    best = copy / "policies/default/best.safetensors"
    best.write_bytes(best.read_bytes()[:-9])
    with pytest.raises(CanterError, match=r"best\.safetensors is damaged"):
        canter.load(copy)
    assert canter.load(copy, which="last").act([0, 0, 0.2, 1]) == 1
