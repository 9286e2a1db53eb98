"""Builds the parts of one run, runs it, and closes the parts again whatever happens."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from canter.algorithms.algorithm import Algorithm
from canter.collect.host import Collector
from canter.config.config import Config
from canter.config.seeds import Purpose
from canter.envs.compiled.batch import CompiledBatch, check_functions
from canter.envs.contract import DEFAULT_BEHAVIOR, Behavior, Environment
from canter.envs.isolation import Isolation
from canter.envs.kinds import kind_of
from canter.envs.opening import adapt_for_evaluation, open_game
from canter.envs.source import Source
from canter.envs.user_modules import generators_kept
from canter.errors import CanterError
from canter.evaluation.evaluator import Evaluation, Evaluator
from canter.policy.policy import Policy
from canter.runs import locking
from canter.runs.folder import RunFolder, load
from canter.runs.plots import plot_runs, without_failing
from canter.runs.tensor_files import Snapshot
from canter.system.console import Console
from canter.system.guard import Guard
from canter.system.machine import available_cores, release_freed_memory
from canter.system.shell import command_line
from canter.training import collecting, jax_setup, plan
from canter.training.announcing import opening_lines
from canter.training.building import build_algorithms, create_algorithms
from canter.training.compiled_trainer import CompiledTrainer
from canter.training.host_trainer import HostTrainer
from canter.training.loop import Callback, Evaluate, Loop
from canter.training.restore import check_same_policies, check_unchanged, warm_starts
from canter.training.states import WarmStart
from canter.training.trainer import Trainer


@dataclass
class Session:
    config: Config
    source: Source
    console: Console
    encoder: Any = None
    callback: Callback | None = None
    # To resume: the folder, which the caller has locked, and its checkpoint if it has one.
    resumed: RunFolder | None = None
    saved: Snapshot | None = None

    def run(self) -> RunFolder:
        """Train to the end, and note the result in the folder's record."""
        self._guard = Guard(self.config.run.env_timeout)
        with self._guard.active(), ExitStack() as self._open:
            trainer, evaluate = self._build()
            self._guard.take_signals_back()
            release_freed_memory()
            # The folder comes last, so that a run which cannot start leaves nothing behind.
            self._folder = folder = self.resumed or self._create_folder()
            if self.resumed:
                policies = self._members | folder.record["policies"]
                folder.update_record(result=None, most_steps=self._most_steps, policies=policies)
                folder.write_config(self.config.to_save(self.console.warn))
            loop = Loop(
                self.config.run,
                trainer,
                evaluate,
                self.callback,
                folder,
                self.console,
                self._guard,
                self.saved,
            )
            try:
                loop.run()
                self._finish(loop, folder)
            except BaseException as error:
                self._after_failure(error, loop, folder)
                raise
        return folder

    def plan(self) -> tuple[Config, list[str]]:
        """The workers, threads and device that `run` would choose if there were a GPU, and the
        settings that these spaces have no use for. This opens the environment, but writes nothing
        and does not start JAX."""
        self._guard = Guard(self.config.run.env_timeout)
        with self._guard.active(), ExitStack() as self._open:
            config, _, _ = self._look_at_environment()
        algorithms = create_algorithms(config, self._behaviors, None, 1)
        architectures = [algorithm.architecture for algorithm in algorithms.values()]
        threads = plan.threads_for(config, architectures, available_cores())
        device = plan.device_for(config, architectures, has_gpu=True)
        return config.replace(threads=threads, device=device), [
            *plan.unused_settings(architectures)
        ]

    def _look_at_environment(self) -> tuple[Config, Environment, CompiledBatch | None]:
        source, console = self.source, self.console
        self._game: Environment | None = None  # It serves both training and the final score.
        with self._guard.environment():
            copy = source.make()
            environment = self._open_first(copy)
            compiled = collecting.find_compiled(self.config, source, copy, console)
            # A JAX environment would start JAX at its first reset, before the threads are chosen.
            behaviors = {DEFAULT_BEHAVIOR: compiled.behavior} if compiled else None
            if behaviors is None:
                self._evaluator: Evaluator | None = self._make_evaluator(environment)
                behaviors = dict(self._evaluator.behaviors)
        self._behaviors = behaviors
        return self._plan(copy, compiled is not None), environment, compiled

    def _build(self) -> tuple[Trainer, Evaluate | None]:
        config, environment, compiled = self._look_at_environment()
        self.config, algorithms = build_algorithms(
            plan.plan_intervals(config, environment.time_limit),
            self._behaviors,
            self.encoder,
            self._most_steps or math.inf,
            self.console.warn,
        )
        self._open.enter_context(jax_setup.using(self.config.run.device))
        if compiled:
            self._evaluator = self._make_evaluator(environment)
        architectures = {name: each.architecture for name, each in algorithms.items()}
        self._readings = {name: each.readings() for name, each in architectures.items()}
        resumed_from = self._steps_done if self.resumed else None
        for line in opening_lines(self.config, self.source, architectures, resumed_from):
            self.console.say(line)
        return self._make_trainer(environment, compiled, algorithms)

    def _open_first(self, copy: Any) -> Environment:
        if kind_of(copy) == "unity":
            self.config, self._guard.timeout = collecting.plan_for_game(self.config), None
            self._game = open_game(copy, self.config.algorithm.num_envs, self.console)
        episodes = plan.most_episodes_at_once(self.config)
        environment = self._game or adapt_for_evaluation(self.source, copy, episodes)
        self._close_first = self._close_later(environment)
        return environment

    def _make_evaluator(self, environment: Environment) -> Evaluator:
        seeds = [0]
        if self._game:
            seeds = Purpose.TRAINING.env_seeds(
                self.config.run.seed, self._game.copies, self._steps_done
            )
        return Evaluator(
            environment, self.console.warn, self._guard.heartbeat, seeds, self.source.name
        )

    def _close_later(self, resource: Any) -> Callable[[], None]:
        """Returns a function that closes it early."""

        def close(kind: Any, error: BaseException | None, traceback: Any) -> None:
            # An environment that has failed may fail to close, which must not hide the first error.
            with (
                suppress(Exception) if error else nullcontext(),
                self._guard.closing(self.console.warn),
                Isolation().active(),
            ):
                resource.close()

        own = self._open.enter_context(ExitStack())
        own.push(close)
        return own.close

    def _plan(self, copy: Any, is_compiled: bool) -> Config:
        config = plan.plan_images(self.config, self._behaviors)
        self._is_vector = is_vector = kind_of(copy) == "vector"
        obstacle = "an environment that is already made" if self.source.is_ready_made else None
        obstacle = "a vector environment" if is_vector else obstacle
        obstacle = "your own encoder" if self.encoder is not None else obstacle
        obstacle = "a Unity game, whose copies are processes already" if self._game else obstacle
        obstacle = "a compiled environment" if is_compiled else obstacle
        if is_compiled or config.run.env_backend == "auto":
            config = config.replace(env_backend="compiled" if is_compiled else "gymnasium")
        if is_vector or self.source.is_ready_made:
            config = collecting.plan_copies(config, copy.num_envs if is_vector else 1)
        else:
            config = collecting.plan_copies(config, None)
        config = collecting.plan_for_agents(config, self._behaviors, self.console.warn)
        collecting.warn_of_wrappers(copy, self.console.warn)
        config = collecting.plan_workers(
            config, self.source, obstacle, available_cores(), self.console.warn
        )
        if self.source.is_ready_made or self._game:
            if config.run.eval_every:
                raise CanterError(
                    "eval_every needs an environment of its own, and one that is already made or "
                    "a Unity game is the only one. Leave out eval_every, or pass a function that "
                    "makes the environment."
                )
            config = config.replace(eval_every=0)
        return plan.reconcile(config, (lambda _: None) if self.resumed else self.console.warn)

    @property
    def _members(self) -> dict[str, list[str]]:
        return {name: list(behavior.members) for name, behavior in self._behaviors.items()}

    @property
    def _steps_done(self) -> int:
        return self.saved["position"]["steps"] if self.saved else 0

    @property
    def _most_steps(self) -> int | None:
        """The largest total that the run has been given, which sets its replay buffer's room."""
        steps = self.config.run.steps
        earlier = self.resumed.record.get("most_steps") if self.resumed else steps
        return max(steps, earlier) if steps and earlier else None

    def _make_trainer(
        self,
        first: Environment,
        compiled: CompiledBatch | None,
        algorithms: Mapping[str, Algorithm],
    ) -> tuple[Trainer, Evaluate | None]:
        run, warn = self.config.run, self.console.warn
        if self.resumed and not self._game:  # A game may show its behaviours one by one.
            check_same_policies(self.resumed, algorithms, self.source.name)
        saved, starts = self.saved["trainer"] if self.saved else None, self._starts_for(algorithms)
        if compiled:
            check_functions(compiled.env)
            algorithm, start = algorithms[DEFAULT_BEHAVIOR], starts.get(DEFAULT_BEHAVIOR)
            trainer = CompiledTrainer(self.config, compiled, algorithm, warn, start, saved)
            return trainer, trainer.evaluate

        collector = self._open_collector(first)

        def evaluate(policies: Mapping[str, Policy]) -> Evaluation:
            return self._play(policies, run.eval_episodes or 0, Purpose.PERIODIC_EVALUATION)

        host = HostTrainer(self.config, collector, self._guard, warn, saved, self._admit)
        for name, algorithm in algorithms.items():
            host.add(name, algorithm, starts.get(name))
        return host, None if self.source.is_ready_made or self._game else evaluate

    def _open_collector(self, first: Environment) -> Collector:
        """A simulator may allow only one copy. So where training needs just one and nothing is
        evaluated meanwhile, no two are ever open at once."""
        run, copies = self.config.run, self.config.algorithm.num_envs
        is_alone = (
            run.eval_every == 0 and first.copies == copies and (copies == 1 or self._is_vector)
        )
        is_shared = self._game or (is_alone and not run.workers and run.env_backend != "envpool")
        if is_alone and not is_shared:
            self._close_first()
            self._evaluator = None
        self.config, collector = collecting.open_collector(
            self.config,
            self.source,
            self._steps_done,
            self._guard,
            self.console,
            first if is_shared else None,
        )
        if not is_shared:
            self._close_collector = self._close_later(collector)
        return collector

    def _starts_for(self, algorithms: Mapping[str, Algorithm]) -> dict[str, WarmStart]:
        """Check these against the run that is resumed, or find their weights in `init_from`."""
        init_from, env_name = self.config.run.init_from, self.source.name
        if self.resumed:
            check_unchanged(self.resumed, algorithms, self._behaviors, env_name)
        learned = self.saved["trainer"]["learners"] if self.saved else {}
        new = {name: algorithm for name, algorithm in algorithms.items() if name not in learned}
        if not (init_from and new):
            return {}
        return warm_starts(init_from, new, self._behaviors, env_name, self.encoder)

    def _admit(self, name: str, behavior: Behavior) -> tuple[Algorithm, WarmStart | None]:
        """For a behaviour that appears in mid-run."""
        self.console.say(f"The behaviour {name} has appeared, and gets a policy of its own.")
        self._behaviors[name] = behavior
        most_steps = self._folder.record["most_steps"] or math.inf
        _, algorithms = build_algorithms(
            self.config, {name: behavior}, self.encoder, most_steps, self.console.warn
        )
        start = self._starts_for(algorithms).get(name)
        self._folder.update_record(policies=self._folder.record["policies"] | {name: []})
        return algorithms[name], start

    def _play(self, policies: Mapping[str, Policy], episodes: int, purpose: Purpose) -> Evaluation:
        if self._evaluator is None:
            self._close_collector()
            with self._guard.environment():
                self._evaluator = self._make_evaluator(self._open_first(self.source.make()))
        with generators_kept(self.source.package), self._guard.environment():
            return self._evaluator.play(policies, episodes, purpose, self.config.run.seed)

    def _create_folder(self) -> RunFolder:
        run = self.config.run
        path = (
            Path(run.out).expanduser()
            if run.out
            else locking.new_folder(self.source.name, run.algo)
        )
        self._open.enter_context(locking.locked(path))
        locking.check_free(path, run.force, [*self.source.files, run.init_from])
        locking.set_aside(path)
        self.console.say(f"Writing to {path}")
        return RunFolder.create(
            path,
            self.config.to_save(self.console.warn),
            policies=self._members,
            encoder=self.encoder is not None,
            most_steps=self._most_steps,
            observations=self._readings,
        )

    def _finish(self, loop: Loop, folder: RunFolder) -> None:
        """Score the best policies, as they are on disk, on episodes that had no part in the run."""
        run, names = self.config.run, folder.policy_names
        if run.target_return is not None:
            outcome = "Reached" if loop.position.stopped_by == "target" else "Did not reach"
            self.console.say(f"{outcome} the target return of {run.target_return:g}.")
        for name in loop.trainer.names:
            metrics = loop.trainer.metrics(name)
            if metrics.get("updates") == 0 or math.isnan(metrics["learning_rate"]):
                self.console.warn(
                    f"Nothing was learned{f' for {name}' * (len(names) > 1)}: the run ended within "
                    "the warm-up or the first rollout. Train for longer, or shorten those."
                )
        with without_failing(self.console.warn):
            plot_runs([folder], folder.curve_file)
        policies = {name: load(folder.path, name=name, encoder=self.encoder) for name in names}
        score = self._play(policies, run.final_episodes, Purpose.FINAL_SCORE)
        result = {"steps": loop.position.steps, "steps_per_second": loop.steps_per_second}
        by_policy = {name: _figures(each) for name, each in score.by_policy.items()}
        folder.update_record(result=result | _figures(score) | {"by_policy": by_policy})

    def _after_failure(self, error: BaseException, loop: Loop, folder: RunFolder) -> None:
        if not loop.position.steps and not self.resumed:
            locking.discard(folder.path)
            return
        with without_failing(lambda _: None):  # The error in hand matters more.
            plot_runs([folder], folder.curve_file)
        if loop.checkpointed_at is not None:
            path = str(folder.given_path)
            is_by_name = folder.read_config().get("env") and self.encoder is None
            extra = ", encoder=..." * (self.encoder is not None)
            command = command_line("resume", folder.given_path)
            command = command if is_by_name else f"canter.resume({path!r}, env=...{extra})"
            error.add_note(f"Step {loop.checkpointed_at:,} is saved. To carry on: {command}")


def _figures(evaluation: Evaluation) -> dict[str, Any]:
    return {
        name: getattr(evaluation, name) for name in ("mean_return", "std_return", "success_rate")
    }
