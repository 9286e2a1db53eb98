"""One run of `train` or `resume`: builds its parts, drives them, and gives it its final score."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from canter.algorithms.algorithm import Algorithm
from canter.config.config import Config
from canter.config.seeds import Purpose
from canter.envs.compiled.batch import check_functions
from canter.envs.contract import Behavior
from canter.envs.source import Source
from canter.errors import CanterError
from canter.evaluation.evaluator import Evaluation
from canter.policy.policy import Policy
from canter.runs import locking
from canter.runs.folder import RunFolder, load
from canter.runs.plots import draw_curve
from canter.runs.tensor_files import Snapshot
from canter.system.console import Console
from canter.system.guard import Guard
from canter.system.machine import available_cores, release_freed_memory
from canter.system.shell import command_line
from canter.training import jax_setup
from canter.training.announcing import opening_lines
from canter.training.build import build_algorithms
from canter.training.compiled_trainer import CompiledTrainer
from canter.training.driver import drive
from canter.training.environments import Environments
from canter.training.hints import Logs, hints_for
from canter.training.host_trainer import HostTrainer
from canter.training.plan import Plan, plan, plan_hardware
from canter.training.progress import ProgressLine
from canter.training.recorder import Callback, Evaluate, Recorder
from canter.training.restore import check_same_policies, check_unchanged, read_warm_start
from canter.training.states import WarmStart
from canter.training.trainer import Trainer


@dataclass(frozen=True)
class Setup:
    """The inputs of a run."""

    config: Config
    source: Source
    console: Console
    encoder: Any = None
    callback: Callback | None = None
    # To resume: the folder, which the caller has locked, and its checkpoint if it has one.
    resumed: RunFolder | None = None
    saved: Snapshot | None = None

    @property
    def steps_done(self) -> int:
        return self.saved["position"]["steps"] if self.saved else 0

    @property
    def most_steps(self) -> int | None:
        """The largest total that the run has been given, which sizes its replay buffer."""
        steps = self.config.run.steps
        earlier = self.resumed.record.get("most_steps") if self.resumed else steps
        return max(steps, earlier) if steps and earlier else None


def plan_run(setup: Setup) -> Plan:
    """Return the plan without training. It opens the environment, but does not start JAX."""
    guard = Guard(setup.config.run.env_timeout)
    with guard.active(), ExitStack() as closing:
        return _open_and_plan(setup, guard, closing)[1]


def train_run(setup: Setup) -> RunFolder:
    """Train to the end, and note the result in the folder's record."""
    guard, console = Guard(setup.config.run.env_timeout), setup.console
    with guard.active(), ExitStack() as closing:
        environments, planned = _open_and_plan(setup, guard, closing)
        config, algorithms = _build_algorithms(setup, planned, environments.behaviors)
        closing.enter_context(jax_setup.using(config.run.device))
        resumed_from = setup.steps_done if setup.resumed else None
        for line in opening_lines(config, setup.source, algorithms, resumed_from):
            console.say(line)
        config, trainer, evaluate = _build_trainer(setup, config, environments, algorithms, guard)
        guard.take_signals_back()
        release_freed_memory()
        # The folder comes last, so that a run which cannot start leaves nothing behind.
        folder = _open_folder(setup, config, trainer, closing)
        recorder = Recorder(
            config.run, trainer, folder, setup.saved, guard, console.warn, evaluate, setup.callback
        )
        recorder.hooks.append(ProgressLine(recorder, console))

        def recorder_for(name: str) -> Recorder:
            if name not in trainer.algorithms:
                _add_late_policy(setup, config, recorder, name)
            recorder.add_policy(name)
            return recorder

        try:
            drive(trainer, recorder_for, guard)
            _finish(setup, recorder, environments)
        except BaseException as error:
            _after_failure(setup, recorder, error)
            raise
    return folder


def _open_and_plan(setup: Setup, guard: Guard, closing: ExitStack) -> tuple[Environments, Plan]:
    config = setup.config
    opened = Environments(config, setup.source, setup.steps_done, guard, setup.console, closing)
    traits, is_resumed = opened.traits, setup.resumed is not None
    if setup.encoder is not None:
        traits = traits._replace(no_workers=traits.no_workers or "your own encoder")
    cores = available_cores()
    return opened, plan(config, traits, opened.behaviors, opened.time_limit, cores, is_resumed)


def _build_algorithms(
    setup: Setup, planned: Plan, behaviors: Mapping[str, Behavior]
) -> tuple[Config, dict[str, Algorithm]]:
    most_steps = setup.most_steps or math.inf
    return build_algorithms(planned, behaviors, setup.encoder, most_steps, setup.console.warn)


def _build_trainer(
    setup: Setup,
    config: Config,
    environments: Environments,
    algorithms: Mapping[str, Algorithm],
    guard: Guard,
) -> tuple[Config, Trainer, Evaluate | None]:
    run, warn = config.run, setup.console.warn
    if setup.resumed and not environments.runs_freely:  # A game may show behaviours one by one.
        check_same_policies(setup.resumed, algorithms, setup.source.name)
    starts = {
        name: _start_for(setup, name, algorithm, environments.behaviors[name])
        for name, algorithm in algorithms.items()
    }
    if env := environments.compiled:
        check_functions(env.env)
        (algorithm,), (start,) = algorithms.values(), starts.values()
        saved = setup.saved["trainer"] if setup.saved else None
        compiled = CompiledTrainer(config, env, algorithm, warn, start, saved)
        return config, compiled, compiled.evaluate

    config, collector = environments.open_collector(config)
    trainer = HostTrainer(collector, config.algorithm.rollout_size, guard, warn)
    for index, (name, algorithm) in enumerate(algorithms.items()):
        trainer.add(name, algorithm, Purpose.WEIGHTS.rng(run.seed, index), starts[name])

    def evaluate(policies: Mapping[str, Policy]) -> Evaluation:
        return environments.score(policies, run.eval_episodes or 0, Purpose.PERIODIC_EVALUATION)

    return config, trainer, None if environments.traits.is_only_one else evaluate


def _start_for(
    setup: Setup, name: str, algorithm: Algorithm, behavior: Behavior
) -> Snapshot | WarmStart | None:
    """Return the policy's part of the checkpoint, or its warm start from `init_from`, or None."""
    env_name, init_from = setup.source.name, setup.config.run.init_from
    if setup.resumed:
        check_unchanged(setup.resumed, name, algorithm, behavior, env_name)
    if setup.saved and name in setup.saved["trainer"]["learners"]:
        return setup.saved["trainer"]["learners"][name]
    if init_from:
        return read_warm_start(init_from, name, algorithm, behavior, env_name, setup.encoder)
    return None


def _add_late_policy(setup: Setup, config: Config, recorder: Recorder, name: str) -> None:
    setup.console.say(f"The behaviour {name} has appeared, and gets a policy of its own.")
    trainer, folder = recorder.trainer, recorder.folder
    assert isinstance(trainer, HostTrainer)
    behaviors = {name: trainer.behaviors[name]}
    planned = plan_hardware(config, behaviors, available_cores())
    algorithm = _build_algorithms(setup, planned, behaviors)[1][name]
    start = _start_for(setup, name, algorithm, behaviors[name])
    trainer.add(
        name, algorithm, Purpose.WEIGHTS.rng(config.run.seed, len(trainer.algorithms)), start
    )
    folder.update_record(policies=folder.record["policies"] | {name: []})


def _open_folder(setup: Setup, config: Config, trainer: Trainer, closing: ExitStack) -> RunFolder:
    run, source, to_save = config.run, setup.source, config.to_save(setup.console.warn)
    members = {name: list(trainer.behaviors[name].members) for name in trainer.algorithms}
    if folder := setup.resumed:
        policies = members | folder.record["policies"]
        folder.update_record(result=None, most_steps=setup.most_steps, policies=policies)
        folder.write_config(to_save)
        return folder
    path = Path(run.out).expanduser() if run.out else locking.new_folder(source.name, run.algo)
    closing.enter_context(locking.locked(path))
    locking.check_free(path, run.force, [*source.files, run.init_from])
    locking.set_aside(path)
    setup.console.say(f"Writing to {path}")
    return RunFolder.create(
        path,
        to_save,
        policies=members,
        encoder=setup.encoder is not None,
        most_steps=setup.most_steps,
        observations={name: trainer.algorithms[name].architecture.readings() for name in members},
    )


def _finish(setup: Setup, recorder: Recorder, environments: Environments) -> None:
    """Score the best policies, as they are on disk, on episodes that had no part in the run."""
    run, folder, console = recorder.settings, recorder.folder, setup.console
    if run.target_return is not None:
        outcome = "Reached" if recorder.position.stopped_by == "target" else "Did not reach"
        console.say(f"{outcome} the target return of {run.target_return:g}.")
    for name in recorder.scores:
        if not _has_learned(recorder, name):
            owner = f" for {name}" if len(folder.policy_names) > 1 else ""
            console.warn(
                f"Nothing was learned{owner}: the run ended within the warm-up or the first "
                "rollout. Train for longer, or shorten the warm-up or the rollout."
            )
    draw_curve(folder, console.warn)
    best = {
        name: load(folder.path, name=name, encoder=setup.encoder) for name in folder.policy_names
    }
    score = environments.score(best, run.final_episodes, Purpose.FINAL_SCORE)
    result = {"steps": recorder.position.steps, "steps_per_second": recorder.steps_per_second}
    by_policy = {name: _figures(evaluation) for name, evaluation in score.by_policy.items()}
    hints = list(_hints(recorder, score))
    folder.update_record(result=result | _figures(score) | {"by_policy": by_policy, "hints": hints})
    for hint in hints:
        console.say(f"Hint: {hint}")


def _has_learned(recorder: Recorder, name: str) -> bool:
    metrics = recorder.trainer.metrics(name)
    return metrics.get("updates") != 0 and not math.isnan(metrics["learning_rate"])


def _hints(recorder: Recorder, final: Evaluation) -> Iterator[str]:
    folder, is_warm_start = recorder.folder, recorder.settings.init_from is not None
    for name, algorithm in recorder.trainer.algorithms.items():
        if recorder.position.stopped_by != "target" and _has_learned(recorder, name):
            owner = f"{name}: " if len(folder.policy_names) > 1 else ""
            with suppress(CanterError):  # Drawing the curve has warned of a log that is unreadable.
                score = final.by_policy.get(name, final).mean_return
                for hint in hints_for(Logs(folder, name), algorithm, score, is_warm_start):
                    yield owner + hint


def _after_failure(setup: Setup, recorder: Recorder, error: BaseException) -> None:
    folder = recorder.folder
    if not recorder.position.steps and not setup.resumed:
        locking.discard(folder.path)
        return
    draw_curve(folder, lambda _: None)  # The first error matters more.
    if recorder.checkpointed_at is not None:
        command = command_line("resume", folder.given_path)
        if setup.encoder is not None:
            command = f"canter.resume({str(folder.given_path)!r}, env=..., encoder=...)"
        elif not folder.read_config().get("env"):
            command = f"canter.resume({str(folder.given_path)!r}, env=...)"
        error.add_note(f"Step {recorder.checkpointed_at:,} is saved. To carry on: {command}")


def _figures(evaluation: Evaluation) -> dict[str, Any]:
    return {
        name: getattr(evaluation, name) for name in ("mean_return", "std_return", "success_rate")
    }
