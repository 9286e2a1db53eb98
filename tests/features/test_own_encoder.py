import jax
import jax.numpy as jnp
import pytest
from gymnasium import spaces
from support import OneStep, train_to_solve

import canter
from canter import CanterError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]


def test_a_users_own_encoder():
    def init(key, observations):
        return {"weight": jax.random.normal(key, (1, 8)), "nested": [jnp.zeros(())]}

    def apply(parameters, observations):  # The sign of this product is the answer.
        product = observations["x"][:, :1] * observations["x"][:, 1:]
        return jnp.tanh(product @ parameters["weight"] + parameters["nested"][0])

    def make():
        observations = spaces.Dict({"x": spaces.Box(-9, 9, (2,))})
        return OneStep(
            observations, spaces.Discrete(2), lambda seen, act: act == (seen["x"].prod() > 0)
        )

    run = train_to_solve(make, "ppo", encoder=(init, apply), hidden=[], out="run", steps=1280)
    policy = canter.load("run", encoder=(init, apply))
    assert run.mean_return >= 0.9 and policy._weights["trunk.encoder.0"] != 0
    assert canter.resume("run", steps=1408, env=make, encoder=(init, apply)).steps == 1408
    refusals = {
        "pass the same one again as encoder=": lambda: canter.load("run"),
        "do not match": lambda: canter.load("run", encoder=(lambda *_: (), lambda _, o: o["x"])),
        "cannot be exported": lambda: canter.export(policy, "policy.onnx"),
        "cannot be used with workers": lambda: train_to_solve(
            make, "ppo", encoder=(init, apply), workers=1
        ),
    }
    for message, attempt in refusals.items():
        with pytest.raises(CanterError, match=message):
            attempt()
