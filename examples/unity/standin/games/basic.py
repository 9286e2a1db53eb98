"""Basic: walk along a line to the small prize on the left or the large one on the right.

One agent for each area sees its cell as a one-hot of 20, and stays (0) or steps left (1) or
right (2). Going right returns 0.93 and going left 0.07. Every episode has a new agent id.
"""

from collections.abc import Sequence

from standin.behaviors import Behavior
from standin.messages import Message
from standin.scene import Agent, Game, Scene
from standin.sensors import VectorSensor, one_hot

CELLS = 20
START = 10
PRIZES = {7: 0.1, 17: 1.0}
MOVES = (0, -1, 1)
STEP_COST = 0.01


class Walker(Agent):
    def __init__(self, scene: Scene, behavior: Behavior) -> None:
        super().__init__(scene, behavior)
        self._sensor = VectorSensor("Basic", CELLS)

    def begin_episode(self) -> None:
        self._cell = START

    def observe(self) -> Sequence[Message]:
        return (self._sensor.read(one_hot(self._cell, CELLS)),)

    def act(self) -> None:
        _, (choice,) = self.action
        self._cell += MOVES[choice]
        self.reward += PRIZES.get(self._cell, 0.0) - STEP_COST
        if self._cell in PRIZES:
            # The real game reloads its scene, which is what gives the agent a new id.
            self.disable()
            self.enable()


class Basic(Game):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._behavior = scene.add_behavior("Basic", branches=(len(MOVES),))

    def start(self) -> None:
        for _ in range(self.scene.areas):
            Walker(self.scene, self._behavior).enable()
