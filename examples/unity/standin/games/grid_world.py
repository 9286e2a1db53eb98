"""GridWorld: walk to the green plus or the red cross, whichever the goal signal names.

Nine agents for each area see the board as a PNG of [3, 64, 84] and the goal as a one-hot of 2. They
stay (0) or go up (1), down (2), left (3) or right (4); moves off the board are masked. A step costs
0.01, the right marker pays 1 and the wrong one -1, and episodes are cut after 100 steps. The
parameters are `gridSize`, `numPlusGoals` and `numExGoals`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from standin.behaviors import Behavior
from standin.cameras import Camera, Picture
from standin.messages import Message
from standin.scene import Agent, Game, Scene
from standin.sensors import VectorSensor, one_hot

AGENTS = 9
WIDTH, HEIGHT = 84, 64
BOARD_PIXELS = 60
MOVES = ((0, 0), (0, 1), (0, -1), (-1, 0), (1, 0))
STEP_COST = 0.01
FLOOR, BLUE, GREEN, RED = (64, 64, 64), (48, 128, 255), (32, 224, 64), (240, 48, 32)

Cell = tuple[int, int]  # x to the right, and z up the picture.


class Board(NamedTuple):
    size: int
    seeker: Cell
    pluses: frozenset[Cell]
    crosses: frozenset[Cell]

    def neighbor(self, move: Cell) -> Cell | None:
        """Where a move takes the seeker, unless that is off the board."""
        x, z = self.seeker[0] + move[0], self.seeker[1] + move[1]
        return (x, z) if 0 <= x < self.size and 0 <= z < self.size else None


def draw_board(board: Board) -> Picture:
    image = Image.new("RGB", (WIDTH, HEIGHT))
    pen = ImageDraw.Draw(image)
    left, top = (WIDTH - BOARD_PIXELS) // 2, (HEIGHT - BOARD_PIXELS) // 2
    pen.rectangle((left, top, left + BOARD_PIXELS - 1, top + BOARD_PIXELS - 1), FLOOR)
    side = BOARD_PIXELS / board.size
    reach, stroke = side / 3, max(1, round(side / 4))

    def centre(cell: Cell) -> tuple[float, float]:
        return left + (cell[0] + 0.5) * side, top + BOARD_PIXELS - (cell[1] + 0.5) * side

    for x, y in map(centre, board.pluses):
        pen.line((x - reach, y, x + reach, y), GREEN, stroke)
        pen.line((x, y - reach, x, y + reach), GREEN, stroke)
    for x, y in map(centre, board.crosses):
        pen.line((x - reach, y - reach, x + reach, y + reach), RED, stroke)
        pen.line((x - reach, y + reach, x + reach, y - reach), RED, stroke)
    x, y = centre(board.seeker)
    pen.rectangle((x - reach, y - reach, x + reach, y + reach), BLUE)
    return image.split()


class Seeker(Agent):
    max_step = 100

    def __init__(self, scene: Scene, behavior: Behavior, camera: Camera) -> None:
        super().__init__(scene, behavior)
        self._camera = camera
        self._goal_sensor = VectorSensor("VectorSensor", 2, is_goal=True)

    def begin_episode(self) -> None:
        # A sampler can draw anything, so the board is bent to fit rather than refused.
        size = max(2, int(self.parameter("gridSize", 5)))
        pluses = max(0, int(self.parameter("numPlusGoals", 1)))
        crosses = max(0, int(self.parameter("numExGoals", 1)))
        places = self.scene.random.sample(range(size**2), min(size**2, 1 + pluses + crosses))
        seeker, *markers = (divmod(place, size) for place in places)
        self._board = Board(size, seeker, frozenset(markers[:pluses]), frozenset(markers[pluses:]))
        self._goal = self.scene.random.randrange(2)

    def request_decision(self) -> None:
        mask = [self._board.neighbor(move) is None for move in MOVES]
        # The mask stays empty until the agent first has something to forbid.
        if self.mask or any(mask):
            self.mask = mask
        super().request_decision()

    def observe(self) -> Sequence[Message]:
        return self._camera.read(self._board), self._goal_sensor.read(one_hot(self._goal, 2))

    def act(self) -> None:
        _, (choice,) = self.action
        cell = self._board.neighbor(MOVES[choice]) or self._board.seeker
        self._board = self._board._replace(seeker=cell)
        self.reward -= STEP_COST
        for kind, markers in enumerate((self._board.pluses, self._board.crosses)):
            if cell in markers:
                self.reward = 1.0 if kind == self._goal else -1.0
                self.end_episode()
                return


class GridWorld(Game):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._behavior = scene.add_behavior("GridWorld", branches=(len(MOVES),))

    def start(self) -> None:
        camera = Camera(self.scene, "RenderTextureSensor", draw_board)
        for _ in range(AGENTS * self.scene.areas):
            Seeker(self.scene, self._behavior, camera).enable()
