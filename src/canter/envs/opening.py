"""Opens whatever a source makes, through its adapter."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from canter.envs.adapters.table import adapter_for
from canter.envs.contract import Environment, OpenOptions, Traits
from canter.envs.opponents.games import GameArena
from canter.envs.opponents.players import FixedPlayer
from canter.envs.opponents.teams import TeamArena
from canter.envs.reading import AS_DECLARED, Reading
from canter.envs.results import close_all
from canter.envs.source import Source
from canter.envs.wrapping import Wrapping
from canter.system.console import Console

_MOST_COPIES_FOR_EVALUATION = 10


def traits_of(source: Source, env: Any) -> Traits:
    """The traits of the source's environment. `env` is one copy that the source has made."""
    traits = adapter_for(env).traits(env)
    traits = traits._replace(is_slow=traits.is_slow or source.is_known_to_be_slow)
    if not source.is_ready_made:
        return traits
    no_workers = traits.no_workers or "an environment that is already made"
    return traits._replace(copies=traits.copies or 1, is_only_one=True, no_workers=no_workers)


def copies_for_evaluation(source: Source, episodes: int) -> int:
    """How many copies to evaluate on. Side by side, they share each call to the policy."""
    return min(episodes, _MOST_COPIES_FOR_EVALUATION) if source.is_cheap_to_copy else 1


def open_copies(
    source: Source,
    first: Any,
    other_seeds: Sequence[int] = (),
    console: Console | None = None,
    reading: Reading = AS_DECLARED,
) -> Environment:
    """Open `first` and one more copy for each seed, unless `first` fixes the number of copies."""
    envs, adapter = [first], adapter_for(first)
    is_owned = not source.is_ready_made
    options = OpenOptions(is_owned, source.max_episode_steps, console or Console(), reading)
    try:
        for seed in () if traits_of(source, first).copies else other_seeds:
            envs.append(source.make(seed))
        return adapter.open(envs, options)
    except BaseException:
        with suppress(Exception):  # A failure to close must not hide the original error.
            close_all(envs if options.is_owned else ())
        raise


@dataclass(frozen=True)
class Rivalry:
    """Says that training has opponents."""

    fixed: FixedPlayer | None  # None for self-play.
    turn_steps: int  # How long each team learns for, where games cannot be told apart.

    def around(self, environment: Any, seed: int) -> Environment:
        rng = np.random.default_rng([seed, 1])  # The environment may start one from `seed` itself.
        if environment.runs_freely:
            return TeamArena(environment, rng, self.fixed, self.turn_steps)
        return GameArena(environment, rng, self.fixed)


@dataclass(frozen=True)
class Recipe:
    """How to open the environments for training, in this process or in another."""

    source: Source
    use_envpool: bool = False
    reading: Reading = AS_DECLARED
    rivalry: Rivalry | None = None
    wrapping: Wrapping = Wrapping()  # noqa: RUF009

    def open(self, seeds: Sequence[int], first: Any = None) -> Environment:
        """Open one copy of the environment for each seed. `first` is one that is made already."""
        if self.use_envpool:
            from canter.envs.envpool import EnvPoolEnvironment

            return self.around(EnvPoolEnvironment(self.source, len(seeds), self.reading), seeds)
        first = self.source.make(seeds[0]) if first is None else first
        opened = open_copies(self.source, first, seeds[1:], None, self.reading)
        return self.around(opened, seeds)

    def around(self, environment: Environment, seeds: Sequence[int]) -> Environment:
        """The environment as training sees it."""
        environment = self.wrapping.around(environment)
        return self.rivalry.around(environment, seeds[0]) if self.rivalry else environment
