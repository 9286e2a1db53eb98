"""A learner, with the extras and the auxiliary objectives that a new feature would give it."""

from dataclasses import dataclass, replace

import jax
import numpy as np
import pytest
from support import UNIT, Counter, make_algorithm

from canter.collect.host import HostCollector
from canter.envs.adapters.gymnasium import GymnasiumEnvironment
from canter.hardware import jax_setup
from canter.learning.auxiliary.base import Auxiliary
from canter.learning.auxiliary.objectives import Objectives
from canter.training.trainers.queued import QueuedLearner

pytestmark = pytest.mark.slow


class Costly(GymnasiumEnvironment):
    """Each step costs ten times the count that it leads to."""

    def step(self, actions):
        ((name, step),) = super().step(actions).items()
        extras = {"cost": 10 * step.outcomes.next_observation[0][:, 0]}
        return {name: step._replace(outcomes=step.outcomes._replace(extras=extras))}


@dataclass(frozen=True)
class Audit(Auxiliary):
    name = "audit"

    def init(self, rng):
        return np.float32(0)

    def update(self, context, steps, keys):
        error = abs(steps.extras["cost"] - 10 * steps.next_inputs.vector[:, 0]).max()
        return context.states["audit"] + 1, {"error": error, "cost": steps.extras["cost"].mean()}


def learner_for(algo, adapt=lambda algorithm: algorithm, **settings):
    given = {"hidden": [4], "num_envs": 2, "rollout_steps": 16, "normalize_observations": False}
    given |= {"warmup_steps": 0} if algo == "td3" else {}
    algorithm = make_algorithm(algo, Counter.observation_space, UNIT, **given | settings)
    rng = np.random.default_rng(0)
    learner = QueuedLearner(
        adapt(replace(algorithm, extras=(("cost", ()),))), rng, None, print, str
    )
    collector = HostCollector(Costly([Counter(), Counter(5)]), [0, 1], rng)
    collector.start({"default": algorithm.architecture}, 0.0)

    def learn(progress=0.0):
        experience = collector.collect({"default": learner.acting}, 32)["default"]
        learner.learn(experience, progress)

    return learner, learn


@pytest.mark.parametrize("algo", ["a2c", "td3"])
def test_each_step_s_extras_reach_an_objective_through_rollouts_and_replay(algo):
    def audited(algorithm):
        return replace(algorithm, objectives=Objectives((Audit(algorithm.architecture, 1.0),)))

    learner, learn = learner_for(algo, audited)
    learn()
    assert learner.metrics()["error"] == 0 and 15 < learner.metrics()["cost"] < 35
    assert learner.snapshot()["state"]["auxiliary.audit"] > 0


@pytest.mark.parametrize("algo", ["a2c", "td3"])
def test_only_the_critic_learns_during_its_warm_up(algo):
    learner, learn = learner_for(algo, critic_warmup=0.25)

    def weights():
        policy = learner.policy()
        return policy._weights["head.weight"].copy(), np.hstack(
            [*map(np.ravel, policy._critic.values())][:-1]
        )

    for progress, actor_moves in ((0.2, False), (0.4, True)):
        before = weights()
        learn(progress)
        assert [(old != new).any() for old, new in zip(before, weights(), strict=True)] == [
            actor_moves,
            True,
        ]


def test_a_learner_that_compiles_again_does_so_for_its_own_device(monkeypatch):
    with jax.default_device(device := jax.devices()[0]):
        learner, learn = learner_for("a2c")
    learner._updates.clear()  # As when POCA meets a larger group.
    seen, compile_lowered = [], jax_setup.compile_lowered

    def noting(*arguments, **named):
        seen.append(jax.config.values["jax_default_device"])
        return compile_lowered(*arguments, **named)

    monkeypatch.setattr(jax_setup, "compile_lowered", noting)
    learn()
    assert seen == [device]
