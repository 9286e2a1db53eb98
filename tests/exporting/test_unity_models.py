import warnings
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from unity_support import DATA, needs_data

import canter
from canter.envs.unity.agents import ActionSpec
from canter.exporting.api import checked_model
from canter.policy.architecture import Architecture
from canter.policy.blocks.dense import GoalDense, fan_in
from canter.policy.blocks.stacks import Stack
from canter.policy.observations import Inputs
from canter.policy.spaces import Group, Leaf

# Those in Unity's own models, and Tanh, which Sentis lists and TD3 and SAC cannot do without.
OPERATORS = """
    Add ArgMax Cast Clip Concat Constant Conv Div Exp Gemm Identity LeakyRelu Less Log MatMul Mul
    Multinomial Pow RandomNormalLike ReduceMean ReduceSum Relu Reshape Sigmoid Slice Softmax Sqrt
    Squeeze Sub Transpose Unsqueeze Tanh
"""


def sensor(*shape):
    if len(shape) == 3:
        return Leaf("box", shape, "uint8", (0,), (255,), "image")
    kind = {(2,): "goal", (2, 5): "vector"}.get(shape, "entities" if len(shape) == 2 else "vector")
    return Leaf("box", shape, "float32", (-np.inf,), (np.inf,), kind)


def make_policy(shapes, spec, head="free_std", **options):
    space = Group("tuple", tuple(range(len(shapes))), tuple(sensor(*shape) for shape in shapes))
    options |= {"separate_mask": bool(spec[1]), "image_encoder": "simple"}
    options.setdefault("unity_package", "3.0.0")
    architecture = Architecture(
        space, ActionSpec(*spec).space, (8,), "swish", True, head, **options
    )
    rng = np.random.default_rng(0)
    weights = architecture.init(rng, fan_in, fan_in)
    for name, size in architecture.observations.statistic_sizes.items():
        weights[f"{name}.mean"] = rng.normal(size=size).astype(np.float32)
        weights[f"{name}.scale"] = np.full(size, 0.01 if "image" in name else 1, np.float32)
    weights["log_std"] = np.zeros(spec[0], np.float32)
    return canter.Policy(architecture, weights)


def run(path, count=1, **given):
    """Inputs that are not given are zeros, as when Unity reads the constants."""
    session = onnxruntime.InferenceSession(path)
    inputs = {
        port.name: np.full((count, *port.shape[1:]), given.get(port.name, 0), np.float32)
        for port in session.get_inputs()
    }
    names = [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def ports(model):
    return [
        (port.name, kind.elem_type, [size.dim_value or "B" for size in kind.shape.dim])
        for port in (*model.graph.input, *model.graph.output)
        if (kind := port.type.tensor_type)
    ]


@needs_data
@pytest.mark.parametrize(
    ("name", "shapes", "spec"),
    [
        ("3DBall", [(8,)], (2, ())),
        ("Basic", [(20,)], (0, (3,))),
        ("Visual3DBall", [(12, 84, 84)], (2, ())),
        ("Sorter", [(20, 23), (10,), (8,)], (0, (3, 3, 3))),
        ("Hallway", [(105,), (3,)], (0, (5,))),
        ("hybrid0vis8vec_2c_2_3d_v2_0", [(8,)], (2, (2, 3))),
    ],
)
def test_a_model_has_the_ports_and_constants_of_unitys_own(name, shapes, spec):
    official = onnx.load(DATA / "onnx" / f"{name}.onnx")
    # The last two have memory, and are from before there were deterministic outputs.
    is_old = next((port[2][-1] for port in ports(official) if port[0] == "recurrent_in"), 0)
    memory = {"memory": "gru", "memory_size": is_old} if is_old else {}
    own = onnx.load(ours := canter.export(make_policy(shapes, spec, **memory), "a.onnx"))
    assert own.opset_import[0].version == official.opset_import[0].version
    wanted = ports(official)
    if is_old:  # Unity declares one row for the state, though there is one for each agent.
        wanted[-1][2][0] = "B"
    assert [p for p in ports(own) if not (is_old and "determ" in p[0])] == wanted
    values = {each.name: onnx.numpy_helper.to_array(each) for each in official.graph.initializer}
    values |= {
        node.output[0]: values[node.input[0]]
        for node in official.graph.node
        if node.op_type == "Identity" and node.input[0] in values
    }
    for port, value in run(ours).items():
        if "actions" not in port and port != "recurrent_out":
            np.testing.assert_array_equal(value, values[port], strict=True)


@pytest.mark.parametrize(
    ("head", "memory"),
    [("free_std", None), ("state_std", "gru"), ("squashed", "lstm"), ("bounded", None)],
)
def test_every_kind_of_policy_keeps_to_the_contract(head, memory):
    spec = (2, () if head == "bounded" else (2, 3))
    shapes = [(0,), (3, 21, 24), (4, 3), (2,), (2, 3, 3)]
    path = canter.export(make_policy(shapes, spec, head, layer_norm=True, memory=memory), "a.onnx")
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert (model.opset_import[0].version, model.ir_version) == (9, 4)
    assert {node.op_type for node in model.graph.node} <= set(OPERATORS.split())
    outputs = run(path, count=50)  # With every choice masked.
    assert all(np.isfinite(values).all() for values in outputs.values())
    assert np.abs(outputs["continuous_actions"]).max() <= 1
    assert (np.ptp(outputs["continuous_actions"], axis=0).min() > 0) == (head != "bounded")


def outputs_after_merging(model):
    """What each output is to Sentis 2.1.0, which drops Identity nodes and then merges equal nodes,
    unless they draw random numbers. Here equal constants merge too, unless they are outputs."""
    graph = model.graph
    tensors = {port.name: port.name for port in graph.input}
    constants = {each.name: (tuple(each.dims), each.raw_data) for each in graph.initializer}
    tensors |= constants
    for node in graph.node:
        (name,), inputs = node.output, tuple(tensors[each] for each in node.input)
        if node.op_type in ("RandomNormalLike", "Multinomial"):
            tensors[name] = name
        elif node.op_type == "Identity" and node.input[0] in constants:
            tensors[name] = node.input[0]
        elif node.op_type in ("Identity", "Concat") and len(inputs) == 1:
            tensors[name] = inputs[0]
        else:
            tensors[name] = hash((node.op_type, inputs, str(node.attribute)))
    return [tensors[port.name] for port in graph.output]


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("spec", "head"),
    [
        ((3, ()), "bounded"),  # As many actions as the model's version number.
        ((1, ()), "squashed"),
        ((0, (1,)), "free_std"),
        ((3, (3,)), "free_std"),
        ((0, (2, 2)), "squashed"),
    ],
)
def test_no_two_outputs_become_one_tensor_in_the_importer(spec, head, deterministic):
    model = checked_model(make_policy([(3,)], spec, head)._forced(deterministic))
    merged = outputs_after_merging(onnx.load_from_string(model))
    assert len(set(merged)) == len(merged)
    if deterministic or head == "bounded":
        seen = np.random.default_rng(0).normal(size=(50, 3))
        outputs = run(model, 50, obs_0=seen, action_masks=1)
        for name in outputs.keys() & {"continuous_actions", "discrete_actions"}:
            np.testing.assert_array_equal(outputs[name], outputs[f"deterministic_{name}"])


def test_the_sampled_outputs_have_the_policys_distribution():
    policy = make_policy([(1,)], (1, (3,)), action_scale=1 / 3)
    policy._weights["head.weight"][:] = 0
    policy._weights["head.bias"][:] = [0.6, np.log(3), 5, 0]
    policy._weights["log_std"][:] = np.log(0.5)
    outputs = run(canter.export(policy, "a.onnx"), count=20_000, action_masks=[1, 0, 1])
    assert outputs["deterministic_continuous_actions"][0] == pytest.approx(0.2)
    assert outputs["continuous_actions"].mean() == pytest.approx(0.2, abs=0.01)
    assert outputs["continuous_actions"].std() == pytest.approx(0.5 / 3, abs=0.01)
    shares = np.bincount(outputs["discrete_actions"][:, 0]) / 20_000
    assert shares[1] == 0 and shares[0] == pytest.approx(0.75, abs=0.025)


def test_entities_count_in_any_order_and_padding_does_not_count():
    policy = make_policy([(4, 3)], (2, ()))
    rows = np.float32([[1, 2, 3], [-2, 0, 1], [0, 0, 0], [0, 0, 0]])
    action = policy.act((rows,))
    np.testing.assert_allclose(
        policy.act((rows[[2, 1, 3, 0]] + np.float32([[0.05], [0], [0], [0]]),)), action, atol=1e-6
    )
    assert np.abs(policy.act((rows[[0, 0, 2, 3]],)) - action).max() > 1e-3


@pytest.mark.parametrize("shape", [(4, 3), (3, 3), (2, 5), (1, 3)])
@pytest.mark.parametrize("package", ["2.0.1", "2.3.0-exp.3", "3.0.0-exp.1", "10.0.0"])
def test_a_sensor_with_two_axes_reaches_the_network_in_order(package, shape):
    policy = make_policy([shape, (3,)], (2, ()), unity_package=package)
    written = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    # Barracuda's memory has the axes swapped, and a sensor fills it without regard to that.
    seen = written.reshape(shape[::-1]).T if package.startswith("2.") else written
    action = run(canter.export(policy, "a.onnx"), obs_0=seen)["deterministic_continuous_actions"]
    np.testing.assert_allclose(action[0], policy.act((written, np.zeros(3))), atol=1e-5)


def test_a_policy_without_its_package_gets_a_warning_where_that_matters():
    with pytest.warns(UserWarning, match="wrongly in 2.x.*--resume"):
        path = canter.export(make_policy([(4, 3)], (2, ()), unity_package=None), "a.onnx")
    assert path.read_bytes() == checked_model(make_policy([(4, 3)], (2, ())))
    with warnings.catch_warnings(action="error"):
        canter.export(make_policy([(3,), (1, 3)], (2, ()), unity_package=None), "a.onnx")


def test_a_goal_changes_the_weights_of_the_last_hidden_layer():
    parameters = {"t.0.weight": np.float32([[1], [1]]), "t.0.bias": np.float32([0])}
    parameters["t.0.by_goal"] = np.float32([[10], [0], [0], [100]])
    inputs, goals = np.float32([[2, 3], [2, 3]]), np.float32([[1, 0], [0, 0.5]])
    layer = GoalDense("t.0", 2, 1, goal_columns=(slice(0, 2),))
    assert layer.extend(parameters, Stack(inputs), Inputs(goals)).output().tolist() == [[25], [155]]
    weights = make_policy([(3,), (2,)], (1, ()))._weights
    assert weights["trunk.0.by_goal"].shape == (2 * 5, 8)


def test_flat_pixels_go_from_0_to_1_and_float_images_are_not_clipped():
    small = replace(make_policy([(1, 2, 2)], (1, ()))._architecture, normalize_observations=False)
    assert small.read({}, (np.full((1, 1, 2, 2), 51, np.uint8),)).vector == pytest.approx(0.2)
    grid = Leaf("box", (1, 5, 5), "float32", (-np.inf,), (np.inf,), "image")
    counts = replace(small, observation_space=grid, image_encoder="match3")
    weights = counts.trunk.init(np.random.default_rng(0), fan_in)
    seen = (np.float32([20, 30])[:, None, None, None] * np.ones((1, 5, 5), np.float32),)
    first, second = counts.trunk.apply(weights, counts.read(weights, seen))
    assert np.abs(first - second).max() > 1e-3


def test_a_saturated_tanh_stays_within_the_bounds():
    """onnxruntime's own goes a little past 1."""
    policy = make_policy([(8,)], (2, ()), "bounded")
    policy._weights["head.weight"] *= 30
    path = canter.export(policy, "a.onnx")
    seen = np.random.default_rng(0).normal(size=(5000, 8))
    assert np.abs(run(path, 5000, obs_0=seen)["continuous_actions"]).max() == 1
