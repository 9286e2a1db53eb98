"""Games for groups, with the teams and early deaths of ML-Agents' four examples of POCA.

Each is played along a line of cells. An agent stays (0), or steps back (1) or forward (2).

| Game             | Sides                 | The group is paid                                    |
|------------------|-----------------------|------------------------------------------------------|
| PushBlockCollab  | Three agents          | 1 when all three stand at the block                  |
| DungeonEscape    | Three agents          | 1 at the door, once one has died to slay the dragon  |
| SoccerTwos       | Two against two       | 1 less the share of time used for a goal; -1 against |
| StrikersVsGoalie | Two against one       | 1 for a goal or for keeping it out; -1 otherwise     |
"""

from collections.abc import Sequence

from standin.behaviors import Behavior
from standin.messages import Message
from standin.scene import Agent, Game, Scene
from standin.sensors import VectorSensor

ARENAS = 8
CELLS = 9
MOVES = (0, -1, 1)


class Member(Agent):
    def __init__(self, arena: "Arena", behavior: Behavior, group_id: int) -> None:
        super().__init__(arena.scene, behavior, group_id)
        self.arena, self.is_alive, self.cell = arena, False, 0
        self.direction = -1 if behavior.team else 1  # Each team sees the line from its own end.
        self._sensor = VectorSensor("line", 4)

    def begin_episode(self) -> None:
        """The arena places it later, or its mates' last observations would show its next game."""

    def observe(self) -> Sequence[Message]:
        arena, middle = self.arena, CELLS // 2
        mates = [own.cell for own in arena.group(self.group_id) if own is not self] or [self.cell]
        places = self.cell - middle, arena.target - self.cell, sum(mates) / len(mates) - self.cell
        seen = [self.direction * place / middle for place in places]
        return (self._sensor.read([*seen, float(arena.is_open)]),)

    def act(self) -> None:
        _, (choice,) = self.action
        self.cell = min(max(self.cell + self.direction * MOVES[choice], 0), CELLS - 1)


class Arena:
    """One of the games in a scene. Subclasses fill in `referee`."""

    limit = 30  # Steps.

    def __init__(self, scene: Scene, index: int, sides: Sequence[tuple[Behavior, int]]) -> None:
        self.scene, self.target, self.time, self.is_open = scene, CELLS // 2, 0, False
        self.groups = [1 + index * len(sides) + side for side in range(len(sides))]
        self.members = [
            Member(self, behavior, group_id)
            for (behavior, count), group_id in zip(sides, self.groups, strict=True)
            for _ in range(count)
        ]
        self.begin()

    def group(self, group_id: int) -> list[Member]:
        return [own for own in self.members if own.is_alive and own.group_id == group_id]

    def begin(self) -> None:
        self.time, self.is_open = 0, False
        for member in self.members:
            member.cell = self.scene.random.randrange(2, CELLS - 2)
            if not member.is_alive:
                member.is_alive = True
                member.enable()

    def update(self) -> None:
        self.time += 1
        rewards = self.referee()
        if rewards is None and self.time < self.limit:
            return
        for group_id, reward in zip(self.groups, rewards or (), strict=False):
            for member in self.group(group_id):
                member.group_reward += reward
        for member in self.members:
            if member.is_alive:
                member.end_episode(interrupted=rewards is None)
        self.begin()

    def referee(self) -> Sequence[float] | None:
        """Each group's reward if the game is over."""
        raise NotImplementedError


class Blocks(Arena):
    def begin(self) -> None:
        self.target = self.scene.random.randrange(CELLS)
        super().begin()

    def referee(self) -> Sequence[float] | None:
        return [1.0] if all(own.cell == self.target for own in self.members) else None


class Dungeon(Arena):
    """The dragon is in the first cell, and the door in the last."""

    limit = 12

    def referee(self) -> Sequence[float] | None:
        for member in self.group(self.groups[0]):
            if member.cell == 0:
                member.is_alive, self.is_open = False, True
                member.disable()
        living = self.group(self.groups[0])
        if self.is_open and any(own.cell == CELLS - 1 for own in living):
            return [1.0]
        return None if living else [0.0]


class Pitch(Arena):
    """The ball is the target. It rolls on for the side that has more players on its cell."""

    def begin(self) -> None:
        self.target = CELLS // 2
        super().begin()

    def referee(self) -> Sequence[float] | None:
        push = sum(own.direction for own in self.members if own.cell == self.target)
        self.target += (push > 0) - (push < 0)
        if 0 <= self.target < CELLS:
            return None
        earned = 1 - self.time / (self.limit + 1)
        return [earned, -1.0] if self.target > 0 else [-1.0, earned]


class Goalmouth(Pitch):
    limit = 15

    def referee(self) -> Sequence[float] | None:
        if rewards := super().referee():
            return [1.0, -1.0] if rewards[0] > 0 else [-1.0, 1.0]
        return [-1.0, 1.0] if self.time == self.limit else None


class Squads(Game):
    arena: type[Arena]
    sides: Sequence[tuple[str, int]]  # Each team's behaviour, and its number of agents.

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._sides = [
            (scene.add_behavior(name, branches=(len(MOVES),), team=team), count)
            for team, (name, count) in enumerate(self.sides)
        ]

    def start(self) -> None:
        indices = range(ARENAS * self.scene.areas)
        self._arenas = [self.arena(self.scene, index, self._sides) for index in indices]

    def update(self) -> None:
        for arena in self._arenas:
            arena.update()


class PushBlockCollab(Squads):
    arena, sides = Blocks, [("PushBlockCollab", 3)]


class DungeonEscape(Squads):
    arena, sides = Dungeon, [("DungeonEscape", 3)]


class SoccerTwos(Squads):
    arena, sides = Pitch, [("SoccerTwos", 2), ("SoccerTwos", 2)]


class StrikersVsGoalie(Squads):
    arena, sides = Goalmouth, [("Striker", 2), ("Goalie", 1)]
