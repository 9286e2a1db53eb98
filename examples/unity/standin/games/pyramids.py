"""Pyramids: press the switch at one end of a line, and then reach the brick at the other.

The sensors and actions have the sizes of ML-Agents' game, so its demonstrations can be loaded,
though they show another world. Eight agents step on (1) or back (2), and the other actions do
nothing. The brick pays 2, and each step costs 0.001.
"""

from collections.abc import Sequence

from standin.behaviors import Behavior
from standin.messages import Message
from standin.scene import Agent, Game, Scene
from standin.sensors import VectorSensor, one_hot

AGENTS = 8
CELLS, RAYS = 24, 56
MOVES = (0, 1, -1, 0, 0)


class Explorer(Agent):
    max_step = 200

    def __init__(self, scene: Scene, behavior: Behavior) -> None:
        super().__init__(scene, behavior)
        self._rays = [VectorSensor(f"rays{index}", RAYS) for index in range(3)]
        self._state = VectorSensor("state", 4)

    def begin_episode(self) -> None:
        self._cell, self._is_pressed = CELLS // 2, False

    def observe(self) -> Sequence[Message]:
        seen = one_hot(self._cell + CELLS * self._is_pressed, RAYS)
        return *(rays.read(seen) for rays in self._rays), self._state.read(
            [self._is_pressed, 0, 0, 0]
        )

    def act(self) -> None:
        _, (choice,) = self.action
        self._cell = min(max(self._cell + MOVES[choice], 0), CELLS - 1)
        self._is_pressed |= self._cell == 0
        self.reward -= 0.001
        if self._is_pressed and self._cell == CELLS - 1:
            self.reward = 2.0
            self.end_episode()


class Pyramids(Game):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._behavior = scene.add_behavior("Pyramids", branches=(len(MOVES),))

    def start(self) -> None:
        for _ in range(AGENTS * self.scene.areas):
            Explorer(self.scene, self._behavior).enable()
