"""Whatever has happened to a log, a resumed run has one that can be read."""

from contextlib import closing
from pathlib import Path

import pytest

from canter.runs.checkpoints import read_checkpoint
from canter.runs.folder import RunFolder
from canter.runs.logs import CUT_COLUMN, RunLog, read_rows
from canter.runs.plots import draw_curve
from canter.runs.tensorboard import whole_records

LAST_STEPS = {"episodes": 3, "metrics": 3}
EVENTS = Path("run/tensorboard/events.out.tfevents.canter")


def write(log, steps):
    for step in steps:
        log.write_episodes("a", [step], [0.5], [step + 0.25], [1], [float("nan")])
        log.write_metrics(step, "a", {"return": step + 0.25})


def resumed(damage, name, has_checksums=True):
    """The checkpoint is at step 3, and step 4 is taken twice."""
    folder = RunFolder.create(Path("run"), {}, policies={"a": []})
    with closing(RunLog(folder, ["return"])) as log:
        write(log, [1, 2, 3])
        lengths = {key: n for key, n in log.sync().items() if has_checksums or "crc" not in key}
        write(log, [4])
    file = Path("run", name)
    content = damage(file.read_bytes())
    file.unlink() if content is None else file.write_bytes(content)
    with closing(RunLog(folder, ["return"], lengths, LAST_STEPS)) as log:
        write(log, [4])
    return log.problems, content


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("name", ["episodes.csv", "metrics.csv"])
@pytest.mark.parametrize(
    ("damage", "steps", "is_kept_aside"),
    [
        (lambda text: text, [1, 2, 3, 4], False),
        (lambda text: None, [4], False),
        (lambda text: text[:9], [4], False),
        (lambda text: text[: text.index(b"3.25") + 2], [1, 2, 4], False),
        (lambda text: text.replace(b"2.25", b"\xff\0\0\0"), [1, 3, 4], True),
        (lambda text: b"\xef\xbb\xbf" + text.replace(b"\r", b""), [1, 2, 3, 4], True),
        (lambda text: text.replace(b"\r", b",mine\r", 1).replace(b"\r\n", b",\r\n"), [4], True),
        (lambda text: text.replace(b"\r\n", b",7\r\n"), [1, 2, 3, 4], True),
        (lambda text: text.replace(b",", b";").replace(b".", b","), [4], True),
        (lambda text: text.decode().encode("utf-16"), [4], True),
    ],
)
def test_a_table_goes_on_from_its_sound_rows(damage, steps, is_kept_aside, name, has_checksums):
    problems, content = resumed(damage, name, has_checksums)
    rows = list(read_rows(Path("run", name), "a", "step", "return"))
    assert rows == [(step, step + 0.25) for step in steps]
    assert [file.read_bytes() for file in Path("run").glob("*-old-*")] == [content] * is_kept_aside
    assert len(problems) == (is_kept_aside or len(steps) < 4)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:70], lambda b: b[:60] + b"?" + b[61:], bytes.title]
)
def test_events_go_on_from_the_last_whole_record(damage):
    (problem,), _ = resumed(damage, EVENTS.relative_to("run"))
    assert "events are missing" in problem
    assert whole_records(EVENTS.read_bytes()) == EVENTS.read_bytes()


def test_the_whole_logs_of_format_1_are_left_as_they_are(old):
    before = old.metrics_file.read_bytes(), old.episodes_file.read_bytes()
    lengths = read_checkpoint(old, print)["log_lengths"]
    with closing(RunLog(old, ["kl"], lengths, dict.fromkeys(LAST_STEPS, 64))) as log:
        assert not log.problems
    assert (old.metrics_file.read_bytes(), old.episodes_file.read_bytes()) == before


def test_rows_that_cannot_be_read_are_left_out_with_a_warning(old):
    content = old.episodes_file.read_bytes()
    old.episodes_file.write_bytes(content + b"70,default,0.1,x,1,\r\n71,def72,default\r\n73,d")
    with pytest.warns(UserWarning, match="episodes.csv has rows that cannot be read"):
        assert len(list(read_rows(old.episodes_file, "default", "return"))) == 6


def test_a_curve_that_cannot_be_drawn_is_a_warning(old):
    old.episodes_file.unlink()
    said = []
    draw_curve(old, said.append)
    assert "curve was not drawn" in said[0] and "episodes.csv" in said[0]


@pytest.mark.parametrize("column", ["info/height", CUT_COLUMN])
def test_a_column_that_came_after_the_checkpoint_is_no_edit(column):
    folder = RunFolder.create(Path("run"), {}, policies={"a": []})
    with closing(RunLog(folder, ["return"])) as log:
        write(log, [1, 2, 3])
        lengths, before = log.sync(), folder.metrics_file.read_bytes()
        log.write_metrics(4, "a", {"return": 0.0, column: 2})
    with closing(RunLog(folder, ["return"], lengths, LAST_STEPS)) as log:
        assert not log.problems
    assert folder.metrics_file.read_bytes() == before


@pytest.mark.parametrize("column", ["info/height", CUT_COLUMN])
def test_a_repair_keeps_a_column_that_came_during_the_run(column):
    folder = RunFolder.create(Path("run"), {}, policies={"a": []})
    with closing(RunLog(folder, ["return"])) as log:
        log.write_metrics(1, "a", {"return": 0.0, column: 2})
        write(log, [2, 3])
        lengths = log.sync()
    folder.metrics_file.write_bytes(folder.metrics_file.read_bytes()[:-5])
    RunLog(folder, ["return"], lengths, LAST_STEPS).close()
    assert list(read_rows(folder.metrics_file, "a", column)) == [(2,)]
