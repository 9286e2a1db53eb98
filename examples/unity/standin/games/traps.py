"""Traps: every awkward corner of the protocol, in quizzes whose answers are known.

Each episode is five questions. The answer is in the agent's own observation and is drawn afresh
for every decision, so a trainer beats chance only if each action reaches the right agent and each
reward is paired with the right action. Every agent's last sensor, `progress` [1], is the share of
the questions answered: 0 on a first decision and 1 on the terminal entry.

| Behaviour     | Agents | Period | Actions                  | Best return | Uniformly random   |
|---------------|--------|--------|--------------------------|-------------|--------------------|
| Echo?team=0   | 2 to 4 | 2      | (4,)                     | 5           | 1.25; masked 1.67  |
| Echo?team=1   | 2      | 4      | (4,)                     | 5           | 1.25; masked 1.67  |
| Squad?team=0  | 4      | 3      | 2 continuous and (2, 3)  | 15          | 6.04; masked 6.88  |
|   its groups  |        |        |                          | 5           | 2.5                |
| Camera?team=0 | 4      | 4      | (4, 2, 2, 2)             | 20          | 8.75               |
| Late?team=0   | 2 or 3 | 2      | (4,)                     | 5           | 1.25; masked 1.67  |

Echo sees a one-hot `cue` [4] and earns 1 for choosing it. Late earns 1 for (cue + 1) mod 4. Its key
is in every request, but its agents and spec come only after `--late-after` exchanges.

Squad sees `empty` [0], `entities` [4, 3], `goal` [2] and `target` [2]. It earns 1 less the mean
distance of its continuous actions from the target (each ±0.5), 1 if branch 0 is the goal, and 1 if
branch 1 is the one-hot that one to four entities show. Each right goal also pays 0.5 to the group
of two. Protocol 1.0.0 has no hybrid actions, so there the continuous part goes and the best is 10.

Camera has four cameras, 21 high and 24 wide, and earns 1 for each branch that names what the camera
in the same position shows. Lit pixels are 0.8 and the rest 0. Two agents send PNG and two floats.

| Camera       | Channels | Answers                                  | As PNG                     |
|--------------|----------|------------------------------------------|----------------------------|
| `color`      | 3        | top third, bottom third, all red or blue | one file                   |
| `grey`       | 1        | top third or bottom third                | R, G and B differ          |
| `grey_stack` | 2        | channel 0 or 1 is lit                    | mapping 0,0,0,1,1,1        |
| `layers`     | 8        | channel 3 or 7 is lit                    | 0,1,2,3,-1,-1,4,...,-1,-1  |

Floats read in the wrong order turn a third of `color` into a whole channel, or the reverse, so two
answers look alike and the best return falls to 18.75. Under `-nographics` nothing beats chance.

The other traps:

- Every first decision carries a reward of 1000, which pays for no action and must be dropped.
- An agent's episodes take turns to end straight after the last action, which often makes a request
  with no decisions, and just before the next decision, which puts its id in one request twice.
  Every third episode is a truncation.
- Half of the Echo, Late and Squad agents mask one wrong answer, and the rest send empty masks.
  Terminal entries carry stale masks.
- Id 0 is an Echo agent. A visitor to Echo plays one episode under each new id. Once Late has begun,
  a mover changes between Echo and Late after every episode and keeps its id.
- Every 50 steps a ghost joins Echo and leaves before it decides: a terminal entry, with a reward
  of 1000, for an id never seen. The same request holds a frame on an unknown side channel and then
  `Traps/Mean` (1, 3), `Traps/MostRecent` (5, 7), `Traps/Sum` (1, 1) and `Traps/Histogram` (1 to 4).
"""

from standin.games.quizzes import Echoer, Mover, Squaddie, Visitor, Watcher, make_cameras
from standin.scene import Game, Scene
from standin.side_channels import UNKNOWN, Aggregation

HAUNTING_PERIOD = 50
VISITING_PERIOD = 15
STATS = (
    ("Traps/Mean", Aggregation.MEAN, (1, 3)),
    ("Traps/MostRecent", Aggregation.MOST_RECENT, (5, 7)),
    ("Traps/Sum", Aggregation.SUM, (1, 1)),
    ("Traps/Histogram", Aggregation.HISTOGRAM, (1, 2, 3, 4)),
)


class Traps(Game):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._echo = scene.add_behavior("Echo", branches=(4,))
        self._rivals = scene.add_behavior("Echo", branches=(4,), team=1)
        self._squad = scene.add_behavior("Squad", 0 if scene.old_protocol else 2, (2, 3))
        self._camera = scene.add_behavior("Camera", branches=(4, 2, 2, 2))
        self._late = scene.add_behavior("Late", branches=(4,))
        self._late_has_begun = False
        self._steps = 0

    def start(self) -> None:
        scene = self.scene
        for masks in (False, True):
            Echoer(scene, self._echo, masks=masks).enable()
            Echoer(scene, self._rivals, masks=masks, period=4).enable()
        for group_id in (1, 2):
            for masks in (False, True):
                Squaddie(scene, self._squad, group_id, masks=masks).enable()
        cameras = make_cameras(scene)
        for compressed in (True, False, True, False):
            Watcher(scene, self._camera, cameras, compressed=compressed).enable()
        self._mover = Mover(scene, self._echo)
        self._mover.enable()

    def update(self) -> None:
        # Episodes end only once everyone has acted, so that no group reward misses a member.
        for agent in self.scene.agents.copy():
            agent.end_if_due()
        self._steps += 1
        if self._steps % VISITING_PERIOD == 0:
            Visitor(self.scene, self._echo, masks=True).enable()
        if self._steps % HAUNTING_PERIOD == 0:
            self._haunt()
        if not self._late_has_begun and self.scene.exchanges >= self.scene.options.late_after:
            self._begin_late()

    def _haunt(self) -> None:
        ghost = Echoer(self.scene, self._echo)
        ghost.enable()
        ghost.disable()
        self.scene.side_channels.send(UNKNOWN, b"meant for somebody else")
        for name, aggregation, values in STATS:
            for value in values:
                self.scene.side_channels.send_stat(name, value, aggregation)

    def _begin_late(self) -> None:
        self._late_has_begun = True
        for masks in (False, True):
            Echoer(self.scene, self._late, masks=masks, shift=1).enable()
        self._mover.other_behavior = self._late
