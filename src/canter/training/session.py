"""Builds the parts of one run, and closes them again whatever happens."""

import dataclasses
import math
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from canter.algorithms.a2c import A2C
from canter.algorithms.algorithm import Algorithm
from canter.algorithms.ppo import PPO
from canter.algorithms.td3 import TD3
from canter.collect.host import HostCollector
from canter.config.config import Config
from canter.config.files import can_write
from canter.config.settings import OffPolicySettings
from canter.envs.compiled import twins
from canter.envs.compiled.as_gymnasium import JaxAsGymnasium
from canter.envs.compiled.batch import CompiledBatch, check_functions
from canter.envs.contract import DEFAULT_BEHAVIOR, Behavior, Environment
from canter.envs.gymnasium import GymnasiumEnvironment
from canter.envs.source import Source, time_limit_of
from canter.errors import CanterError
from canter.runs.folder import RunFolder, claim_new_folder, load
from canter.runs.logs import RunLog
from canter.runs.plots import plot_runs
from canter.training import planning, runtime
from canter.training.display import Display
from canter.training.evaluation import Evaluation, Evaluator
from canter.training.loop import Evaluate, Loop
from canter.training.seeds import Purpose
from canter.training.trainers import CompiledTrainer, HostTrainer, Trainer

ALGORITHMS: dict[str, type[Algorithm]] = {"ppo": PPO, "a2c": A2C, "td3": TD3}


class Session:
    folder: RunFolder

    def __init__(self, config: Config, source: Source, display: Display) -> None:
        self.config, self.source, self.display = config, source, display
        self._open = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._open.close()

    def train(self, used_preset: bool) -> tuple[int, float]:
        """Returns the steps taken, and their rate."""
        env = self._make_environment()
        compiled = isinstance(env, CompiledBatch)
        behaviors = {DEFAULT_BEHAVIOR: env.behavior} if compiled else env.behaviors
        self.config = self.config.replace(env_backend="compiled" if compiled else "gymnasium")
        self.config = planning.plan_intervals(self.config, env.time_limit)
        algorithms = self._make_algorithms(behaviors)
        self._start_jax(algorithms)
        self._announce(used_preset)
        trainer, evaluate = self._make_trainer(env, algorithms)

        # The folder comes last, so that a run which cannot start leaves nothing behind.
        run = self.config.run
        path = (
            Path(run.out).expanduser() if run.out else claim_new_folder(self.source.name, run.algo)
        )
        self.folder = RunFolder.create(path, self._values_to_save(), list(behaviors))
        self.display.say(f"Writing to {path}")
        with closing(RunLog(self.folder)) as log:
            loop = Loop(run, trainer, evaluate, self.folder, log, self.display)
            loop.run()
            rate = loop.steps_per_second
        if run.target_return is not None:
            outcome = "Reached" if loop.reached_target else "Did not reach"
            self.display.say(f"{outcome} the target return of {run.target_return:g}.")
        self.folder.update_record(steps=loop.steps)
        plot_runs([self.folder], self.folder.curve_file)
        return loop.steps, rate

    def score(self) -> Evaluation:
        """The best policy, as it is on disk, on episodes that had no part in choosing it."""
        run, path = self.config.run, self.folder.path
        policies = {name: load(path, name=name) for name in self.folder.policy_names}
        scores = self._evaluator.play(policies, run.final_episodes, Purpose.FINAL_SCORE, run.seed)
        (score,) = scores.values()
        self.folder.update_record(mean_return=score.mean_return, std_return=score.std_return)
        return score

    @cached_property
    def _evaluator(self) -> Evaluator:
        return self._open.enter_context(closing(Evaluator(self.source.make(), self.display.warn)))

    def _make_environment(self) -> Any:
        source, backend = self.source, self.config.run.env_backend
        # Made even where a twin will stand in: it is the judge of whether the options are valid.
        first = source.make()
        if backend != "gymnasium" and isinstance(first.unwrapped, JaxAsGymnasium):
            return CompiledBatch(first.unwrapped.jax_environment, time_limit_of(first))
        if backend != "gymnasium" and twins.has_twin(source):
            if not (lacking := ", ".join(twins.options_without_twin(source))):
                return twins.make_twin(source)
            reason = f"The JAX twin of {source.name} cannot take the option {lacking}"
            if backend == "compiled":
                raise CanterError(f"{reason}. Leave that out, or use --env-backend gymnasium.")
            self.display.say(f"{reason}, so this run uses Gymnasium's environment.")
        elif backend == "compiled":
            raise CanterError(
                f"{source.name} has no JAX twin; only {', '.join(map(str, twins.TWINS))} do. "
                "Leave out env_backend."
            )
        copies = [first, *(source.make() for _ in range(1, self.config.algorithm.num_envs))]
        return self._open.enter_context(closing(GymnasiumEnvironment(copies)))

    def _make_algorithms(self, behaviors: Mapping[str, Behavior]) -> dict[str, Algorithm]:
        run, settings = self.config.run, self.config.algorithm
        if isinstance(settings, OffPolicySettings):
            # A buffer needs no more room than the run has steps.
            room = int(min(settings.buffer_size, run.steps or math.inf))
            settings = dataclasses.replace(settings, buffer_size=room)
        create = ALGORITHMS[run.algo].create
        algorithms = {name: create(settings, behavior) for name, behavior in behaviors.items()}
        architectures = [algorithm.architecture for algorithm in algorithms.values()]
        planning.warn_of_unused(self.config, architectures, self.display.warn)
        return algorithms

    def _start_jax(self, algorithms: Mapping[str, Algorithm]) -> None:
        architectures = [algorithm.architecture for algorithm in algorithms.values()]
        wanted = planning.threads_for(self.config, architectures, runtime.available_cores())
        threads = runtime.start(wanted)
        if threads != wanted and self.config.run.threads:
            self.display.warn(
                f"threads is {wanted}, but JAX has already started in this process with "
                f"{threads}. Train in a new process to change that."
            )
        device = planning.device_for(self.config, architectures, runtime.has_gpu())
        self._open.enter_context(runtime.using(device))
        self.config = self.config.replace(threads=threads, device=device)

    def _make_trainer(
        self, env: Any, algorithms: Mapping[str, Algorithm]
    ) -> tuple[Trainer, Evaluate]:
        if isinstance(env, CompiledBatch):
            check_functions(env.env)
            trainer = CompiledTrainer(self.config, env, algorithms[DEFAULT_BEHAVIOR])
            return trainer, trainer.evaluate
        run, settings = self.config.run, self.config.algorithm
        environment: Environment = env
        collector = HostCollector(
            environment,
            Purpose.TRAINING.env_seeds(run.seed, settings.num_envs),
            {name: algorithm.architecture for name, algorithm in algorithms.items()},
            settings.noise_color,
            Purpose.EXPLORATION.rng(run.seed),
        )
        evaluate = partial(
            self._evaluator.play,
            episodes=run.eval_episodes or 0,
            purpose=Purpose.PERIODIC_EVALUATION,
            seed=run.seed,
        )
        return HostTrainer(self.config, collector, environment.behaviors, algorithms), evaluate

    def _announce(self, used_preset: bool) -> None:
        run = self.config.run
        limits = [
            f"{count:,} {unit}" for unit in ("steps", "episodes") if (count := vars(run)[unit])
        ]
        self.display.say(
            f"Training {run.algo.upper()} on {self.source.name} for {' or '.join(limits)}, "
            f"from {'its tuned preset' if used_preset else 'the default settings'}."
        )
        if run.env_backend == "compiled" and self.source.id:
            self.display.say(
                "Using the environment's compiled JAX twin (--env-backend gymnasium turns that "
                "off). The final score comes from Gymnasium."
            )

    def _values_to_save(self) -> dict[str, Any]:
        left_out = {"out", "quiet", *self.config.without_effect()}
        values = {key: value for key, value in self.config.values().items() if key not in left_out}
        options = values["env_option"]
        if unwritable := [name for name, value in options.items() if not can_write(value)]:
            self.display.warn(
                f"config.yaml cannot hold the env option {', '.join(unwritable)}, so it names no "
                "environment. To evaluate this run, pass the environment and its options again."
            )
            values["env"] = None
            values["env_option"] = {key: options[key] for key in options if key not in unwritable}
        return values
