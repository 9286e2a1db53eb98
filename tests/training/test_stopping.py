"""What ends a run before its total of steps."""

import pytest
from support import SHORT_PENDULUM, TINY, Counter, read_csv, train_tiny

import canter
from canter.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_stopping_by_episodes(backend):
    settings = SHORT_PENDULUM | {"env_backend": backend, "log_every": 10_000}
    run = canter.train(episodes=10, **TINY, **settings)
    assert len(read_csv(run.run_dir / "episodes.csv")) == 10 and run.steps == 224
    rate = float(read_csv(run.run_dir / "metrics.csv")[-1]["learning_rate"])
    assert rate == pytest.approx(1e-3 * (1 - 8 / 10)), "the schedule follows the episodes"


@pytest.mark.parametrize(
    ("eval_every", "target", "steps"), [(64, 3, 64), (64, 3.5, 640), (0, 3, 320)]
)
def test_stopping_at_a_target(eval_every, target, steps):
    assert (
        train_tiny(Counter, steps=640, eval_every=eval_every, target_return=target).steps == steps
    )


@pytest.mark.parametrize(("target", "kept"), [(3, None), (3.5, 3.5)])
def test_a_new_total_lifts_a_target_only_if_it_was_reached(target, kept):
    run = train_tiny(Counter, steps=128, eval_every=64, target_return=target)
    assert canter.resume(run.run_dir, steps=320, env=Counter, quiet=True).steps == 320
    assert RunFolder.open(run.run_dir).read_config().get("target_return") == kept


def test_a_callback_gets_each_row_and_can_stop_the_run():
    seen = []

    def callback(metrics):
        seen.append(metrics)
        return metrics["step"] >= 96

    run = train_tiny(Counter, callback=callback, eval_every=10_000)
    rows = read_csv(run.run_dir / "metrics.csv")
    assert [row["step"] for row in seen] == [32, 64, 96] and run.steps == 96
    assert seen[-1].keys() == rows[-1].keys() and rows[-1]["eval_return"] == "3"
