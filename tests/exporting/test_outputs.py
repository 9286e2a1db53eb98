import numpy as np
import onnxruntime
import pytest
from c_support import Header, flat, needs_compiler
from gymnasium import spaces
from support import UNIT, random_policy, train_tiny

import canter

pytestmark = pytest.mark.usefixtures("quick_compiling")
CRITICS = {
    "own memory": ("CartPole-v1", {"algo": "ppo", "memory": "lstm", "memory_size": 8}),
    "shared": ("Pendulum-v1", {"algo": "a2c", "shared_trunk": True}),
    "q values": ("CartPole-v1", {"algo": "dqn"}),
    "twins of choices": ("CartPole-v1", {"algo": "sac", "memory": "gru", "memory_size": 8}),
    "twins": ("Pendulum-v1", {"algo": "td3"}),
    "distributions": ("Pendulum-v1", {"algo": "sac"}),
}


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("kind", CRITICS)
def test_both_formats_give_the_policys_probabilities_and_value_over_an_episode(kind):
    env, settings = CRITICS[kind]
    policy = train_tiny(env, **settings).policy
    for file in ("pilot.h", "pilot.onnx"):
        canter.export(policy, file, deterministic=True, outputs=["probabilities", "value"])
    header, session = Header("pilot.h"), onnxruntime.InferenceSession("pilot.onnx")
    seen, *memory = session.get_inputs()
    state = {port.name: np.zeros((1, port.shape[1]), np.float32) for port in memory}
    header.reset(), policy.reset()
    for observation in np.random.default_rng(0).normal(size=(6, seen.shape[1])).astype(np.float32):
        names = [port.name for port in session.get_outputs()]
        found = dict(
            zip(names, session.run(None, {seen.name: observation[None], **state}), strict=True)
        )
        state = dict.fromkeys(state, found.get("recurrent_out"))
        for name in ("probabilities", "value"):
            wanted = pytest.approx(flat(getattr(policy, name)(observation)), rel=1e-3, abs=1e-4)
            assert found[name].ravel() == wanted
            assert header.call(name, observation, size=found[name].size)[1] == wanted
        policy.act(observation, deterministic=True), header.call("act", observation)


def test_masked_values_have_no_probability():
    policy = random_policy(UNIT, spaces.MultiDiscrete([2, 3]), separate_mask=True)
    canter.export(policy, "pilot.onnx", outputs=["probabilities"])
    given = {"observation": np.float32([[0.5]]), "action_mask": np.float32([[0, 1, 1, 0, 1]])}
    ((found,),) = onnxruntime.InferenceSession("pilot.onnx").run(["probabilities"], given)
    assert found[[0, 1, 3]].tolist() == [0, 1, 0] and found[2:].sum() == pytest.approx(1)


def test_an_output_that_cannot_be_given_is_refused_by_name():
    with pytest.raises(canter.CanterError, match="Did you mean value"):
        canter.export(random_policy(UNIT, UNIT), "pilot.onnx", outputs=["values"])
    with pytest.raises(canter.CanterError, match="without its critic"):
        canter.export(random_policy(UNIT, UNIT), "pilot.h", outputs=["value"])
    policy = random_policy(
        spaces.Dict(seen=UNIT, secret=UNIT),
        UNIT,
        critic_kind="value",
        critic_observations=("secret",),
    )
    policy._critic = {"unit": np.ones(1)}
    with pytest.raises(canter.CanterError, match="the critic reads secret"):
        canter.export(policy, "pilot.onnx", outputs=["value"])
