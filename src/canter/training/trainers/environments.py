"""Opens a run's environments for training and evaluation, and closes them whatever happens."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from canter.collect.host import Collector, HostCollector
from canter.collect.pool import CannotStartError, WorkerPool
from canter.config.algorithms import OFFLINE_ALGORITHM
from canter.config.config import Config
from canter.config.seeds import Purpose
from canter.envs.adapters.vector import spec_of
from canter.envs.adapters.wrappers import check_hidden_bounds
from canter.envs.contract import DEFAULT_BEHAVIOR, Environment
from canter.envs.fitting import check_same_behaviors
from canter.envs.held_out import find_held_out
from canter.envs.opening import Recipe, Rivalry, copies_for_evaluation, open_copies, traits_of
from canter.envs.reading import Reading
from canter.envs.source import Source
from canter.envs.twins import find_compiled
from canter.envs.user_code.changes import Call
from canter.envs.user_code.isolation import Isolation
from canter.envs.user_code.modules import generators_kept
from canter.envs.wrapping import Wrapping
from canter.errors import CanterError
from canter.evaluation.baselines import Contender
from canter.evaluation.evaluator import Evaluator
from canter.evaluation.players import RANDOM, find_player, player_of
from canter.evaluation.scoring import Evaluation
from canter.planning.first_look import (
    Found,
    first_reading,
    look_at,
    questions_for,
    with_declared_sets,
)
from canter.planning.game_algorithm import why_not_klent
from canter.planning.plan import most_episodes_at_once, turn_steps, with_copies
from canter.policy.architecture import Architecture
from canter.policy.evidence import Questions, is_in_doubt
from canter.policy.images import has_pixel_bounds
from canter.policy.policy import Policy
from canter.policy.sets import MOST_ROWS
from canter.policy.spaces import leaves_of
from canter.runs.baselines import BaselineScore
from canter.runs.folder import RunFolder
from canter.system.console import Console
from canter.system.guard import Guard

# Where an evaluation plays: the training environment, as it is made or as a hook has left it, or
# the held-out one.
Place = Literal["own", "steered", "held out"]


class _Opened(NamedTuple):
    """The copies that an evaluation plays on."""

    source: Source
    environment: Environment
    evaluator: Evaluator
    close: Callable[[], None]


class Environments:
    """One copy is made first, to learn its traits and spaces. That takes a reset, so it goes on to
    training, and evaluation gets copies that start at the start of their data.

    A simulator may allow only one copy. So where training needs just one and nothing is evaluated
    meanwhile, that first copy serves for everything, and no two are ever open at once.
    """

    def __init__(
        self,
        config: Config,
        source: Source,
        guard: Guard,
        console: Console,
        closing: ExitStack,
        has_encoder: bool = False,
        resumed: RunFolder | None = None,
        steps_done: int = 0,
        explores: bool = True,
    ) -> None:
        """`config` is not planned yet. A resumed run's seeds follow from `steps_done`. Unless the
        run `explores`, an environment that may be a real robot is given no random action."""
        self._may_move = bool(explores or source.is_cheap_to_copy or config.run.random_play)
        self._source, self._seed, self._steps_done = source, config.run.seed, steps_done
        self._config, self._guard, self._console, self._closing = config, guard, console, closing
        self._evaluators: dict[Place, _Opened] = {}
        self._close_collector: Callable[[], None] = lambda: None
        run, self._episodes = config.run, most_episodes_at_once(config)
        self.held_out = find_held_out(source, run.eval_env, run.eval_env_option)
        # Self-play is scored against a fixed player too.
        named = RANDOM if run.self_play and run.opponent is None else run.opponent
        self.opponent = None if named is None else find_player(named, "opponent")[0]
        reading = first_reading(config, resumed)
        with guard.environment():
            self._made = made = source.make(self._training_seeds(1)[0])
            has_dataset = run.demonstrations or run.algo == OFFLINE_ALGORITHM
            self.spec = spec_of(made) if has_dataset else None  # The task that it must be of.
            traits = traits_of(source, made)._replace(has_held_out=self.held_out is not None)
            self.traits = traits
            reading = with_declared_sets(reading, config, traits, has_encoder)
            if traits.keeps_own_time:
                guard.timeout = None
            # The only one serves training too.
            copies = with_copies(config, traits).algorithm.num_envs if traits.is_only_one else 1
            first = open_copies(source, made, [0] * (copies - 1), console, reading)
            self._first_owner = self._closing.enter_context(ExitStack())
            self._first_owner.push(self._closer_of(first))
            traits.check_settings(config)
            if explores and not (resumed or run.init_from):  # Earlier weights need their spaces.
                check_hidden_bounds(made)
            self.time_limit, self.runs_freely = first.time_limit, first.runs_freely
            self.compiled = find_compiled(config, source, made, console)
            self.why_not_klent = why_not_klent(config, made)
            questions = questions_for(config, resumed is not None, has_encoder)
            self.found = self._look(config, made, first, reading, questions, resumed is not None)
            self.behaviors, reading = self.found.behaviors, self.found.reading
            if self.compiled:
                self.compiled = dataclasses.replace(self.compiled, reading=reading)
                self.behaviors = (
                    self.behaviors
                    if traits.has_teams
                    else {DEFAULT_BEHAVIOR: self.compiled.behavior._replace(sets=reading.sets)}
                )
                self.traits = traits._replace(is_compiled=True, no_workers="a compiled environment")
            self.wrapping = Wrapping.for_training(config.algorithm)
            self.behaviors = {
                name: self.wrapping.behavior(own) for name, own in self.behaviors.items()
            }
            self.traits = self.traits._replace(teams=len(self.found.teams), turns=self.found.turns)
            if not self.runs_freely:
                first = open_copies(source, made, (), console, reading)
            self._first = first
        self.contender = self._find_contender(run.baseline, resumed is not None)

    def _find_contender(self, given: Any, is_resumed: bool) -> Contender | None:
        """A baseline that is lost is no reason to lose a run."""
        if given is None:
            return None
        try:
            (contender := Contender.find(given)).check_fits(self.behaviors)
        except CanterError as error:
            if not is_resumed:
                raise
            self._console.warn(f"The run goes on without its baseline. {error}")
            return None
        return contender

    def _look(
        self,
        config: Config,
        made: Any,
        first: Environment,
        reading: Reading,
        questions: Questions,
        is_resumed: bool,
    ) -> Found:
        if first.runs_freely:  # Its sensors say what they are, and only its first seeds count.
            first.reset(self._training_seeds(first.copies), once=True)
            return Found(reading, dict(first.behaviors), [])
        # Its reset would start JAX before the threads are chosen, so only a doubt justifies one.
        if self.compiled and not self.traits.has_teams:
            leaves = leaves_of(self.compiled.behavior.observation_space)
            if not (
                questions.images
                and any(is_in_doubt(own) and not has_pixel_bounds(own) for own in leaves)
            ):
                return Found(reading, {}, [])
            questions = questions._replace(offsets=False)  # It has no more digits than float32.
        open_with = partial(open_copies, self._source, made, (), self._console)
        asked = reading, questions, config, self.traits, is_resumed, self._may_move
        return look_at(open_with, *asked, self._guard.heartbeat)

    @property
    def first(self) -> Environment:
        """The first copy. `open_collector` takes it over."""
        return self._first

    @property
    def only_copy(self) -> Any:
        """The environment itself, if the user made it, and can therefore change it."""
        return self._source.target if self._source.is_ready_made else None

    def open_collector(self, config: Config) -> tuple[Config, Collector]:
        """The config comes back without workers, if those could not be started."""
        run, copies, first = config.run, config.algorithm.num_envs, self._first
        is_whole = copies == 1 or self.traits.copies or self.traits.is_only_one
        is_spare = run.eval_every == 0 or self.held_out is not None  # No evaluation needs it now.
        is_alone = is_spare and first.copies == copies and is_whole
        is_here = not run.workers and run.env_backend != "envpool"
        if is_shared := is_alone and is_here:
            self._evaluators["own"] = self._evaluating(first, self._source, self._first_owner.close)
        made = self._take_first(is_wanted=is_here) if not is_shared else None
        fixed = None if run.self_play else self.opponent
        rivalry = Rivalry(fixed, turn_steps(run)) if self.opponent else None
        recipe = Recipe(
            self._source, run.env_backend == "envpool", self.found.reading, rivalry, self.wrapping
        )
        seeds = self._training_seeds(copies)
        rngs = [
            Purpose.EXPLORATION.rng(run.seed, self._steps_done, index)
            for index in range(run.workers or 1)
        ]
        if run.workers and (pool := self._open_pool(config, recipe, seeds, rngs)):
            self._close_collector = self._close_later(pool)
            return config, pool
        with self._guard.environment():
            environment = recipe.around(first, seeds) if is_shared else recipe.open(seeds, made)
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

    def prepare_evaluation(self, config: Config, architectures: Mapping[str, Architecture]) -> None:
        """Open what evaluation plays on, so that a mistake shows before training. A simulator
        that allows only one copy has to wait until the end."""
        is_alone = config.run.eval_every == 0 and config.algorithm.num_envs == 1
        if self.held_out and not is_alone:
            environment = self._opened("held out").environment
            if behaviors := environment.declared():
                check_same_behaviors(architectures, behaviors, f"eval_env ({self.held_out.name})")
        elif config.run.eval_every:
            self._opened("own")

    def score(
        self,
        policies: Mapping[str, Policy],
        episodes: int,
        purpose: Purpose,
        first: int = 0,
        rivals: Mapping[str, Policy] | None = None,
        place: Place | None = None,
    ) -> Evaluation:
        """`rivals` take the place of the run's opponent, and sample their actions."""
        opened = self._after_training(place or self._scored_on)
        with generators_kept(opened.source.package), self._guard.environment():
            opponent = player_of(rivals, deterministic=False) if rivals else self.opponent
            return opened.evaluator.score(
                policies, episodes, purpose, self._seed, opponent, None, first
            )

    def compare(self, contender: Contender, final: Evaluation, budget: int | None) -> BaselineScore:
        """Have it play the episodes of the final score."""
        opened = self._after_training(self._scored_on)
        played = opened.evaluator, Purpose.FINAL_SCORE, self._seed, self.opponent
        with generators_kept(opened.source.package), self._guard.environment():
            return contender.compared_with(final, *played, budget)

    def is_expendable(self, is_evaluated: bool, copies: int) -> bool:
        """Whether random play may use the final score's environment: not if that may be the only
        one, such as a robot. Training had so many `copies`, and another if it `is_evaluated`."""
        opened = self._after_training(self._scored_on)
        if opened.source.is_ready_made or opened.environment.runs_freely:
            return False
        has_others = is_evaluated or (copies > 1 and not self.held_out)
        is_of_training = opened.source.target is self._source.target
        return opened.source.is_cheap_to_copy or (is_of_training and has_others)

    def steer(self, calls: Sequence[Call]) -> None:
        """Bring the copies of the place "steered" to the task that a hook gave training."""
        environment = self._after_training("steered").environment
        with self._guard.environment(), Isolation().active():
            for method, arguments, keywords in calls:
                environment.call(method, *arguments, **keywords)

    @property
    def _scored_on(self) -> Place:
        return "held out" if self.held_out else "own"

    def _after_training(self, place: Place) -> _Opened:
        """Whatever is not open by now has waited for the end, when all else can be closed."""
        if place not in self._evaluators:
            self._close_collector()
            while self._evaluators:
                self._evaluators.popitem()[1].close()
        return self._opened(place)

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

    def _training_seeds(self, copies: int) -> list[int]:
        return Purpose.TRAINING.env_seeds(self._seed, copies, self._steps_done)

    def _take_first(self, is_wanted: bool) -> Any:
        """The first copy, for the caller to close. None if it is gone, or is not wanted."""
        made, self._made = self._made, None
        owner = self._first_owner.pop_all()
        if is_wanted:
            return made
        owner.close()
        return None

    def _opened(self, place: Place) -> _Opened:
        if place in self._evaluators:
            return self._evaluators[place]
        is_held_out = place == "held out"
        source = self.held_out if is_held_out and self.held_out else self._source
        if self.runs_freely:  # A game is too slow to start twice.
            return self._evaluating(self._first, source, self._first_owner.close)
        # Where nothing has trained on the first copy, it is still free.
        made = None if self._evaluators else self._take_first(is_wanted=not is_held_out)
        others = [0] * (copies_for_evaluation(source, self._episodes) - 1)
        reading = self.found.reading._replace(keeps_info=False, max_entities=MOST_ROWS)
        for own in list(self.behaviors.values())[:1]:  # A held-out task may have another size.
            pointer = (
                own.reader().layout.pointer_setting
                if len(self.behaviors) == 1
                else own.sets.pointer
            )
            reading = reading._replace(sets=own.sets._replace(pointer=pointer))
        try:
            with self._guard.environment():
                made = source.make() if made is None else made
                environment = open_copies(source, made, others, self._console, reading)
                close = self._close_later(environment)
                traits_of(source, made).check_settings(self._config)
        except CanterError as error:
            raise CanterError(f"eval_env: {error}") if is_held_out else error from None
        self._evaluators[place] = self._evaluating(environment, source, close)
        return self._evaluators[place]

    def _evaluating(
        self, environment: Environment, source: Source, close: Callable[[], None]
    ) -> _Opened:
        warn, say = self._console.warn, self._console.say
        seeds_each_copy = source.is_cheap_to_copy and not source.is_ready_made
        evaluator = Evaluator(
            environment, warn, self._guard.heartbeat, source.name, say, seeds_each_copy, True
        )
        return _Opened(source, environment, evaluator, close)

    def _close_later(self, resource: Any) -> Callable[[], None]:
        """Returns a function that closes it early."""
        own = self._closing.enter_context(ExitStack())
        own.push(self._closer_of(resource))
        return own.close

    def _closer_of(self, resource: Any) -> Callable[..., None]:
        def close(kind: Any, error: BaseException | None, traceback: Any) -> None:
            # An environment that has failed may fail to close, which must not hide the first error.
            with (
                suppress(Exception) if error else nullcontext(),
                self._guard.closing(self._console.warn),
                Isolation().active(),
            ):
                resource.close()

        return close
