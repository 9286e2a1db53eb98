"""Tasks that can be learned only if images, dicts and mixed actions work."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, OneStep, train_tiny, train_to_solve

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]


class LampAndSwitch(OneStep):
    """The answer is whether the lamp's side in the picture equals the switch in the vector."""

    def __init__(self, action_space):
        screen = spaces.Box(0, 255, (6, 6, 1), np.uint8)
        super().__init__(spaces.Dict({"screen": screen, "switch": UNIT}), action_space, self.pay)

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        side, switch, row = self.np_random.integers([2, 2, 6])
        screen = np.zeros((6, 6, 1), np.uint8)
        screen[row, 5 * side], self.answer = 255, side == switch
        self.observation = {"screen": screen, "switch": np.float32([switch])}
        return self.observation, {}

    def pay(self, observation, action):
        return (np.ravel(action)[0] > 0) == self.answer


@pytest.mark.parametrize(
    ("algo", "action_space"),
    [("ppo", spaces.Discrete(2)), ("ppo", UNIT), ("sac", spaces.Discrete(2)), ("td3", UNIT)],
)
def test_a_task_that_needs_both_the_image_and_the_vector(algo, action_space):
    run = train_to_solve(
        lambda: LampAndSwitch(action_space), algo, learning_rate=2e-3, final_episodes=100
    )
    assert run.mean_return >= 0.95


@pytest.mark.parametrize("algo", ["ppo", "a2c", "sac"])
def test_mixed_actions(algo):
    def pay(side, action):
        dial, (lever, flags) = action["dial"][0], action["rest"]
        return (
            (lever == 2 * side - 1)
            + (flags == [side, 1 - side]).sum()
            - abs(dial - 2 - 6 * side) / 5
        )

    rest = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])
    actions = spaces.Dict({"dial": spaces.Box(0, 10, (1,)), "rest": rest})
    assert train_to_solve(lambda: OneStep(spaces.Discrete(2), actions, pay), algo).mean_return > 2.8


def test_float64_spaces_compile_once(caplog):
    box = spaces.Box(-0.3, 0.1, (5,), np.float64)
    with jax.log_compiles():
        train_tiny(lambda: OneStep(box, box, lambda *_: 0.0))
    assert sum("Compiling" in record.getMessage() for record in caplog.records) == 1
