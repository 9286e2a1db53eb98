"""Generated spaces: actions are valid, and NumPy, JAX, ONNX and a saved copy all agree."""

from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import random_policy

import canter
from canter.exporting.agreement import agrees
from canter.policy.batching import stack
from canter.policy.masks import mask_size
from canter.policy.spaces import split, unstack
from canter.runs.policies import read_policy, save_policy

pytestmark = pytest.mark.slow

SHAPES = st.lists(st.integers(1, 3), max_size=3).map(tuple)
PICTURES = st.sampled_from([(5, 5), (6, 9, 3), (2, 17, 19), (2, 8, 8, 3), (1, 37, 41)])


@st.composite
def boxes(draw, shapes):
    shape = draw(shapes)
    dtype = draw(
        st.sampled_from([np.float32, np.float64, np.float16, np.uint8, np.int32, np.int64])
    )
    if dtype in (np.float32, np.float64) and draw(st.integers(0, 3)) == 0:
        return spaces.Box(draw(st.sampled_from([-np.inf, 0.5])), np.inf, shape, dtype)
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    low = rng.uniform(0 if dtype == np.uint8 else -20, 20, shape)
    bounds = (np.array(side, dtype) for side in (low, low + rng.uniform(2, 200, shape)))
    return spaces.Box(*bounds, shape, dtype)


def nested(shapes):
    leaves = st.one_of(
        boxes(shapes),
        st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
        st.sampled_from([[2], [3, 1, 4], [[2, 3], [4, 2]]]).map(
            lambda counts: spaces.MultiDiscrete(counts, start=np.array(counts) - 3)
        ),
        st.sampled_from([1, 3, (2, 2)]).map(spaces.MultiBinary),
    )
    return st.recursive(
        leaves,
        lambda parts: (
            st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
            | st.dictionaries(st.sampled_from("zaé."), parts, min_size=1).map(spaces.Dict)
        ),
        max_leaves=4,
    )


OPTIONS = st.fixed_dictionaries(
    {
        "head": st.sampled_from(["free_std", "state_std", "squashed", "bounded"]),
        "activation": st.sampled_from(["tanh", "relu", "swish"]),
        "hidden": st.sampled_from([(), (8, 4)]),
        "normalize_observations": st.booleans(),
        "layer_norm": st.booleans(),
        "frame_stack": st.sampled_from([1, 2]),
    }
)
PIXELS = spaces.Box(0, 255, (2, 37, 41, 3), np.uint8)


@settings(max_examples=50)
@given(nested(SHAPES | PICTURES), nested(SHAPES), OPTIONS, st.booleans())
@example(PIXELS, spaces.Box(-1, 1, (3,)), {"head": "squashed", "frame_stack": 2}, False)
def test_every_form_of_a_policy_acts_the_same(observation_space, action_space, options, masked):
    probe = random_policy(observation_space, action_space)._architecture
    masked = masked and mask_size(probe.action_space) > 0
    policy = random_policy(observation_space, action_space, separate_mask=masked, **options)
    architecture, weights = policy._architecture, policy._weights
    observation_space.seed(0)
    action_space.seed(0)
    observations = [observation_space.sample() for _ in range(6)]
    masks = [only(architecture, action_space.sample()) if masked else None for _ in observations]
    save_policy(Path("policy"), policy)
    copy = read_policy(Path("policy"))

    actions = []
    for observation, mask in zip(observations, masks, strict=True):
        assert action_space.contains(policy.act(observation, deterministic=False, mask=mask))
        for each in (policy, copy):
            each.reset()
        actions.append(policy.act(observation, mask=mask))
        assert action_space.contains(actions[-1])
        np.testing.assert_equal(copy.act(observation, mask=mask), actions[-1])
        assert mask is None or (only(architecture, actions[-1]) == mask).all()

    leaves = stack(architecture.observation_space, observations)
    if architecture.frame_stack > 1:
        leaves = tuple(np.stack([np.roll(leaf, 1, axis=0), leaf], axis=1) for leaf in leaves)
    leaves += (np.array(masks),) * masked
    from_onnx = run_model(canter.export(policy, "policy.onnx").read_bytes(), leaves)
    assert agrees(architecture, weights, leaves, from_onnx)
    assert all(map(action_space.contains, unstack(architecture.action_space, from_onnx)))
    sample = jax.jit(lambda *given: architecture.output.mode(architecture.predict(*given)))(
        weights, leaves
    )
    assert agrees(architecture, weights, leaves, architecture.actions.write(np.array(sample)))


def run_model(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    ports = zip(session.get_inputs(), inputs, strict=True)
    return session.run(None, {port.name: values.astype(np.float32) for port, values in ports})


def only(architecture, action):
    """The mask that allows just this action's choices."""
    parts = zip(architecture.actions.leaves, split(architecture.action_space, action), strict=True)
    return np.concatenate(
        [
            np.arange(count) == value - low
            for leaf, values in parts
            if leaf.kind == "choice"
            for count, value, low in zip(leaf.counts, np.ravel(values), leaf.bounds[0], strict=True)
        ]
    )
