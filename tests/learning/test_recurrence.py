"""Learning with memory sees each step as a policy that played the episode from its start would."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, make_algorithm

from canter.algorithms.ppo import probability_ratio
from canter.collect.host import Stream
from canter.collect.rollouts import RolloutQueue, rollout_shape
from canter.collect.transitions import Acting
from canter.envs.contract import Outcomes, Requests
from canter.learning import preparation
from canter.learning.replay.update import empty_replay
from canter.learning.replay.windows import draw_windows
from canter.policy.blocks.dense import orthogonal
from canter.policy.policy import Policy

AGENTS, STEPS, GAMMA = 3, 4, 0.9
SETTINGS = {"memory": "gru", "memory_size": 6, "sequence_length": STEPS, "hidden": [8]}
SETTINGS |= {"num_envs": AGENTS, "rollout_steps": STEPS, "batch_size": 12, "gamma": GAMMA}
SETTINGS |= {"normalize_observations": False, "normalize_rewards": False}
# Of each agent's episodes. The first terminate; the others time out.
LENGTHS = np.array([3, 6, 11])


def algorithm_for(algo, dense, **settings):
    algorithm = make_algorithm(algo, spaces.Box(-9, 9, (1,)), UNIT, **SETTINGS | settings)
    return type(algorithm)(algorithm.settings, algorithm.architecture, dense=dense)


def played(algorithm, weights, rollouts):
    """Each step pays 100 × agent + time, so a reward says which step it is."""
    rng, agents = np.random.default_rng(0), np.arange(AGENTS)
    stream, acting = Stream(algorithm.architecture, 0.0, rng, str), Acting(weights, False)
    seen = rng.normal(size=(AGENTS, 1)).astype(np.float32)
    for time in range(rollouts * STEPS):
        stream.decide(acting, Requests(agents, (seen,)))
        reached, first = rng.normal(size=(2, AGENTS, 1)).astype(np.float32)
        ended = (time + 1) % LENGTHS == 0
        flags = ended & (agents == 0), ended & (agents > 0)
        stream.observe(Outcomes(agents, 100.0 * agents + time, (reached,), *flags, None))
        seen = np.where(ended[:, None], first, reached)
    experience, dense = stream.drain(), algorithm.dense
    return experience, list(
        RolloutQueue(rollout_shape(STEPS, AGENTS, dense), dense).add(experience)
    )


def alone(policy, experience, agent):
    """Each step's error r + γ V(s') - V(s), by its reward, from a policy that plays one agent."""
    steps, errors, memory = experience.transitions, {}, policy._player.memory
    for row in np.flatnonzero(experience.agents == agent):
        value = policy.value(steps.observation[0][row])
        policy.act(steps.observation[0][row])
        memory._states[0][-1] = steps.sample[row, 0].clip(-1, 1)  # The action that was sampled.
        after = 0 if steps.terminated[row] else policy.value(steps.next_observation[0][row])
        errors[steps.reward[row]] = steps.reward[row] + GAMMA * after - value
        if steps.ended[row]:
            policy.reset()
    policy.reset()
    return errors


@pytest.mark.parametrize(("dense", "memory"), [(True, "gru"), (False, "lstm")])
def test_each_agent_s_states_cross_rollouts_and_end_with_its_episodes(dense, memory):
    algorithm = algorithm_for("ppo", dense, memory=memory, gae_lambda=0, normalize_advantages=False)
    rng = np.random.default_rng(1)
    state = algorithm.init(rng, AGENTS if dense else 1)
    state.actor.parameters.unpack()["head.weight"][:] = rng.normal(size=(8, 1))
    weights = algorithm.acting(state).weights
    experience, rollouts = played(algorithm, weights, 3)
    policy = Policy(algorithm.architecture, weights, algorithm.saved_critic(state))
    wanted = {
        key: error for n in range(AGENTS) for key, error in alone(policy, experience, n).items()
    }

    @jax.jit
    def first_pass(state, rollout):
        state, batch, _ = preparation.prepare(algorithm, state, rollout)
        batch = algorithm.recurrence.whole(batch, for_gradients=False)
        latest = algorithm.architecture.actor(weights, batch.inputs)
        return state, batch.advantage, probability_ratio(latest, batch)

    for rollout in rollouts:
        state, errors, ratio = first_pass(state, rollout)
        assert np.allclose(errors, [wanted[key] for key in rollout.reward.ravel()], atol=1e-4)
        assert np.allclose(ratio, 1, atol=1e-5)


@pytest.mark.parametrize("dense", [True, False])
def test_windows_follow_one_episode_and_sum_its_rewards(dense):
    algorithm = algorithm_for("td3", dense, buffer_size=36)
    weights = algorithm.architecture.init(np.random.default_rng(0), *[orthogonal(1)] * 2)
    replay = empty_replay(algorithm, AGENTS if dense else 1)
    for rollout in played(algorithm, weights | {"log_std": np.zeros(1, "f")}, 5)[1]:
        states = np.zeros((*rollout.reward.shape, 13), np.float32)  # With room for the critics'.
        rollout = rollout._replace(recurrent_state=states)
        replay = jax.jit(type(replay).add)(replay, rollout)  # It overflows.
    draw = jax.jit(draw_windows, static_argnums=(2, 3, 4))
    windows = jax.tree.map(np.asarray, draw(replay, jax.random.key(0), 200, STEPS, 2, GAMMA))
    steps = np.asarray(replay.transitions.reward)[windows.rows].astype(int)
    agent, time = np.divmod(steps, 100)
    is_last = (time + 1) % LENGTHS[agent] == 0
    assert len(steps) == STEPS + STEPS // 2
    assert set(time.ravel()) == set(range(8, 20))
    follows = (steps[1:] == steps[:-1] + 1) & ~is_last[:-1]
    assert (windows.restarts[1:] == ~follows).all()
    assert follows[:2].mean() > 0.5  # The burn-in too.

    goes_on = np.vstack([follows, np.zeros(200, bool)])[2:]
    own = steps[2:]
    assert np.allclose(windows.reward, own + goes_on * GAMMA * (own + 1))
    last = own + goes_on
    assert (steps.ravel()[windows.last] == last).all()
    terminates = (last < 100) & ((last + 1) % LENGTHS[0] == 0)
    assert np.allclose(windows.discount, ~terminates * GAMMA ** (1.0 + goes_on))
