"""What games are made of: a scene, its agents, and the rules by which they queue entries."""

import itertools
import random
from collections.abc import Sequence

from standin.behaviors import Action, Behavior
from standin.journal import Journal
from standin.messages import Message
from standin.options import Options
from standin.side_channels import SideChannels


class Scene:
    """What the agents of one player share. It exists once the trainer has sent its greeting."""

    def __init__(
        self,
        options: Options,
        journal: Journal,
        greeting: Message,
        package_version: str,
        old_protocol: bool,
    ) -> None:
        self.options = options
        self.journal = journal
        self.package_version = package_version
        self.old_protocol = old_protocol
        self.capabilities = greeting.capabilities
        self.areas: int = greeting.num_areas
        self.random = random.Random(greeting.seed)
        self.side_channels = SideChannels(journal)
        self.ids = itertools.count()
        self.behaviors: list[Behavior] = []
        self.agents: list[Agent] = []
        self.exchanges = 0
        self.has_entries = False

    def add_behavior(
        self, name: str, continuous_size: int = 0, branches: tuple[int, ...] = (), team: int = 0
    ) -> Behavior:
        behavior = Behavior(name, continuous_size, branches, team)
        self.behaviors.append(behavior)
        return behavior


class Agent:
    """Subclasses fill in `begin_episode`, `observe` and `act`."""

    decision_period = 1
    decision_step = 0
    max_step = 0  # In Academy steps; 0 means no limit.

    def __init__(self, scene: Scene, behavior: Behavior, group_id: int = 0) -> None:
        self.scene = scene
        self.behavior = behavior
        self.group_id = group_id
        # True forbids. Nothing clears it, so a terminal entry carries the last decision's mask.
        self.mask: Sequence[bool] = ()

    def begin_episode(self) -> None:
        raise NotImplementedError

    def observe(self) -> Sequence[Message]:
        """One reading for each sensor, in the order of the sensors' names."""
        raise NotImplementedError

    def act(self) -> None:
        """Play `self.action` for one Academy step."""
        raise NotImplementedError

    def enable(self) -> None:
        self.id = next(self.scene.ids)
        self._end_reported = False
        self.scene.agents.append(self)
        self.restart()

    def disable(self) -> None:
        self._report_end(interrupted=False)
        self.scene.agents.remove(self)

    def restart(self) -> None:
        """Begin an episode without a word to the trainer, as RESET does."""
        self.action: Action = self.behavior.zero_action
        self.reward = self.group_reward = 0.0
        self.steps = self.decisions = 0
        self._return = self._group_return = 0.0
        self._parameters: dict[str, float] = {}
        self.begin_episode()

    def end_episode(self, *, interrupted: bool = False) -> None:
        self._report_end(interrupted)
        self.restart()

    def set_model(self, behavior: Behavior) -> None:
        """End the episode under the old behaviour, and keep the id under the new one."""
        self._report_end(interrupted=False)
        self.behavior = behavior
        self.restart()

    def parameter(self, name: str, default: float) -> float:
        value = self._parameters[name] = self.scene.side_channels.parameter(name, default)
        return value

    def request_decision(self) -> None:
        self._queue_entry()
        self.behavior.deciding.append(self)
        self.decisions += 1
        self._end_reported = False

    def _report_end(self, interrupted: bool) -> None:
        # Of two ends with no decision between them, Unity reports only the first.
        if self._end_reported:
            return
        self._end_reported = True
        entry = self._queue_entry()
        entry.done, entry.max_step_reached = True, interrupted
        if self.decisions:
            self.scene.journal.report(
                "episode",
                behavior=self.behavior.name,
                team=self.behavior.team,
                id=self.id,
                **{"return": round(self._return, 6)},
                group_return=round(self._group_return, 6),
                decisions=self.decisions,
                interrupted=interrupted,
                parameters=self._parameters,
            )

    def _queue_entry(self) -> Message:
        entry = self.behavior.entries.add()
        entry.id = self.id
        entry.reward = self.reward
        entry.observations.extend(self.observe())
        if self.mask:
            entry.action_mask.extend(self.mask)
        if self.group_id:
            entry.group_id, entry.group_reward = self.group_id, self.group_reward
        # What builds up before the first decision pays for no action, so no return includes it.
        if self.decisions:
            self._return += self.reward
            self._group_return += self.group_reward
        self.reward = self.group_reward = 0.0
        self.scene.has_entries = True
        return entry


class Game:
    """Subclasses add their behaviours to the scene when made, and their agents in `start`."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene

    def start(self) -> None:
        """Enable the agents. The trainer's first environment parameters have arrived by now."""
        raise NotImplementedError

    def update(self) -> None:
        """Run the game's own rules, once every agent has acted in an Academy step."""
