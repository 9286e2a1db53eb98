"""Policies with memory, from training to export."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from support import (
    TINY,
    Crowd,
    OneStep,
    random_policy,
    same_weights,
    train_tiny,
    train_to_solve,
    train_whole_and_resumed,
)

import canter

pytestmark = pytest.mark.usefixtures("no_plots", "quick_compiling")
SMALL = {"memory": "gru", "memory_size": 8, "sequence_length": 4}


class Recall(gymnasium.Env):
    """Shows a sign, and pays for giving it two steps later. With `lagging`, it pays for the sign of
    the episode before, which only a leak could know."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, continuous=False, lagging=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.lagging, self.sign = lagging, 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.before, self.sign, self.time = self.sign, self.np_random.choice([-1, 1]), 0
        return np.float32([self.sign]), {}

    def step(self, action):
        self.time += 1
        given = float(action[0]) if self.action_space.shape else 2 * action - 1
        reward = given * (self.before if self.lagging else self.sign) * (self.time == 3)
        return np.zeros(1, np.float32), reward, self.time == 3, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["a2c", "td3", "sac", "dqn"])
def test_every_algorithm_recalls_a_cue(algo):
    options = {"continuous": algo in ("td3", "sac")}
    assert train_to_solve(Recall, algo, env_option=options, **SMALL).mean_return > 0.8


@pytest.mark.slow
def test_a_cue_outlives_a_rollout_and_not_an_episode():
    # Every episode crosses an edge between rollouts.
    settings = SMALL | {"rollout_steps": 2, "sequence_length": 2, "num_envs": 32, "steps": 12_000}
    assert train_to_solve(Recall, "ppo", **settings).mean_return == 1
    options = {"env_option": {"lagging": True}, "final_episodes": 200}
    assert train_to_solve(Recall, "ppo", **settings, **options).mean_return < 0.3


@pytest.mark.slow
def test_a_compiled_run_resumes_to_the_same_weights():
    settings = TINY | SMALL | {"steps": 320, "log_every": 32, "eval_every": 0}
    whole, resumed = train_whole_and_resumed("CartPole-v1", 96, **settings)
    assert same_weights(resumed.run_dir, whole.run_dir)
    again = train_tiny(
        "CartPole-v1", init_from="whole", learning_rate=1e-30, eval_every=0, sequence_length=4
    )
    assert again.mean_return == whole.mean_return


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_it_combines_with_images_masks_mixed_actions_and_a_critic_s_own_keys(algo):
    observed = {"image": spaces.Box(0, 255, (12, 12, 1), np.uint8), "secret": spaces.Discrete(3)}
    actions = spaces.Dict({"push": spaces.Box(-1, 1, (2,)), "choice": spaces.Discrete(3)})

    class Masked(OneStep):
        def action_masks(self):
            return np.array([False, True, True])

    def make():
        return Masked(spaces.Dict(observed), actions, lambda _, action: 1 / int(action["choice"]))

    more = {"warmup_steps": 32, "batch_size": 16} if algo == "sac" else {}
    run = train_tiny(make, algo=algo, steps=64, critic_observations=["secret"], **SMALL, **more)
    assert canter.resume(run.run_dir, env=make, steps=128).steps == 128
    assert np.isfinite(run.policy.value(make().reset()[0], mask=[0, 1, 1]))
    canter.export(run.policy, "a.onnx")  # It checks the model along a sequence.


@pytest.mark.slow
def test_it_combines_with_many_agents_workers_and_a_shared_trunk():
    run = train_tiny(Crowd, workers=2, shared_trunk=True, **SMALL)
    assert [own._architecture.memory for own in run.policies.values()] == ["gru", "gru"]


@pytest.mark.slow
def test_an_agent_learns_to_recall_for_each_agent_id():
    envs = [Recall(), Recall()]
    settings = {"hidden": [32], "rollout_steps": 128, "learning_rate": 5e-3, "epochs": 4}
    agent = canter.Agent(envs[0].observation_space, envs[0].action_space, **SMALL, **settings)
    seen = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
    for step in range(4000):
        index = step % 2
        action = agent.act(seen[index], agent_id=index)
        seen[index], reward, ended, _, _ = envs[index].step(action)
        agent.observe(reward, seen[index], ended, False, agent_id=index)
        seen[index] = envs[index].reset()[0] if ended else seen[index]
    assert canter.evaluate(agent.policy, Recall).mean_return == 1


@pytest.mark.parametrize("memory", ["gru", "lstm"])
def test_a_policy_keeps_a_state_for_each_agent_and_its_model_takes_one(memory):
    space = spaces.Box(-9, 9, (2,))
    policy = random_policy(space, space, memory=memory, memory_size=6)
    steps = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)
    first = []
    for seen in steps:
        first.append(policy.act(seen, agent_id="a"))
        policy.act(-seen, agent_id="b")
    assert not np.allclose(policy.act(steps[0], agent_id="a"), first[0])
    policy.reset(agent_id="a")
    assert np.array_equal([policy.act(seen, agent_id="a") for seen in steps], first)

    model = onnxruntime.InferenceSession(canter.export(policy, "a.onnx"))
    state = np.zeros((1, model.get_inputs()[-1].shape[1]), np.float32)
    for seen, wanted in zip(steps, first, strict=True):
        action, state = model.run(None, {"observation": seen[None], "recurrent_in": state})
        assert np.allclose(action[0], wanted, atol=1e-4)
