import jax
import numpy as np
import pytest
from support import train_tiny

import canter
from canter.envs.compiled.batch import CompiledBatch
from canter.envs.source import find


@pytest.fixture(autouse=True)
def gymnax():
    """Importing it starts JAX, which must wait until the tests have chosen their threads."""
    return pytest.importorskip("gymnax")


def test_a_time_limit_is_told_from_a_real_end():
    def ends(**options):
        env = find("gymnax:CartPole-v1", options).make().unwrapped.jax_environment
        batch, keys = CompiledBatch(env, None), jax.random.split(jax.random.PRNGKey(0), 1)
        (copies, _), step = batch.start(keys), jax.jit(batch.step)
        while True:
            copies, result = step(copies, (np.ones(1, np.int32),), keys)
            if result.terminated[0] or result.truncated[0]:
                return bool(result.terminated[0]), float(result.next_observation[0][0, 1])

    # Each push adds about 0.195 to the speed. A new episode would start below 0.05.
    assert ends(max_steps_in_episode=3) == (False, pytest.approx(0.585, abs=0.06))
    assert ends()[0]


@pytest.mark.slow
def test_a_wrapped_environment_trains_compiled(gymnax, no_plots):
    from gymnax.wrappers.purerl import FlattenObservationWrapper

    env, parameters = gymnax.make("Catch-bsuite")
    run = train_tiny((FlattenObservationWrapper(env), parameters))
    assert "env_backend: compiled" in (run.run_dir / "config.yaml").read_text()
    assert "(50,)" in repr(run.policy) and run.metrics["mean_length"][-1] == 9


def test_mistakes_are_named():
    with pytest.raises(canter.CanterError, match="Did you mean CartPole-v1"):
        find("gymnax:Cartpole-v0")
    with pytest.raises(canter.CanterError, match=r"parameters are.*gravity"):
        find("gymnax:CartPole-v1", {"gravty": 1}).make()
