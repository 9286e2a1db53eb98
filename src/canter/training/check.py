"""`canter.check`: tries an environment as training would, without learning."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np

from canter.config.config import Config
from canter.config.keywords import TrainSettings
from canter.config.seeds import Purpose
from canter.config.signatures import listing_keywords
from canter.diagnostics import symptoms
from canter.diagnostics.random_play import RandomPlay
from canter.envs.contract import Behavior, Environment, Step, Traits
from canter.envs.fitting import check_same_behaviors
from canter.envs.held_out import find_held_out
from canter.envs.opening import open_copies, traits_of
from canter.envs.source import UNITY_REFERENCE, Source
from canter.envs.spaces import UnusableSpaceError
from canter.envs.user_code.isolation import Isolation
from canter.envs.wrapping import Wrapping
from canter.errors import CanterError, explain
from canter.evaluation.scoring import evaluation_of
from canter.planning.first_look import first_reading
from canter.planning.resolve import check_out, find_source, gather_settings, resolve
from canter.policy.architecture import Architecture
from canter.policy.spaces import Leaf, field_name, walk
from canter.remote.shipping import pickled
from canter.system.console import Console, QuietConsole
from canter.system.guard import Guard

_SECONDS = 1.5


@dataclass
class Check:
    """The result of `canter.check`. A figure is None if the play did not get that far."""

    errors: list[str] = field(default_factory=list)  # Each would stop training.
    warnings: list[str] = field(default_factory=list)
    observations: dict[str, str] = field(default_factory=dict)  # How each part will be read.
    actions: dict[str, str] = field(default_factory=dict)
    steps: int = 0
    steps_per_second: float | None = None  # Of the environment alone, in one process.
    episodes: int = 0
    mean_length: float | None = None
    min_length: int | None = None
    max_length: int | None = None
    mean_return: float | None = None  # Of a policy that acts at random.
    std_return: float | None = None
    success_rate: float | None = None
    info: dict[str, float] = field(default_factory=dict)

    @property
    def can_train(self) -> bool:
        return not self.errors


@listing_keywords(TrainSettings)
def check(
    env: Any = None,
    *,
    config: str | os.PathLike[str] | None = None,
    **settings: Unpack[TrainSettings],
) -> Check:
    """Play an environment at random for a few seconds, and find what training would meet.

    The arguments are those of `train`. A fault of the environment is reported, and not raised.
    """
    chosen, found = gather_settings(env, config, settings), Check()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)
        with _noting(found):
            source = find_source(env, chosen)
            _Checker(resolve(source, chosen, has_encoder=False), source, found).run()
    found.warnings = list(dict.fromkeys([*found.warnings, *(str(own.message) for own in caught)]))
    found.errors = list(dict.fromkeys(found.errors))
    return found


@contextmanager
def _noting(found: Check, prefix: str = "") -> Iterator[None]:
    """Note an error, so that the other checks still run."""
    try:
        yield
    except UnusableSpaceError as error:
        found.errors += [prefix + problem for problem in error.problems]
    except Exception as error:
        notes = getattr(error, "__notes__", ()) if isinstance(error, CanterError) else ()
        found.errors.append(" ".join([prefix + explain(error), *notes]))


class _Checker:
    """It takes the steps that `train` takes before it learns, and plays in between."""

    def __init__(self, config: Config, source: Source, found: Check) -> None:
        self._config, self._source, self._found = config, source, found
        self._guard, self._warn = Guard(config.run.env_timeout), found.warnings.append
        self._reading = first_reading(config, None)
        self._seeds = Purpose.TRAINING.env_seeds(config.run.seed, 2)

    def run(self) -> None:
        # Imported here, so that a mistake in the settings is reported without waiting for JAX.
        from canter.training.assemble import Setup, open_environments
        from canter.training.run import open_for_training

        found, opened, algorithms = self._found, None, dict[str, Any]()
        setup = Setup(self._config, self._source, QuietConsole(self._warn))
        with _noting(found):
            check_out(self._source, self._config)
        with self._guard.active(), ExitStack() as stack:
            with _noting(found), ExitStack() as attempt:
                opened = open_environments(setup, self._guard, attempt)
                stack.push(attempt.pop_all())
            if opened:
                self._reading = opened.found.reading
                with _noting(found):
                    algorithms = self._assemble(setup, opened)
            elif self._source.reference == UNITY_REFERENCE:  # It is too slow to start again.
                return
            with Isolation().active(self._seeds[0]), ExitStack() as copies:
                self._play(opened, algorithms, copies)
            if opened and not found.errors:
                with _noting(found):
                    open_for_training(opened, self._config.replace(workers=0), algorithms)
            stack.close()  # A simulator may allow only one copy.
            with _noting(found, "eval_env: "), self._guard.environment(), Isolation().active():
                self._try_held_out(
                    {name: own.architecture for name, own in algorithms.items()}, stack
                )

    def _assemble(self, setup: Any, opened: Any) -> dict[str, Any]:
        from canter.training.assemble import plan_in
        from canter.training.run import assemble_in

        behaviors = opened.behaviors
        for name, behavior in behaviors.items():
            self._describe_actions(f"{name}: " * (len(behaviors) > 1), behavior)
        self._config, algorithms, _ = assemble_in(setup, opened, plan_in(setup, opened), False)
        for name, algorithm in algorithms.items():
            owner, readings = f"{name}: " * (len(algorithms) > 1), algorithm.architecture.readings()
            self._found.observations |= {owner + part: text for part, text in readings.items()}
            for key in getattr(behaviors[name].observation_space, "ignored", ()):
                self._found.observations[owner + field_name((key,))] = "ignored"
        return algorithms

    def _play(self, opened: Any, algorithms: Mapping[str, Any], copies: ExitStack) -> None:
        """Where training could not open the environment, a plain copy may show more faults."""
        found = self._found
        play = RandomPlay(Purpose.EXPLORATION.rng(self._seeds[0]), found.errors.append, self._warn)
        with self._guard.environment():
            environment = (
                opened.first if opened else self._open(self._source, self._source.make(), copies)
            )
            if opened and algorithms:
                environment = opened.wrapping.around(environment)
            first = environment.reset(self._seeds[:1] * environment.copies)
        with _noting(found), self._guard.environment():
            play.play(environment, first, _SECONDS, self._guard.heartbeat)
        self._summarize(play)
        found.warnings += symptoms.of_play(play, environment.time_limit, algorithms)
        if opened and opened.contender and not environment.runs_freely:
            with _noting(found), self._guard.environment():
                opened.contender.try_out(environment, self._seeds[0])
        if opened:
            with _noting(found), self._guard.environment():
                self._try_another_copy(opened.traits, first, copies)

    def _open(self, source: Source, made: Any, stack: ExitStack) -> Environment:
        opened = open_copies(source, made, (), Console(True), self._reading)
        return stack.enter_context(closing(opened))

    def _describe_actions(self, owner: str, behavior: Behavior) -> None:
        for path, leaf in walk(behavior.action_space):
            masked = ", with a mask" * (behavior.separate_mask and leaf.kind == "choice")
            self._found.actions[owner + field_name(path, "action")] = (
                _action_in_words(leaf) + masked
            )

    def _summarize(self, play: RandomPlay) -> None:
        found = self._found
        found.steps = play.steps
        found.steps_per_second = play.steps / play.seconds if play.steps else None
        ended = {name: own.episodes() for name, own in play.agents.items() if own.outcomes}
        if ended := {name: episodes for name, episodes in ended.items() if len(episodes.rows)}:
            score = evaluation_of(ended, 0, self._warn)
            found.episodes, found.mean_length = len(score.returns), float(np.mean(score.lengths))
            found.min_length, found.max_length = min(score.lengths), max(score.lengths)
            found.mean_return, found.std_return = score.mean_return, score.std_return
            found.success_rate, found.info = score.success_rate, dict(score.info)

    def _try_another_copy(
        self, traits: Traits, first: Mapping[str, Step], stack: ExitStack
    ) -> None:
        """Training opens several at once, seeds each, and may send them to workers."""
        run, source = self._config.run, self._source
        if traits.is_only_one or (run.eval_every == 0 and self._config.algorithm.num_envs == 1):
            return
        with Isolation().active(self._seeds[0]):
            other = self._open(source, source.make(), stack)
            again = other.reset(self._seeds[:1] * other.copies)
        self._found.warnings += symptoms.of_seeding(first, again)
        if run.workers:
            try:
                pickled(source)
            except CanterError as error:
                self._warn(f"Training will go on without workers. {error}")

    def _try_held_out(self, architectures: Mapping[str, Architecture], stack: ExitStack) -> None:
        run = self._config.run
        held_out = find_held_out(self._source, run.eval_env, run.eval_env_option)
        if held_out and architectures:
            environment = self._open(held_out, made := held_out.make(), stack)
            traits_of(held_out, made).check_settings(self._config)
            first = environment.reset(self._seeds[1:] * environment.copies)
            check_same_behaviors(architectures, environment.behaviors, held_out.name)
            if self._config.algorithm.cost_limit is not None:  # It must give costs too.
                environment = Wrapping.for_training(self._config.algorithm).around(environment)
                first = environment.reset(self._seeds[1:] * environment.copies)
            play = RandomPlay(
                Purpose.EXPLORATION.rng(self._seeds[1]),
                lambda text: self._found.errors.append(f"eval_env: {text}"),
                lambda text: self._warn(f"eval_env: {text}"),
            )
            play.play(environment, first, _SECONDS / 3, self._guard.heartbeat)


def _action_in_words(leaf: Leaf) -> str:
    if leaf.kind == "choice":
        counts = ", ".join(map(str, leaf.counts))
        return f"{leaf.size} choices, of {counts} values" if leaf.shape else f"a choice of {counts}"
    numbers = f"{leaf.size} numbers" if leaf.size > 1 else "a number"
    rounded = ", and rounded" * (np.dtype(leaf.dtype).kind != "f")
    if max(map(abs, (*leaf.low, *leaf.high))) >= 1e30:
        return f"{numbers} in {leaf}, not scaled where a bound is missing{rounded}"
    return f"{numbers}, scaled from ±1 and clipped to {leaf}{rounded}"
