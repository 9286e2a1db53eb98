"""Runs that a release saved still load, act as they did, and resume."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from released import RUNS, SWEEP, actions_of, folder_of, observation_spaces, play, unity_command
from support import read_csv

import canter
from canter.cli.main import main

pytestmark = [
    pytest.mark.usefixtures("no_plots", "quick_compiling"),
    pytest.mark.filterwarnings("ignore:.*masks", "error:.*has no effect"),
]
each_format = pytest.mark.parametrize("version", RUNS)


def copy_of(name, version=1):
    return Path(shutil.copytree(folder_of(version) / name, name))


def settings_of(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def assert_carried_on(run, steps_before, steps):
    logged = [int(row["step"]) for row in read_csv(run / "metrics.csv")]
    assert steps_before in logged and logged == sorted(logged) and logged[-1] == steps


@pytest.mark.parametrize(
    ("version", "name"), [(each, name) for each in RUNS for name in observation_spaces(each)]
)
def test_policies_act_as_they_did(version, name):
    then = json.loads((folder_of(version) / "actions.json").read_text())[name]
    now = actions_of(folder_of(version) / name, observation_spaces(version)[name])
    assert now.keys() == then.keys()
    for policy in then:
        np.testing.assert_allclose(now[policy], then[policy], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "td3"])
def test_a_compiled_run_acts_and_resumes(algo):
    run = copy_of(algo)
    action = float((run / "action.txt").read_text())
    assert canter.load(run).act([1, 0, 0.5])[0] == pytest.approx(action, abs=1e-5)
    assert canter.resume(run, steps=96).steps == 96
    assert_carried_on(run, 64, 96)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "name"), [(each, name) for each in RUNS for name in RUNS[each]]
)
def test_a_run_resumes_with_the_network_and_the_values_that_it_had(version, name):
    run, (env, _, policies) = copy_of(name, version), RUNS[version][name]
    before, had = json.loads((run / "run.json").read_text())["result"]["steps"], settings_of(run)
    assert_carried_on(run, before, canter.resume(run, steps=64, env=env).steps)
    had.pop("image_detection", None)  # The policy's leaves now say that.
    changed = {key for key, value in had.items() if settings_of(run)[key] != value}
    assert changed <= {"steps", "instruction_set"}  # This processor may have other instructions.
    for policy in policies:
        saved = folder_of(version) / name
        then, now = (canter.load(each, "last", name=policy) for each in (saved, run))
        had_then = then._architecture
        if had_then.critic_kind == "none":  # It saved no critic's weights.
            had_then = replace(had_then, critic_kind=now._architecture.critic_kind)
        assert now._architecture.without_kernels() == had_then.without_kernels()
        moved = [np.abs(now._weights[key] - then._weights[key]).max() for key in ["head.weight"]]
        assert 0 < max(moved) < 0.05


@pytest.mark.slow
def test_a_new_run_starts_from_one_that_read_a_table_as_an_image():
    env, settings, _ = RUNS[1]["a2c-table"]
    settings = settings | {"num_envs": 2, "rollout_steps": 8, "final_episodes": 1}
    run = canter.train(env, init_from=folder_of(1) / "a2c-table", steps=16, **settings)
    assert run.policy._architecture.observations.images


@pytest.mark.slow
@each_format
def test_an_agent_carries_on(version):
    agent = canter.Agent.load(run := copy_of("agent", version))
    before = agent.policy._weights["head.weight"]
    play(agent, 10)  # Six steps were waiting, so these fill a rollout.
    agent.save(run)
    assert canter.Agent.load(run).steps == 48
    assert (canter.load(run, "last")._weights["head.weight"] != before).any()


@pytest.mark.slow
@each_format
def test_unity_results_resume(version):
    run = copy_of("unity", version)
    assert main([*unity_command(150), "--resume"]) == 0
    assert_carried_on(run / "Basic", 100, 150)
    assert (run / "Basic" / "Basic-150.onnx").exists()


@pytest.mark.slow
@each_format
def test_a_sweep_is_reported_and_carried_on(version):
    study = copy_of("sweep", version)
    assert main(["report", str(study)]) == 0
    finished = canter.sweep("Pendulum-v1", steps=32, out=study, **SWEEP)
    assert [run.seconds for run in finished] == [0, 0]
    (longer,) = canter.sweep("Pendulum-v1", steps=64, out=study, **SWEEP | {"seeds": "1"})
    assert_carried_on(longer.run_dir, 32, 64)


@pytest.mark.slow
def test_a_run_from_logs_is_carried_on_and_exported():
    run = copy_of("offline", 3)
    had = settings_of(run)
    assert canter.resume(run, steps=100).steps == 100
    changed = {key for key, value in had.items() if settings_of(run)[key] != value}
    assert changed <= {"steps", "instruction_set"}
    assert canter.load(run).act({"level": 0.5}).shape == (1,)
    assert canter.export(canter.load(folder_of(3) / "offline"), "a.onnx").stat().st_size


@pytest.mark.slow
def test_a_new_run_starts_from_a_clone():
    clone = folder_of(3) / "clone"
    run = canter.train("CartPole-v1", init_from=clone, steps=16, num_envs=2, rollout_steps=8)
    then, now = (canter.load(own, "last")._weights["head.weight"] for own in (clone, run.run_dir))
    assert np.abs(now - then).max() < 0.05
