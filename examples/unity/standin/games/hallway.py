"""Hallway: see a symbol at the start of a hallway, and take the door with that symbol at its end.

Sixteen agents for each area stay (0), walk on (1), or open the left (2) or the right (3) door. The
symbol shows only in the first cell, and the doors only in the last. There is no way back, so an
agent without memory can only guess, which returns about 0.35. Knowing returns 0.9.
"""

from collections.abc import Sequence

from standin.behaviors import Behavior
from standin.messages import Message
from standin.scene import Agent, Game, Scene
from standin.sensors import VectorSensor, one_hot

AGENTS = 16
CELLS = 10
WALK, LEFT, RIGHT = 1, 2, 3
STEP_COST = 0.01


class Visitor(Agent):
    max_step = 100

    def __init__(self, scene: Scene, behavior: Behavior) -> None:
        super().__init__(scene, behavior)
        self._sensor = VectorSensor("Hallway", 5)

    def begin_episode(self) -> None:
        self._cell = 0
        self._symbol, self._on_left_door = (self.scene.random.randrange(2) for _ in range(2))

    def observe(self) -> Sequence[Message]:
        symbol = one_hot(self._symbol, 2) if self._cell == 0 else (0.0, 0.0)
        doors = one_hot(self._on_left_door, 2) if self._cell == CELLS - 1 else (0.0, 0.0)
        return (self._sensor.read([*symbol, *doors, self._cell / CELLS]),)

    def act(self) -> None:
        _, (choice,) = self.action
        self.reward -= STEP_COST
        if self._cell < CELLS - 1:
            self._cell += choice == WALK
        elif choice in (LEFT, RIGHT):
            is_right = (choice == LEFT) == (self._symbol == self._on_left_door)
            self.reward += 1.0 if is_right else -0.1
            self.end_episode()


class Hallway(Game):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._behavior = scene.add_behavior("Hallway", branches=(4,))

    def start(self) -> None:
        for _ in range(AGENTS * self.scene.areas):
            Visitor(self.scene, self._behavior).enable()
