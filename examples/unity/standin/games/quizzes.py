"""The agents of Traps. That module's docstring has the rules and the known answers."""

from collections.abc import Sequence

from PIL import Image

from standin.behaviors import Behavior
from standin.cameras import Camera, Picture
from standin.messages import Message
from standin.scene import Agent, Scene
from standin.sensors import BufferSensor, VectorSensor, one_hot

QUESTIONS = 5
UNEARNED_REWARD = 1000.0
GROUP_REWARD = 0.5

WIDTH, HEIGHT = 24, 21  # Unequal, so that swapping them shows.
LIT = 204  # 0.8, which leaves room to tint the planes of a grey PNG both ways.


class Quiz(Agent):
    """An agent that is asked a new question at every decision, with one answer for each branch."""

    def __init__(
        self, scene: Scene, behavior: Behavior, group_id: int = 0, *, masks: bool = False
    ) -> None:
        super().__init__(scene, behavior, group_id)
        self._masks = masks
        self._episodes = 0
        self._progress_sensor = VectorSensor("progress", 1)

    def show(self) -> Sequence[Message]:
        """The readings that give the answers away."""
        raise NotImplementedError

    def ask(self) -> None:
        self.answers = [self.scene.random.randrange(size) for size in self.behavior.branches]

    def mark(self) -> None:
        _, choices = self.action
        self.reward += sum(
            choice == answer for choice, answer in zip(choices, self.answers, strict=True)
        )

    def finish(self) -> None:
        self.end_episode(interrupted=self._episodes % 3 == 0)

    def begin_episode(self) -> None:
        self.reward = UNEARNED_REWARD
        self._answered = self._steps_since_decision = 0
        self.ask()  # An agent that leaves before it decides must still have something to show.

    def request_decision(self) -> None:
        self.ask()
        if self._masks:
            self._mask_a_wrong_answer()
        self._steps_since_decision = 0
        super().request_decision()

    def observe(self) -> Sequence[Message]:
        return *self.show(), self._progress_sensor.read([self._answered / QUESTIONS])

    def act(self) -> None:
        self._steps_since_decision += 1
        # The action repeats until the next decision, but is paid for only once.
        if self._answered < self.decisions:
            self._answered += 1
            self.mark()

    def end_if_due(self) -> None:
        wait = self.decision_period if self._episodes % 2 else 1
        if self._answered == QUESTIONS and self._steps_since_decision >= wait:
            self._episodes += 1
            self.finish()

    def _mask_a_wrong_answer(self) -> None:
        """The last branch is the one masked, which tries the offsets into the flat mask."""
        *earlier, size = self.behavior.branches
        wrong = (self.answers[-1] + self.scene.random.randrange(1, size)) % size
        self.mask = [False] * sum(earlier) + [choice == wrong for choice in range(size)]


class Echoer(Quiz):
    """The answer is the cue plus `shift`."""

    def __init__(
        self,
        scene: Scene,
        behavior: Behavior,
        *,
        masks: bool = False,
        period: int = 2,
        shift: int = 0,
    ) -> None:
        super().__init__(scene, behavior, masks=masks)
        self.decision_period = period
        self._shift = shift
        self._cue_sensor = VectorSensor("cue", 4)

    def show(self) -> Sequence[Message]:
        return (self._cue_sensor.read(one_hot((self.answers[0] - self._shift) % 4, 4)),)


class Visitor(Echoer):
    def finish(self) -> None:
        # Leaving ends the episode a second time, and that end is never reported.
        self.end_episode()
        self.disable()


class Mover(Echoer):
    """Swaps models after every episode, once it has another behaviour to go to."""

    other_behavior: Behavior | None = None

    def finish(self) -> None:
        if self.other_behavior is None:
            super().finish()
            return
        destination, self.other_behavior = self.other_behavior, self.behavior
        self.set_model(destination)
        self._shift = 1 - self._shift


class Squaddie(Quiz):
    decision_period = 3

    def __init__(self, scene: Scene, behavior: Behavior, group_id: int, *, masks: bool) -> None:
        super().__init__(scene, behavior, group_id, masks=masks)
        self._empty_sensor = VectorSensor("empty", 0)
        self._entity_sensor = BufferSensor("entities", 4, 3, scene.capabilities)
        self._goal_sensor = VectorSensor("goal", 2, is_goal=True)
        self._target_sensor = VectorSensor("target", 2)

    def ask(self) -> None:
        super().ask()
        self._entities = self.scene.random.randint(1, 4)
        self._target = self.scene.random.choices((-0.5, 0.5), k=2)

    def show(self) -> Sequence[Message]:
        goal, kind = self.answers
        return (
            self._empty_sensor.read(()),
            self._entity_sensor.read([one_hot(kind, 3)] * self._entities),
            self._goal_sensor.read(one_hot(goal, 2)),
            self._target_sensor.read(self._target),
        )

    def mark(self) -> None:
        super().mark()
        aim, (goal, _) = self.action
        if aim:
            self.reward += 1 - (abs(aim[0] - self._target[0]) + abs(aim[1] - self._target[1])) / 2
        if goal == self.answers[0]:
            for agent in self.scene.agents:
                if agent.group_id == self.group_id:
                    agent.group_reward += GROUP_REWARD


class Watcher(Quiz):
    decision_period = 4

    def __init__(
        self, scene: Scene, behavior: Behavior, cameras: Sequence[Camera], *, compressed: bool
    ) -> None:
        super().__init__(scene, behavior)
        self._cameras = cameras
        self._compressed = compressed

    def show(self) -> Sequence[Message]:
        return [
            camera.read(answer, self._compressed)
            for camera, answer in zip(self._cameras, self.answers, strict=True)
        ]


def make_cameras(scene: Scene) -> list[Camera]:
    thirds = [_lit_rows(0, HEIGHT // 3), _lit_rows(HEIGHT - HEIGHT // 3, HEIGHT)]
    colors = [[thirds[0]] * 3, [thirds[1]] * 3, _lit_channel(0, 3), _lit_channel(2, 3)]
    two_frames_of_four = (0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1)
    return [
        Camera(scene, "color", lambda answer: colors[answer]),
        Camera(scene, "grey", lambda answer: [thirds[answer]]),
        Camera(scene, "grey_stack", lambda answer: _lit_channel(answer, 2), (0, 0, 0, 1, 1, 1)),
        Camera(scene, "layers", lambda answer: _lit_channel(3 + 4 * answer, 8), two_frames_of_four),
    ]


def _lit_rows(top: int, bottom: int) -> Image.Image:
    channel = Image.new("L", (WIDTH, HEIGHT))
    channel.paste(LIT, (0, top, WIDTH, bottom))
    return channel


def _lit_channel(lit: int, channels: int) -> Picture:
    return [Image.new("L", (WIDTH, HEIGHT), LIT * (index == lit)) for index in range(channels)]
