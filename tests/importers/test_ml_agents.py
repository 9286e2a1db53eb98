import shutil
from pathlib import Path

import numpy as np
import pytest
from support import run_command
from unity_support import command

import canter

SAVED = Path(__file__).with_name("fixtures") / "ml_agents"
BEHAVIORS = {path.parent.name: path.parent for path in sorted(SAVED.glob("*/*/checkpoint.pt"))}
CONFIG = """
behaviors:
  3DBall:
    trainer_type: {trainer}
    max_steps: {steps}
    hyperparameters: {{buffer_size: 100, batch_size: 50, learning_rate: 1.0e-12}}
    network_settings: {{hidden_units: 8, num_layers: 2, normalize: true}}
    reward_signals: {{extrinsic: {{strength: 2}}}}
    {more}
"""


def error_of(model, behavior):
    from benchmarks.harness.replaying import ml_agents_error

    return ml_agents_error(BEHAVIORS[behavior].with_suffix(".onnx"), model, behavior == "Soft")


@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_an_import_exports_as_a_model_that_acts_as_its_own(behavior):
    run = canter.import_model(BEHAVIORS[behavior])
    assert error_of(canter.export(run.run_dir, "game.onnx"), behavior) < 1e-5
    assert run.policy.gamma == 0.95 and list(run.policies) == [behavior]
    if (file := BEHAVIORS[behavior].with_name("value.txt")).exists():
        leaves = run.policy._architecture.observations.leaves
        seen = tuple(np.full(leaf.shape, 51 if leaf.dtype == "uint8" else 0.2) for leaf in leaves)
        assert run.policy.value(seen) == pytest.approx(float(file.read_text()), abs=1e-5)


def test_without_its_model_a_checkpoint_imports_only_if_it_shows_its_sensors(copy_of):
    for name in ("soft", "hybrid"):
        next(copy_of(f"ml_agents/{name}", name).glob("*.onnx")).unlink()
    canter.export(canter.import_model("soft/Soft/checkpoint.pt").policy, "game.onnx")
    assert error_of("game.onnx", "Soft") < 1e-5
    with pytest.raises(canter.CanterError, match="does not record the shapes of its sensors"):
        canter.import_model("hybrid/Hybrid")


def test_a_value_whose_scale_is_unknown_is_refused(copy_of):
    config = copy_of("ml_agents/ball") / "configuration.yaml"
    config.write_text(config.read_text() + "env_settings:\n  env_args:\n  - 8,8\n")
    assert canter.import_model("saved/Ball").policy.gamma == 0.95
    config.unlink()
    with pytest.raises(canter.CanterError, match="how its rewards were scaled"):
        canter.import_model("saved/Ball").policy.value((np.zeros(8),))


@pytest.mark.parametrize(
    ("path", "settings", "message"),
    [
        ("ball", {}, "It holds .*Ball"),
        ("ball/Ball.onnx", {}, "is an exported model"),
        ("ball/Ball", {"frame_stack": 2}, "has no use for frame_stack"),
        ("ball/Ball", {"env": "Pendulum-v1"}, "but the game has Box"),
    ],
)
def test_a_mistake_is_named(path, settings, message):
    with pytest.raises(canter.CanterError, match=message):
        canter.import_model(SAVED / path, **settings)


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize("way", ["initialize_from", "init_path", "bare name", "imported"])
def test_a_game_trains_on_from_the_results_as_they_are_and_resumes_without_them(way, copy_of):
    first = copy_of("ml_agents/ball", "results/first")
    (first / "Ball").rename(first / "3DBall")
    if way == "imported":
        canter.import_model(first / "3DBall", out="imported")
    path = {"init_path": first / "3DBall", "bare name": "checkpoint.pt", "imported": "imported"}
    more = f"init_path: {path[way]}" if way in path else ""
    flags = "--initialize-from first" * (way in ("initialize_from", "bare name"))
    done = run_command(command(CONFIG.format(trainer="ppo", steps=300, more=more), "3DBall", flags))
    assert done.status == 0 and "Warning" not in done.err, done.err
    shutil.rmtree(first)
    done = run_command(
        command(CONFIG.format(trainer="ppo", steps=600, more=""), "3DBall", "--resume")
    )
    assert done.status == 0, done.err
    assert error_of("results/ppo/3DBall.onnx", "Ball") < 1e-4
    value = canter.load("results/ppo", "last").value((np.full(8, 0.2),))
    assert value == pytest.approx(float((SAVED / "ball/value.txt").read_text()), abs=1e-4)


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(
    ("behavior", "trainer", "message"),
    [("Ball", "sac", "whose outputs sac cannot use"), ("Team", "ppo", "but the game has")],
)
def test_a_checkpoint_that_does_not_suit_the_game_is_refused(behavior, trainer, message):
    config = CONFIG.format(trainer=trainer, steps=300, more=f"init_path: {BEHAVIORS[behavior]}")
    assert message in run_command(command(config, "3DBall")).err
