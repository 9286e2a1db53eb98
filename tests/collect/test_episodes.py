from collections import defaultdict

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from canter.collect.episodes import EpisodeTracker

STEP = st.tuples(st.integers(0, 3), st.integers(-5, 5), st.booleans())


@given(st.lists(st.lists(STEP, min_size=1, max_size=12), max_size=5))
def test_against_counting_one_step_at_a_time(collections):
    tracker, rewards = EpisodeTracker(), defaultdict(list)
    for steps in collections:
        expected = []
        for row, (agent, reward, ended) in enumerate(steps):
            rewards[agent].append(reward)
            if ended:
                expected.append((row, sum(rewards[agent]), len(rewards.pop(agent))))
        episodes = tracker.add(*map(np.array, zip(*steps, strict=True)))
        assert list(zip(*episodes[:3], strict=True)) == expected
