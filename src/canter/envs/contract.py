"""The one contract between environments and the rest of Canter: streams of agents.

At each step an environment reports, for each behaviour, which transitions have completed and which
agents need an action. Agents may act at different times, join and leave. A behaviour is a group of
agents with the same spaces, and is played by one policy.
"""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from canter.config.config import Config
from canter.envs.reading import AS_DECLARED, Reading
from canter.policy.architecture import Teams
from canter.policy.masks import holds_mask
from canter.policy.observations import ObservationReader
from canter.policy.set_settings import USUAL_SETS, SetSettings
from canter.policy.spaces import Leaves, Space
from canter.system.console import Console

DEFAULT_BEHAVIOR = "default"
Extras = tuple[tuple[str, tuple[int, ...]], ...]  # The name and the shape of each, for one step.


class Behavior(NamedTuple):
    observation_space: Space
    action_space: Space
    # The dense case: agents 0 to N-1 all act, and all complete a transition, at every step.
    dense: bool
    # Whether each observation ends in one extra leaf: a flat action mask.
    separate_mask: bool = False
    # Above 1 where the environment itself stacks this many frames on each leaf's first axis.
    frames: int = 1
    members: tuple[str, ...] = ()  # The environment's names for its agents, if it has any.
    unity_package: str | None = None  # The version of a Unity game's ML-Agents package.
    # Whether agent k of copy i has the number k × copies + i. `members` names the first few k.
    numbered_by_copy: bool = False
    teams: Teams = ()  # Of the whole game, unless the agents' names give them.
    computes_reward: bool = False  # Whether it has that method of Gymnasium-Robotics,
    computes_terminated: bool = False  # and this one.
    extras: Extras = ()  # What its `Outcomes.extras` hold.
    sets: SetSettings = USUAL_SETS

    def reader(self) -> ObservationReader:
        """It knows which actions an observation allows."""
        seen, done = self.observation_space, self.action_space
        layout = self.sets.layout(seen, done)
        return ObservationReader(seen, False, finds_mask=holds_mask(seen, done), layout=layout)

    def agent_name(self, policy: str, copies: int, first_copy: int, number: int) -> str:
        """The agent's name as the subject of a message, such as "Environment 3"."""
        if not self.numbered_by_copy:
            return f"An agent of the policy {policy!r}"
        member, copy_index = divmod(number, copies)
        named = f", for its agent {self.members[member]!r}," if member < len(self.members) else ""
        return f"Environment {first_copy + copy_index}{named}"


class Requests(NamedTuple):
    """The agents that need an action, each at most once.

    An action whose game crashes or is reset gets no outcome. Its agent's number is never used
    again, so that the broken episode is never joined to a later one.
    """

    agents: np.ndarray  # [M] small integers. A number may be reused once its episode has ended.
    observation: Leaves  # Each [M, ...].


class Outcomes(NamedTuple):
    """The results of earlier actions. Each row answers its agent's one pending action."""

    agents: np.ndarray  # [K]
    reward: np.ndarray  # [K] float64
    next_observation: Leaves  # At the end of an episode its last observation, never the reset one.
    terminated: np.ndarray  # [K] A real end: nothing follows.
    truncated: np.ndarray  # [K] Cut short: the future still has value. Termination wins.
    info: np.ndarray  # [K] objects: `results.episode_info` where an episode ended, or None.
    group_reward: np.ndarray | None = None  # [K] The part of `reward` that a whole group was paid.
    step_info: np.ndarray | None = None  # [K] objects: each whole `info`, if the reading keeps it.
    extras: dict[str, np.ndarray] | None = None  # Each [K, ...] float32. They reach the algorithm.

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated


class Seat(NamedTuple):
    """Where an agent plays."""

    # Counts episodes of the whole environment. None if those cannot be told apart.
    game: int | None
    team: int
    group: Hashable  # Agents of one behaviour work together if they share this and `game`.


class Unplayed(NamedTuple):
    """An episode that ended before its agent's first action, as when everyone else folds."""

    agent: int
    seat: Seat
    reward: float


class Step(NamedTuple):
    """Outcomes come first: an agent can end an episode and start the next in one step."""

    outcomes: Outcomes | None
    requests: Requests | None
    # Agents whose latest action turned out to come after their episode's end. The action gets no
    # outcome.
    withdrawn: tuple[int, ...] = ()
    unplayed: tuple[Unplayed, ...] = ()  # They count in scores, and teach nothing.


class Environment(Protocol):
    """Copies of an environment that reset by themselves. Returned arrays are never reused."""

    copies: int
    runs_freely: bool  # Its agents start and end episodes independently, as in Unity.
    time_limit: int | None  # The most steps that an episode can have, where that is known.

    @property
    def behaviors(self) -> Mapping[str, Behavior]:
        """Known after the first reset. An environment that `runs_freely` may add more later."""

    def declared(self) -> Mapping[str, Behavior]:
        """The behaviours as far as they are known without a reset: their spaces, or nothing."""

    def reset(self, seeds: Sequence[int], once: bool = False) -> Mapping[str, Step]:
        """Start afresh, with a seed for each copy. Actions that await an outcome are void.

        With `once`, each copy that has a seed plays one episode and stops. An environment that
        `runs_freely` cannot stop, and uses only the seeds of its first reset.
        """

    def step(self, actions: Mapping[str, Leaves]) -> Mapping[str, Step]:
        """Take one action for each request of the last step, in the order of the requests."""

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of the user's on each copy, and return what each call returned."""

    def close(self) -> None: ...


class TeamEnvironment(Environment, Protocol):
    """An environment whose traits say that it `has_teams`."""

    def seat(self, behavior: str, agent: int) -> Seat:
        """The seat of an agent in the latest requests."""


class Traits(NamedTuple):
    """What an environment allows. Code above `envs` reads these, and never asks for its kind."""

    copies: int | None = None  # The number of copies, if the environment fixes it.
    usual_copies: int | None = None  # A lower default for num_envs, if copies are costly.
    is_only_one: bool = False  # No second copy can be opened for evaluation.
    is_slow: bool = False  # Known to be slow enough for workers to pay off.
    is_compiled: bool = False
    has_encoder: bool = False  # The user's own encoder reads its observations.
    has_sets: bool = False  # Known once it has been planned for.
    sets: SetSettings | None = None  # Those that it declares by itself.
    has_teams: bool = False  # It opens as a TeamEnvironment.
    names_agents: bool = False  # It has a `roster`, so its teams can be chosen.
    teams: int = 0  # How many it has, once it has been looked at.
    takes_turns: bool = False
    turns: float = 0.0  # A player's in a game of random moves, once it has been looked at.
    hides_nothing: bool | None = None  # If the game itself says whether all see everything.
    has_held_out: bool = False  # Evaluation uses another environment.
    keeps_own_time: bool = False  # It notices by itself when a step hangs.
    no_workers: str | None = None  # What rules out workers, such as "a vector environment".
    no_drawing: str | None = None  # Why it cannot be shown or recorded, as a whole message.
    check_settings: Callable[[Config], None] = lambda config: None  # Raises for unusable settings.


class OpenOptions(NamedTuple):
    is_owned: bool  # False for an environment that the user has made, and closes.
    max_episode_steps: int | None
    console: Console
    reading: Reading = AS_DECLARED


class Adapter(NamedTuple):
    """How Canter takes one kind of environment. The table of them is in adapters/table.py."""

    accepts: Callable[[Any], bool]
    open: Callable[[list[Any], OpenOptions], Environment]  # Takes the copies already made.
    traits: Callable[[Any], Traits] = lambda env: Traits()
    # Applies max_episode_steps to a copy, or leaves that to `open`. None refuses the setting.
    limit_episodes: Callable[[Any, int], Any] | None = None
    wrap: Callable[[Any], Any] = copy.copy  # Makes a wrapper whose methods can be replaced.
