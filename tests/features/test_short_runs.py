"""The shortest trainings from end to end, and what they leave of the caller's process."""

import gc

import pytest
from support import TINY_TD3, Counter, read_csv, same_weights, train_tiny

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.mark.parametrize("settings", [{"algo": "ppo"}, TINY_TD3], ids=["on-policy", "off-policy"])
def test_a_short_run_updates_its_policy_and_is_scored(settings):
    train_tiny(Counter, out="begun", steps=32, **settings)
    run = train_tiny(Counter, out="run", steps=128, **settings)
    assert (run.steps, run.mean_return) == (128, 3) and not same_weights("run", "begun")
    assert read_csv(run.run_dir / "metrics.csv")[-1]["step"] == "128"


def collector_settings():
    return gc.get_threshold(), gc.get_freeze_count(), gc.isenabled()


@pytest.fixture
def restored_collector():
    thresholds, _, was_enabled = collector_settings()
    yield
    gc.set_threshold(*thresholds)
    (gc.enable if was_enabled else gc.disable)()


@pytest.mark.parametrize("switch", [gc.enable, gc.disable])
def test_the_callers_garbage_collector_is_left_alone(switch, restored_collector):
    gc.collect()  # Python 3.12 counts its immortal objects as frozen, once a collection meets them.
    gc.set_threshold(1234, 11, 12)
    switch()
    before, during = collector_settings(), set()
    train_tiny(Counter, steps=64, callback=lambda _: during.add(collector_settings()))
    assert during == {before} and collector_settings() == before
