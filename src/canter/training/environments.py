"""Opens a run's environments for training and evaluation, and closes them whatever happens."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext, suppress
from typing import Any

import numpy as np

from canter.collect.host import Collector, HostCollector
from canter.collect.pool import CannotStartError, WorkerPool
from canter.config.config import Config
from canter.config.seeds import Purpose
from canter.envs.contract import DEFAULT_BEHAVIOR, Environment
from canter.envs.isolation import Isolation
from canter.envs.opening import Recipe, copies_for_evaluation, open_copies, traits_of
from canter.envs.source import Source
from canter.envs.twins import find_compiled
from canter.envs.user_modules import generators_kept
from canter.evaluation.evaluator import Evaluation, Evaluator
from canter.policy.policy import Policy
from canter.system.console import Console
from canter.system.guard import Guard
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
        with guard.environment():
            made = source.make()
            self.traits = traits = traits_of(source, made)
            traits.check_settings(config)
            if traits.keeps_own_time:
                guard.timeout = None
            self._copies = copies_for_evaluation(source, most_episodes_at_once(config))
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

    def open_collector(self, config: Config) -> tuple[Config, Collector]:
        """The config comes back without workers, if those could not be started."""
        run, copies, first = config.run, config.algorithm.num_envs, self._first
        assert first is not None
        is_whole = copies == 1 or self.traits.copies or self.traits.is_only_one
        is_alone = run.eval_every == 0 and first.copies == copies and is_whole
        is_shared = is_alone and not run.workers and run.env_backend != "envpool"
        if is_alone and not is_shared:
            self._close_first()
            self._first = self._evaluator = None
        recipe = Recipe(self._source, run.env_backend == "envpool")
        seeds = Purpose.TRAINING.env_seeds(run.seed, copies, self._steps_done)
        rngs = [
            Purpose.EXPLORATION.rng(run.seed, self._steps_done, index)
            for index in range(run.workers or 1)
        ]
        if run.workers and (pool := self._open_pool(config, recipe, seeds, rngs)):
            self._close_collector = self._close_later(pool)
            return config, pool
        with self._guard.environment():
            environment = first if is_shared else recipe.open(seeds)
            try:
                collector = HostCollector(environment, seeds, rngs[0], self._guard.heartbeat)
            except BaseException:
                if not is_shared:
                    with suppress(Exception):
                        environment.close()
                raise
        if not is_shared:
            self._close_collector = self._close_later(collector)
        return config.replace(workers=0, overlap=False), collector

    def score(self, policies: Mapping[str, Policy], episodes: int, purpose: Purpose) -> Evaluation:
        if self._first is None:
            self._close_collector()
        with self._guard.environment():
            evaluator = self._ready_evaluator()
        with generators_kept(self._source.package), self._guard.environment():
            return evaluator.score(policies, episodes, purpose, self._seed)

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
        environment = open_copies(self._source, made, [0] * (self._copies - 1), self._console)
        self._close_first = self._close_later(environment)
        return environment

    def _ready_evaluator(self) -> Evaluator:
        if self._evaluator is None:
            self._first = first = self._first or self._open(self._source.make())
            seeds = [0]
            if first.runs_freely:  # It heeds only the seeds of its first reset, which is here.
                seeds = Purpose.TRAINING.env_seeds(self._seed, first.copies, self._steps_done)
            warn, heartbeat = self._console.warn, self._guard.heartbeat
            self._evaluator = Evaluator(first, warn, heartbeat, seeds, self._source.name)
        return self._evaluator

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
