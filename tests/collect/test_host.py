import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, Counter, behavior_of, random_policy

from canter import CanterError
from canter.collect.host import HostCollector
from canter.collect.rollouts import RolloutQueue
from canter.collect.transitions import Acting
from canter.envs.adapters.gymnasium import GymnasiumEnvironment
from canter.envs.contract import Outcomes, Requests, Step

POLICY = random_policy(Counter.observation_space, UNIT)


def collecting(environment, copies=1, policy=POLICY, color=0.0, warming_up=False):
    architectures, rng = {"default": policy._architecture}, np.random.default_rng(0)
    collector = HostCollector(environment, range(copies), rng)
    collector.start(architectures, color)
    acting = {"default": Acting(policy._weights, warming_up)}
    return lambda count: collector.collect(acting, count)["default"]


def pairs(transitions):
    columns = transitions.observation[0].ravel(), transitions.next_observation[0].ravel()
    return list(zip(*columns, strict=True))


@pytest.mark.parametrize("ending", [(True, False), (False, True), (True, True)])
def test_a_reset_is_no_transition_and_a_reused_buffer_does_no_harm(ending):
    transitions = collecting(GymnasiumEnvironment([Counter(3, *ending)]))(6).transitions
    assert pairs(transitions) == [(0, 1), (1, 2), (2, 3)] * 2
    assert transitions.terminated.tolist() == [False, False, ending[0]] * 2
    assert transitions.truncated.tolist() == [False, False, ending[1]] * 2


def test_a_dense_rollout_has_a_column_for_each_copy():
    experience = collecting(GymnasiumEnvironment([Counter(2), Counter(3)]), copies=2)(8)
    (rollout,) = RolloutQueue((4, 2), dense=True).add(experience)
    assert rollout.observation[0][..., 0].T.tolist() == [[0, 1, 0, 1], [0, 1, 2, 0]]


def test_samples_are_stored_before_clipping():
    assert np.abs(collecting(GymnasiumEnvironment([Counter()]))(100).transitions.sample).max() > 1


def test_warm_up_is_uniform():
    sample = collecting(GymnasiumEnvironment([Counter()]), warming_up=True)(4000).transitions.sample
    assert np.histogram(sample, 4, (-1, 1))[0] == pytest.approx([1000] * 4, rel=0.1)


@pytest.mark.parametrize(("color", "correlation"), [(0.0, 0), (2.0, 1)])
def test_noise_belongs_to_an_agent_and_spans_rollouts(color, correlation):
    collect = collecting(GymnasiumEnvironment([Counter() for _ in range(500)]), 500, color=color)
    first, second = (collect(500).transitions for _ in range(2))
    noises = [(each.sample - each.distribution.mean)[:, 0] for each in (first, second)]
    assert np.corrcoef(noises)[0, 1] == pytest.approx(correlation, abs=0.12)


class Staggered:
    """Agent 0 decides at every tick until it leaves at tick 5, and agent 1 at every third.

    An observation is 100 × agent + tick, and a reward is the action that it answers.
    """

    behaviors = {"default": behavior_of(Counter.observation_space, UNIT)}  # noqa: RUF012
    time_limit, copies = None, 1

    def reset(self, seeds):
        self.tick, self.actions = 0, {}
        return {"default": Step(None, self.ask([1, 0]))}

    def observe(self, agents):
        return (np.float32([[100 * agent + self.tick] for agent in agents]),)

    def ask(self, agents):
        self.asked = agents
        return Requests(np.array(agents), self.observe(agents)) if agents else None

    def step(self, actions):
        if self.asked:
            self.actions |= dict(zip(self.asked, actions["default"][0][:, 0], strict=True))
        self.tick += 1
        due = [0] * (self.tick <= 5) + [1] * (self.tick % 3 == 0)
        leaving = np.array([agent == 0 and self.tick == 5 for agent in due])
        reward = np.array([self.actions.pop(agent) for agent in due], float)
        outcomes = Outcomes(
            np.array(due), reward, self.observe(due), leaving, leaving * False, reward * np.nan
        )
        staying = [agent for agent in due[::-1] if agent or self.tick < 5]
        return {"default": Step(outcomes if due else None, self.ask(staying))}


def test_agents_that_decide_at_different_times():
    policy = random_policy(Counter.observation_space, spaces.Box(-np.inf, np.inf, (1,)))
    collect, queue = collecting(Staggered(), policy=policy), RolloutQueue((4, 1), dense=False)
    first, second = [rollout for count in (2, 3, 3) for rollout in queue.add(collect(count))]
    assert pairs(first) == [(0, 1), (1, 2), (2, 3), (100, 103)]
    assert first.cut.ravel().tolist() == [False, False, True, True] and not first.ended.any()
    assert pairs(second) == [(3, 4), (4, 5), (103, 106), (106, 109)]
    assert second.terminated.ravel().tolist() == [False, True, False, False]
    for rollout in (first, second):
        assert (rollout.reward == rollout.sample[..., 0]).all()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((np.zeros(1), 0.0, False, {}), "old Gym returns four values"),
        ((np.zeros(2), 0.0, False, False, {}), r"shape \(2,\)"),
        ((np.zeros(1), [1, 2], False, False, {}), "one number as reward"),
    ],
)
def test_a_malformed_step_is_named(result, message):
    env = Counter()
    env.step = lambda action: result
    with pytest.raises(CanterError, match=message):
        collecting(GymnasiumEnvironment([env]))(1)
