"""One run of `offline`, or the rest of one."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from canter.algorithms.iql import IQL
from canter.config.config import Config, offline_settings
from canter.config.seeds import Purpose
from canter.demonstrations.memory import Budget
from canter.demonstrations.reading import for_policy
from canter.envs.contract import DEFAULT_BEHAVIOR, Behavior, Traits
from canter.envs.opponents.players import policy_mover
from canter.envs.source import Source
from canter.errors import CanterError
from canter.hardware import jax_setup
from canter.learning.offline.dataset import split
from canter.logs.log import Log, TableOptions
from canter.logs.reading import read_any
from canter.logs.saved import read_saved_log, save_log
from canter.planning.resolve import files_needed
from canter.runs import locking
from canter.runs.folder import RunFolder
from canter.runs.tensor_files import Snapshot
from canter.system.console import Console
from canter.system.guard import Guard
from canter.system.shell import command_line
from canter.training.assemble import Origins, Setup, assemble, open_environments, plan_for
from canter.training.driver import drive
from canter.training.hooks.progress import ProgressLine
from canter.training.offline.ending import finish
from canter.training.offline.wording import doubts_about, log_in_words
from canter.training.recording.recorder import Recorder
from canter.training.trainers.environments import Environments
from canter.training.trainers.offline import OfflineTrainer

# Without `steps`. A short log would be learned by heart in more.
_STEPS_FOR_EACH_ROW, _FEWEST_STEPS, _MOST_STEPS = 1, 10_000, 100_000


def start(
    config: Config, source: Source | None, console: Console, logs: Any, options: TableOptions
) -> RunFolder:
    settings, guard = config.algorithm, Guard(config.run.env_timeout)

    def budget_for(behavior: Behavior) -> Budget:
        return Budget(
            behavior, settings.frame_stack, 2 * settings.memory_size * bool(settings.memory)
        )

    with guard.active(), ExitStack() as closing:
        opened = _opened(Setup(config, source, console), guard, closing)
        real = opened.behaviors[DEFAULT_BEHAVIOR] if opened else None
        spec = opened.spec if opened else None
        log = read_any(logs, options, real, spec, budget_for, config.run.ignore_observations)
        for line in log_in_words(log):
            console.say(line)
        for warning in (*log.warnings, *doubts_about(log)):
            console.warn(warning)
        if "steps" not in config.from_user:
            rows = _STEPS_FOR_EACH_ROW * len(log.steps.ended)
            config = config.replace(steps=min(max(rows - rows % 1_000, _FEWEST_STEPS), _MOST_STEPS))
        file = os.fspath(logs) if isinstance(logs, str | os.PathLike) else None
        return _learn(Setup(config, source, console), log, opened, guard, closing, file)


def carry_on(
    config: Config,
    source: Source | None,
    console: Console,
    folder: RunFolder,
    saved: Snapshot | None,
) -> None:
    guard, setup = Guard(config.run.env_timeout), Setup(config, source, console)
    with guard.active(), ExitStack() as closing:
        log, opened = read_saved_log(folder.path), _opened(setup, guard, closing)
        _learn(replace(setup, resumed=folder, saved=saved), log, opened, guard, closing)


def _opened(setup: Setup, guard: Guard, closing: ExitStack) -> Environments | None:
    setup = replace(setup, explores=False)
    opened = open_environments(setup, guard, closing) if setup.source else None
    if opened and opened.traits.has_teams:
        raise CanterError(
            "Logs are of one agent, so env cannot be a game with several. Leave it out."
        )
    if opened:  # Before the logs are read, whose own checks would be beside the point.
        _refuse_sets(opened.behaviors[DEFAULT_BEHAVIOR])
    return opened


def _refuse_sets(behavior: Behavior) -> None:
    if behavior.reader().layout.sets:
        raise CanterError(
            "Learning from logs cannot read a Sequence or a Graph. Use `canter imitate`."
        )


def _learn(
    setup: Setup,
    log: Log,
    opened: Environments | None,
    guard: Guard,
    closing: ExitStack,
    file: str | None = None,
) -> RunFolder:
    behaviors, console = {DEFAULT_BEHAVIOR: log.behavior}, setup.console
    _refuse_sets(log.behavior)

    def with_columns(algorithm: Any) -> IQL:
        return replace(algorithm, architecture=replace(algorithm.architecture, columns=log.columns))

    planned, origins = plan_for(setup, Traits(), behaviors), Origins(adapt=with_columns)
    config, algorithms, _ = assemble(
        replace(setup, resumed=None), planned, behaviors, most_steps=1_000, origins=origins
    )
    algorithm, run = algorithms[DEFAULT_BEHAVIOR], config.run
    assert isinstance(algorithm, IQL)
    if opened:  # Before anything is learned.
        real, rng = opened.behaviors[DEFAULT_BEHAVIOR], Purpose.FIRST_LOOK.rng(0)
        policy_mover(algorithm.architecture, {}, True, real, rng, "the environment")
    closing.enter_context(jax_setup.using(run.device))
    shown = for_policy(log.steps, algorithm.architecture)
    parts = split(shown.steps, Purpose.HAND_OVER.rng(run.seed))
    rng, saved = Purpose.WEIGHTS.rng(run.seed, 0), setup.saved
    trainer = OfflineTrainer(
        algorithm, log.behavior, shown, ~parts.is_held_out, rng, saved and saved["trainer"]
    )
    folder = setup.resumed or _new_folder(setup, config, log, file, closing)
    if setup.resumed:
        folder.update_record(result=None, estimate=None)
        folder.write_config(_to_save(config, console))
    recorder = Recorder(run, trainer, folder, saved, guard, console.warn)
    recorder.hooks.append(ProgressLine(recorder, console, has_episodes=False))
    recorder.add_policy(DEFAULT_BEHAVIOR)
    try:
        drive(trainer, lambda _: recorder, guard)
        finish(recorder, trainer, shown, parts, opened, console, guard)
    except BaseException as error:
        if recorder.checkpointed_at is not None:
            command = command_line("resume", folder.given_path)
            error.add_note(f"Step {recorder.checkpointed_at:,} is saved. To carry on: {command}")
        elif not setup.resumed:
            locking.discard(folder.path)
        raise
    return folder


def _to_save(config: Config, console: Console) -> dict[str, Any]:
    values = config.to_save(console.warn)
    return {name: values[name] for name in values if name in ("algo", *offline_settings())}


def _new_folder(
    setup: Setup, config: Config, log: Log, file: str | None, closing: ExitStack
) -> RunFolder:
    run, name = config.run, Path(file).stem if file else "logs"
    needed = [file, *(files_needed(setup.source, config.values()) if setup.source else ())]
    path = locking.claim(run.out, (name, "offline"), run.force, needed, closing)
    origin = {
        "file": file and str(Path(file).expanduser().resolve()),
        "rows": len(log.steps.ended),
        "has_env": setup.source is not None,
    }
    try:
        save_log(path, log)
        record = {
            "policies": {DEFAULT_BEHAVIOR: []},
            "encoder": False,
            "most_steps": run.steps,
            "offline": origin,
        }
        folder = RunFolder.create(
            path, _to_save(config, setup.console), unsaved=config.unsaved_code(), **record
        )
    except BaseException:
        locking.discard(path)
        raise
    setup.console.say(f"Writing to {folder.given_path}")
    return folder
