"""The collector of cycles is the user's too, so it must come back as it was."""

import gc
import weakref

import pytest

from canter.training.garbage import paused_to_import


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize("is_enabled", [True, False])
def test_a_failed_import_leaves_the_collector_as_it_was(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(ImportError), paused_to_import("absent"):
            assert not gc.isenabled()
            raise ImportError
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_garbage_from_an_import_can_still_be_collected():
    with paused_to_import("absent"):
        cycle = weakref.ref(Cycle())
    gc.collect()
    assert cycle() is None


def test_a_module_that_is_already_imported_pauses_nothing():
    with paused_to_import("gc"):
        assert gc.isenabled()
