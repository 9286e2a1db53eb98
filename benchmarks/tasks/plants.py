"""A control task in raw units, rules that an operator might follow, and logs of any task."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from gymnasium import spaces

Rule = Callable[[np.ndarray], Any]


class Greenhouse(gymnasium.Env):
    """A shift of 96 quarter hours. It observes the temperature, its set point, the outside air and
    the pipes, which lag behind the heating. Heat costs money, and so does missing the set point."""

    observation_space = spaces.Box(-50, 150, (4,), np.float64)
    action_space = spaces.Box(
        np.zeros(2, np.float32), np.array([60, 1], np.float32)
    )  # kW, and the vent.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._state, self._left = self.np_random.uniform([12, 18, -2, 15], [26, 24, 22, 40]), 96
        return self._state.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        (inside, wanted, outside, pipes), (heat, vent) = self._state, action
        warming, losing = 0.06 * (pipes - inside), (0.04 + 0.2 * vent) * (inside - outside)
        changes = [warming - losing + 0.25, 0, 0, 0.1 * heat - 3 * warming]
        self._state = self._state + changes + self.np_random.normal(0, [0.1, 0, 0.2, 0])
        self._left -= 1
        profit = 40 - 0.25 * heat - 4 * abs(self._state[0] - wanted)
        return self._state.copy(), float(profit), False, not self._left, {}


def operator(rng: np.random.Generator) -> Rule:
    """Each shift has its own habits: a gain, a base load, a vent left open, and a shaky hand."""
    gain, base, vent = rng.uniform([0, 0, 0], [6, 35, 0.6])

    def rule(seen: np.ndarray) -> np.ndarray:
        wanted = rng.normal([base + gain * (seen[1] - seen[0]), vent], [8, 0.15])
        return np.clip(wanted, 0, [60, 1]).astype(np.float32)

    return rule


def logged(
    env: gymnasium.Env, rule_for: Callable[[np.random.Generator], Rule], rows: int, seed: int
) -> pd.DataFrame:
    """Whole episodes. The columns are o0, o1, ..., a0, a1, ..., reward, episode and end."""
    rng, found, episode = np.random.default_rng(seed), [], 0
    while len(found) < rows:
        (seen, _), rule, is_over = env.reset(seed=int(rng.integers(2**31))), rule_for(rng), False
        while not is_over:
            after, reward, terminated, truncated, _ = env.step(action := rule(seen))
            found.append([*np.ravel(seen), *np.ravel(action), reward, episode, terminated])
            seen, is_over = after, terminated or truncated
        episode += 1
    names = [
        f"{role}{at}" for role, own in (("o", seen), ("a", action)) for at in range(np.size(own))
    ]
    return pd.DataFrame(np.array(found, float), columns=[*names, "reward", "episode", "end"])


def columns_of(table: pd.DataFrame) -> dict[str, Any]:
    """The arguments of `canter.offline` for such logs."""
    seen, done = (
        [name for name in table if name[0] == role and name[1:].isdigit()] for role in "oa"
    )
    return {
        "observations": seen,
        "actions": done,
        "reward": "reward",
        "episode": "episode",
        "terminated": "end",
    }
