"""Whatever the source, the host collector sees the same transitions."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support import Counter, Crowd

from canter import CanterError
from canter.collect.host import HostCollector
from canter.collect.pool import WorkerPool
from canter.collect.transitions import Acting
from canter.envs.opening import Recipe
from canter.envs.source import find
from canter.policy.architecture import Architecture
from canter.policy.arrays import take
from canter.policy.blocks.dense import fan_in


def collect_from(collector, count, frame_stack=1):
    rng, architectures, acting = np.random.default_rng(0), {}, {}
    for name, behavior in collector.behaviors.items():
        own = architectures[name] = Architecture(
            *behavior[:2], (), "tanh", False, "free_std", frame_stack
        )
        weights = own.init(rng, fan_in, fan_in)
        acting[name] = Acting(weights, True)
    collector.start(architectures, 0.0)
    try:
        return collector.collect(acting, count)
    finally:
        collector.close()


def collect(env, count, copies=1, options=None, limit=None, frame_stack=1, **recipe):
    environment = Recipe(find(env, options, limit), **recipe).open(range(copies))
    collector = HostCollector(environment, range(copies), np.random.default_rng(0))
    return collect_from(collector, count, frame_stack)


def story(experience, agent):
    own = take(experience.transitions, experience.agents == agent)
    columns = (
        own.observation[0],
        own.reward,
        own.next_observation[0],
        own.terminated | own.truncated,
    )
    return [tuple(part.squeeze().tolist() for part in row) for row in zip(*columns, strict=True)]


class Turns(Counter):
    """Only the action that equals the count is allowed, and the mask comes in several ways."""

    action_space = spaces.Discrete(4)

    def __init__(self, way, length=3):
        super().__init__(length)
        self.way = way
        if way == "method":
            self.action_masks = self.mask

    def mask(self):
        return np.arange(4) == self.buffer[0]

    def info(self):
        if self.way == "attribute":
            self.action_masks = self.mask()
        key = {"info": "action_mask", "plural": "action_masks"}.get(self.way)
        return {"is_success": True} | ({key: self.mask()} if key else {})

    def reset(self, **arguments):
        return super().reset(**arguments)[0], self.info()

    def step(self, action):
        assert self.mask()[action]
        return *super().step(action)[:4], self.info()


THREE_STEPS = [(0, 1, 1, False), (1, 1, 2, False), (2, 1, 3, True)]


@pytest.mark.parametrize("way", ["info", "plural", "method", "attribute"])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_every_autoreset_mode_gives_the_same_transitions_and_masks(mode, way):
    lengths = iter([3, 2])

    def make():
        return gymnasium.Wrapper(Turns(way, next(lengths)))

    env = SyncVectorEnv([make, make], autoreset_mode=mode) if mode else make
    experience = collect(env, 16, copies=2)["default"]
    assert story(experience, 0)[:6] == THREE_STEPS * 2
    assert story(experience, 1)[:4] == [(0, 1, 1, False), (1, 1, 2, True)] * 2
    transitions = experience.transitions
    assert (transitions.observation[1].argmax(axis=1) == transitions.observation[0][:, 0]).all()
    reached, next_mask = transitions.next_observation
    assert next_mask[np.arange(len(reached)), reached[:, 0].astype(int)].all()
    assert [own == {"is_success": 1} for own in experience.info] == transitions.truncated.tolist()


def test_a_mask_that_first_comes_from_step_is_refused():
    env = Turns("info")
    env.reset = lambda seed: (env.buffer, {})
    env.mask = lambda: np.ones(4)
    with pytest.raises(CanterError, match="Give a mask from reset too"):
        collect(lambda: env, 1)


def test_frame_stacks_start_afresh_with_each_episode():
    experience = collect(Counter, 4, frame_stack=2)["default"]
    assert story(experience, 0) == [
        ([0, 0], 1, [0, 1], False),
        ([0, 1], 1, [1, 2], False),
        ([1, 2], 1, [2, 3], True),
        ([0, 0], 1, [0, 1], False),
    ]


def test_agents_join_and_leave():
    collected = collect(Crowd, 10)
    walkers, (flyer,) = collected["walker"], np.unique(collected["flyer"].agents)
    assert [len(story(walkers, agent)) for agent in (0, 1)] == [2, 5]
    assert walkers.transitions.terminated.tolist() == [False, False, True] + [False] * 4
    assert [(row[0][0], row[3]) for row in story(collected["flyer"], flyer)] == [
        *((2, False), (3, False), (4, True))
    ]


def test_an_action_after_an_agents_end_is_no_transition():
    class Lingering(Crowd):
        def step(self, actions):
            results = super().step(actions)
            results[2]["walker_0"] = self.time >= 2
            results[1]["walker_0"] *= self.time <= 2
            self.agents = ["walker_0", "walker_1"]
            return results

    walkers = collect(Lingering, 14)["walker"]
    assert [row[0] for row in story(walkers, 0)] == [0, 1, 0, 1]
    assert [row[0] for row in story(walkers, 1)] == [0, 1, 2, 3, 4] * 2


def test_a_time_limit_truncates_every_agent():
    transitions = collect(Crowd, 4, limit=1)["walker"].transitions
    assert transitions.truncated.all() and not transitions.observation[0].any()


def test_workers_give_what_one_process_gives():
    source, rngs = find(lambda: Counter()), [np.random.default_rng(0)] * 2
    shared = collect_from(WorkerPool(Recipe(source), range(3), rngs, 60), 18)["default"]
    assert shared.agents.tolist() == [0, 1, 2] * 6
    assert all(story(shared, agent) == THREE_STEPS * 2 for agent in range(3))


def test_seeds_belong_to_environments_and_an_id_reaches_workers():
    gymnasium.register("Registered-v0", lambda: gymnasium.make("Pendulum-v1").unwrapped)
    pool = WorkerPool(Recipe(find("Registered-v0")), range(4), [np.random.default_rng(0)] * 2, 60)
    starts = collect_from(pool, 4)["default"].transitions.observation[0]
    assert (
        starts == collect("Pendulum-v1", 4, copies=4)["default"].transitions.observation[0]
    ).all()


def test_envpool_reports_no_reset_step():
    pytest.importorskip("envpool")
    experience = collect("Pendulum-v1", 12, copies=2, limit=3, use_envpool=True)["default"]
    rows = story(experience, 1)
    assert [row[3] for row in rows] == [False, False, True] * 2 and all(row[1] < 0 for row in rows)
    assert rows[0][2] == rows[1][0] and rows[2][2] != rows[3][0]


@pytest.mark.slow
@pytest.mark.parametrize("use_envpool", [False, True])
def test_atari_is_preprocessed_and_keeps_true_scores(use_envpool):
    pytest.importorskip("envpool" if use_envpool else "ale_py")
    collected = collect("ALE/SpaceInvaders-v5", 300, frame_stack=4, use_envpool=use_envpool)
    transitions = collected["default"].transitions
    (frames,) = transitions.observation
    assert frames.shape[1:] == (4, 84, 84) and frames.dtype == np.uint8
    assert (frames[9, 1:] == frames[10, :-1]).all() and transitions.reward.max() >= 5
