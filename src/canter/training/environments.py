"""Opens a run's environments for training and evaluation, and closes them whatever happens."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext, suppress
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from canter.collect.host import Collector, HostCollector
from canter.collect.pool import CannotStartError, WorkerPool
from canter.config.config import Config
from canter.config.seeds import Purpose
from canter.envs.contract import DEFAULT_BEHAVIOR, Environment, check_same_behaviors
from canter.envs.isolation import Isolation
from canter.envs.opening import Recipe, Rivalry, copies_for_evaluation, open_copies, traits_of
from canter.envs.source import Source
from canter.envs.twins import find_compiled
from canter.envs.user_modules import generators_kept
from canter.errors import CanterError
from canter.evaluation.evaluator import Evaluator
from canter.evaluation.opponents import RANDOM, find_opponent, opponent_of
from canter.evaluation.scoring import Evaluation
from canter.policy.architecture import Architecture
from canter.policy.policy import Policy
from canter.system.console import Console
from canter.system.guard import Guard
from canter.training.held_out import find_held_out
from canter.training.league import turn_steps
from canter.training.plan import most_episodes_at_once, with_copies


class Environments:
    """One copy is made first, to learn its traits and spaces. Evaluation then keeps it.

    A simulator may allow only one copy. So where training needs just one and nothing is evaluated
    meanwhile, no two are ever open at once.
    """

    def __init__(
        self,
        config: Config,
        source: Source,
        steps_done: int,
        guard: Guard,
        console: Console,
        closing: ExitStack,
    ) -> None:
        """`config` is not planned yet. A resumed run's seeds follow from `steps_done`."""
        self._source, self._seed, self._steps_done = source, config.run.seed, steps_done
        self._guard, self._console, self._closing = guard, console, closing
        self._evaluator: Evaluator | None = None
        self._close_collector: Callable[[], None] = lambda: None
        run = config.run
        self._ignored, self._episodes = run.ignore_observations, most_episodes_at_once(config)
        self.held_out = find_held_out(source, run.eval_env, run.eval_env_option)
        # Self-play is scored against a fixed player too.
        named = RANDOM if run.self_play and run.opponent is None else run.opponent
        self.opponent = None if named is None else find_opponent(named)[0]
        self._held_out_evaluator: Evaluator | None = None
        with guard.environment():
            made = source.make()
            spec = getattr(made, "spec", None) if run.demonstrations else None
            self.spec = spec if isinstance(spec, EnvSpec) else None  # A dataset must be of it.
            traits = traits_of(source, made)._replace(has_held_out=self.held_out is not None)
            self.traits = traits
            traits.check_settings(config)
            if traits.keeps_own_time:
                guard.timeout = None
            self._copies = 1 if self.held_out else copies_for_evaluation(source, self._episodes)
            if traits.is_only_one:  # It serves training too.
                self._copies = with_copies(config, traits).algorithm.num_envs
            self._first: Environment | None = self._open(made)
            self.time_limit = self._first.time_limit
            self.compiled = find_compiled(config, source, made, console)
            if self.compiled:  # Its first reset would start JAX, before the threads are chosen.
                self.behaviors = {DEFAULT_BEHAVIOR: self.compiled.behavior}
                self.traits = traits._replace(is_compiled=True, no_workers="a compiled environment")
            else:
                self.behaviors = dict(self._ready_evaluator().behaviors)
            self.runs_freely = self._first.runs_freely
            roster = getattr(self._first, "roster", None)
            self.teams: list[str] = list(roster.teams) if roster else []  # Those known so far.

    def open_collector(self, config: Config) -> tuple[Config, Collector]:
        """The config comes back without workers, if those could not be started."""
        run, copies, first = config.run, config.algorithm.num_envs, self._first
        assert first is not None
        is_whole = copies == 1 or self.traits.copies or self.traits.is_only_one
        is_spare = run.eval_every == 0 or self.held_out is not None  # No evaluation needs it now.
        is_alone = is_spare and first.copies == copies and is_whole
        is_shared = is_alone and not run.workers and run.env_backend != "envpool"
        if (is_alone or self.held_out) and not is_shared:
            self._close_first()
            self._first = self._evaluator = None
        fixed = None if run.self_play else self.opponent
        rivalry = Rivalry(fixed, turn_steps(run)) if self.opponent else None
        recipe = Recipe(self._source, run.env_backend == "envpool", self._ignored, rivalry)
        seeds = Purpose.TRAINING.env_seeds(run.seed, copies, self._steps_done)
        rngs = [
            Purpose.EXPLORATION.rng(run.seed, self._steps_done, index)
            for index in range(run.workers or 1)
        ]
        if run.workers and (pool := self._open_pool(config, recipe, seeds, rngs)):
            self._close_collector = self._close_later(pool)
            return config, pool
        with self._guard.environment():
            environment = recipe.with_opponents(first, seeds) if is_shared else recipe.open(seeds)
            try:
                collector = HostCollector(environment, seeds, rngs[0], self._guard.heartbeat)
            except BaseException:
                if not is_shared:
                    with suppress(Exception):
                        environment.close()
                raise
        self._close_collector = self._close_first if is_shared else self._close_later(collector)
        return config.replace(workers=0, overlap=False), collector

    def check_held_out(self, config: Config, architectures: Mapping[str, Architecture]) -> None:
        """Open the held-out environment, so that a mistake shows before training. A simulator
        that allows only one copy has to wait until the end."""
        if self.held_out is None or (config.run.eval_every == 0 and config.algorithm.num_envs == 1):
            return
        with self._guard.environment():
            behaviors = self._ready_held_out(self.held_out).behaviors
        check_same_behaviors(architectures, behaviors, f"eval_env ({self.held_out.name})")

    def score(
        self,
        policies: Mapping[str, Policy],
        episodes: int,
        purpose: Purpose,
        rivals: Mapping[str, Policy] | None = None,
    ) -> Evaluation:
        """Against `rivals`, in place of the run's opponent, both sides sample their actions."""
        source = self.held_out or self._source
        is_open = self._held_out_evaluator if self.held_out else self._first
        if not is_open:
            self._close_collector()
        with self._guard.environment():
            evaluator = self._ready_held_out(source) if self.held_out else self._ready_evaluator()
        with generators_kept(source.package), self._guard.environment():
            opponent = opponent_of(rivals) if rivals else self.opponent
            return evaluator.score(policies, episodes, purpose, self._seed, not rivals, opponent)

    def _open_pool(
        self, config: Config, recipe: Recipe, seeds: list[int], rngs: list[np.random.Generator]
    ) -> Collector | None:
        run = config.run
        options = run.env_timeout, config.algorithm.overlap, run.ray, self._console.warn
        try:
            with self._guard.environment(timed=False):
                return WorkerPool(recipe, seeds, rngs, *options)
        except CannotStartError as error:
            reason = str(error).strip().splitlines()[-1]
            self._console.warn(f"The environment runs in this process, without workers. {reason}")
        return None

    def _open(self, made: Any) -> Environment:
        others = [0] * (self._copies - 1)
        environment = open_copies(self._source, made, others, self._console, self._ignored)
        self._close_first = self._close_later(environment)
        return environment

    def _ready_evaluator(self) -> Evaluator:
        if self._evaluator is None:
            self._first = first = self._first or self._open(self._source.make())
            seeds = [0]
            if first.runs_freely:  # It heeds only the seeds of its first reset, which is here.
                seeds = Purpose.TRAINING.env_seeds(self._seed, first.copies, self._steps_done)
            self._evaluator = self._evaluator_on(first, self._source, seeds)
        return self._evaluator

    def _ready_held_out(self, source: Source) -> Evaluator:
        if self._held_out_evaluator is None:
            others = [0] * (copies_for_evaluation(source, self._episodes) - 1)
            try:
                opened = open_copies(source, source.make(), others, self._console, self._ignored)
            except CanterError as error:
                raise CanterError(f"eval_env: {error}") from None
            self._close_later(opened)
            self._held_out_evaluator = self._evaluator_on(opened, source, [0])
        return self._held_out_evaluator

    def _evaluator_on(self, opened: Environment, source: Source, seeds: list[int]) -> Evaluator:
        console = self._console
        return Evaluator(
            opened, console.warn, self._guard.heartbeat, seeds, source.name, console.say
        )

    def _close_later(self, resource: Any) -> Callable[[], None]:
        """Returns a function that closes it early."""

        def close(kind: Any, error: BaseException | None, traceback: Any) -> None:
            # An environment that has failed may fail to close, which must not hide the first error.
            with (
                suppress(Exception) if error else nullcontext(),
                self._guard.closing(self._console.warn),
                Isolation().active(),
            ):
                resource.close()

        own = self._closing.enter_context(ExitStack())
        own.push(close)
        return own.close
