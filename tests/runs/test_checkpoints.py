import gc
import tempfile
import weakref
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canter import CanterError
from canter.runs.checkpoints import read_checkpoint, save_checkpoint
from canter.runs.folder import RunFolder
from canter.runs.logs import as_text
from canter.runs.tensor_files import read_tensors, write_tensors

SNAPSHOT = {
    "a/b": {"x": np.arange(6, dtype=np.float32).reshape(2, 3).T, "none": None},
    "a": {"b/x": np.array(True), "empty": np.zeros((0, 2)), "best": -np.inf},
}


def test_an_archive_reads_back_the_same():
    write_tensors(Path("file"), SNAPSHOT)
    np.testing.assert_equal(read_tensors(Path("file")), SNAPSHOT)


def test_writing_keeps_no_hold_on_the_arrays():
    """JAX would copy the whole replay buffer at the next update."""
    snapshot = {"state": {"replay": np.zeros(3)}}
    array = weakref.ref(snapshot["state"]["replay"])
    gc.disable()
    try:
        write_tensors(Path("file"), snapshot)
        del snapshot
        assert array() is None
    finally:
        gc.enable()


@settings(max_examples=400)
@given(st.floats(0, 1), st.integers(0, 9), st.binary(max_size=9))
def test_any_damage_is_noticed_or_harmless(place, removed, inserted):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file")
        write_tensors(path, SNAPSHOT)
        content = bytearray(path.read_bytes())
        start = int(place * len(content))
        content[start : start + removed] = inserted[:removed] if place < 0.9 else inserted
        path.write_bytes(content)
        try:
            read = read_tensors(path)
        except CanterError as error:
            assert "is damaged" in str(error)
        else:
            np.testing.assert_equal(read, SNAPSHOT)


def test_old_checkpoints_are_pruned_and_a_damaged_one_is_fallen_back_from():
    folder, warnings = RunFolder("run", {}), []
    for steps in (9, 10, 11):
        save_checkpoint(folder, steps, {"steps": steps})
    older, newest = sorted(folder.checkpoint_folder.iterdir())
    assert read_checkpoint(folder, warnings.append) == {"steps": 11} and not warnings
    newest.write_bytes(newest.read_bytes().replace(b"11", b"12"))
    assert read_checkpoint(folder, warnings.append) == {"steps": 10}
    assert newest.name in warnings[0] and f"Falling back to {older.name}" in warnings[0]
    older.write_bytes(b"")
    with pytest.raises(CanterError, match="No whole checkpoint"):
        read_checkpoint(folder, warnings.append)


@pytest.mark.parametrize("name", ["=1+1", "@x", "-2", "'quoted"])
def test_a_name_is_no_formula_in_a_csv_file(name):
    assert as_text(name) == f"'{name}" and as_text("red") == "red"
