from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces
from support import UNIT, random_policy

import canter
from canter.cli.main import main
from canter.exporting.graph import Graph


def test_the_command_writes_a_model_that_acts_as_the_policy_does(trained_run):
    assert main(["export", str(trained_run.run_dir), "--out", "out/policy.onnx"]) == 0
    onnx.checker.check_model("out/policy.onnx", full_check=True)
    session = onnxruntime.InferenceSession("out/policy.onnx")
    (given,), (taken,) = session.get_inputs(), session.get_outputs()
    assert (given.name, given.type, given.shape) == ("observation", "tensor(float)", ["batch", 4])
    assert (taken.name, taken.type, taken.shape) == ("action", "tensor(int64)", ["batch"])
    rng = np.random.default_rng(0)
    observations = np.float32(rng.normal(size=(1000, 4)) * rng.choice([0.1, 1e6], (1000, 1)))
    (actions,) = session.run(None, {"observation": observations})
    assert (actions == trained_run.policy.act_batch(observations)).all() and 0 < actions.mean() < 1


def test_nested_spaces_name_their_ports_by_path():
    observations = spaces.Dict({"arm": spaces.Tuple([UNIT, spaces.Discrete(2)])})
    actions = spaces.Dict({"grip": spaces.Discrete(2), "move": UNIT})
    canter.export(random_policy(observations, actions, separate_mask=True), "policy.onnx")
    graph = onnx.load("policy.onnx").graph
    assert [port.name for port in (*graph.input, *graph.output)] == [
        *("observation.arm.0", "observation.arm.1", "action_mask", "action.grip", "action.move")
    ]


@pytest.mark.parametrize("action_space", [spaces.Box(-1, 1, (2,)), spaces.Discrete(9)])
def test_a_model_that_disagrees_is_not_written(action_space, monkeypatch):
    monkeypatch.setattr(Graph, "clip", lambda self, tensor, low, high: tensor)
    with pytest.raises(canter.CanterError, match="does not act as the policy does"):
        canter.export(random_policy(spaces.Box(-9, 9, (5,)), action_space), "policy.onnx")
    assert not list(Path().iterdir())
