import warnings

import pytest
from gymnasium import spaces
from nim import Nim
from support import random_policy

import canter


class Friendly(Nim):
    """Every game really ends, in a draw."""

    def _accumulate_rewards(self):
        self.rewards = dict.fromkeys(self.agents, 0)


@pytest.mark.parametrize(
    ("game", "limit", "draw_rate", "count"), [(Nim, 2, 1, 1), (Nim, 20, 0, 0), (Friendly, 20, 1, 0)]
)
def test_only_a_draw_by_truncation_is_warned_of_and_only_once(game, limit, draw_rate, count):
    policy = random_policy(spaces.Discrete(8), spaces.Discrete(2), separate_mask=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        score = canter.evaluate(
            policy, game, episodes=4, opponent="random", max_episode_steps=limit
        )
    assert score.draw_rate == draw_rate
    assert sum("counts as a draw" in str(own.message) for own in caught) == count
