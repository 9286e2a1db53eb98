"""One run of `train` or `resume`: builds its parts, drives them, and gives it its final score."""

from collections.abc import Mapping
from contextlib import ExitStack

from canter.collect.host import Collector
from canter.config.config import Config
from canter.config.seeds import Purpose
from canter.envs.compiled.batch import check_functions
from canter.evaluation.scoring import Evaluation
from canter.hardware import jax_setup
from canter.learning.algorithm import Algorithm
from canter.learning.states import WarmStart
from canter.planning.first_look import record_of
from canter.planning.plan import Plan, evaluates_compiled, plan_hardware
from canter.planning.resolve import find_hook
from canter.policy.policy import Policy
from canter.runs import locking
from canter.runs.folder import RunFolder
from canter.runs.plots import draw_curve
from canter.system.guard import Guard
from canter.system.machine import available_cores, release_freed_memory
from canter.system.shell import command_line
from canter.training.announcing import demonstrations_in_words, opening_lines
from canter.training.assemble import (
    Assembly,
    Setup,
    assemble,
    create_folder,
    open_environments,
    plan_in,
)
from canter.training.driver import drive
from canter.training.ending.finishing import finish
from canter.training.hooks.callback import CallbackHook
from canter.training.hooks.kept_policies import KeptPolicies
from canter.training.hooks.limits import Calibration
from canter.training.hooks.progress import ProgressLine
from canter.training.hooks.trackers import Tracker, TrackerHook
from canter.training.hooks.user import Training, UserHook
from canter.training.recording.evaluating import Evaluate
from canter.training.recording.recorder import Recorder
from canter.training.restore import check_same_policies
from canter.training.self_play.judge import SelfPlayJudge
from canter.training.self_play.league import League, LeagueHook, rules_of
from canter.training.trainers.base import Trainer
from canter.training.trainers.compiled import CompiledTrainer
from canter.training.trainers.environments import Environments
from canter.training.trainers.games import GameTrainer
from canter.training.trainers.host import HostTrainer


def plan_run(setup: Setup) -> Plan:
    """Return the plan without training. It opens the environment, but does not start JAX."""
    guard = Guard(setup.config.run.env_timeout)
    with guard.active(), ExitStack() as closing:
        return plan_in(setup, open_environments(setup, guard, closing))


def train_run(setup: Setup) -> RunFolder:
    """Train to the end, and note the result in the folder's record."""
    guard, console = Guard(setup.config.run.env_timeout), setup.console
    with guard.active(), ExitStack() as closing:
        environments = open_environments(setup, guard, closing)
        assembly = assemble_in(setup, environments, plan_in(setup, environments))
        closing.enter_context(jax_setup.using(assembly.config.run.device))
        _announce(setup, environments, assembly)
        config, trainer, evaluate = _build_trainer(setup, environments, assembly, guard)
        guard.take_signals_back()
        release_freed_memory()
        # The folder comes last, so that a run which cannot start leaves nothing behind.
        folder = _open_folder(setup, config, trainer, closing)
        recorder = Recorder(config.run, trainer, folder, setup.saved, guard, console.warn, evaluate)

        league = environments.opponent and _join_league(setup, recorder, environments, guard)

        def recorder_for(name: str) -> Recorder:
            if name not in trainer.algorithms:
                _add_late_policy(setup, config, recorder, name)
            recorder.add_policy(name)
            if _could_be_exploited(config, environments, trainer.algorithms[name]):
                recorder.always_sample(name)
            if league:
                league.enter(name, rules_of(config.run), (setup.saved or {}).get("league", {}))
            return recorder

        try:
            _attach(setup, recorder, environments, guard, closing)
            drive(trainer, recorder_for, guard)
            finish(recorder, environments, console, setup.encoder)
        except BaseException as error:
            _after_failure(setup, recorder, error)
            raise
    return folder


def assemble_in(
    setup: Setup, opened: Environments, planned: Plan, will_learn: bool = True
) -> Assembly:
    if setup.resumed and setup.source and not opened.runs_freely:  # A game shows them one by one.
        check_same_policies(setup.resumed, opened.behaviors, setup.source.name)
    return assemble(setup, planned, opened.behaviors, spec=opened.spec, will_learn=will_learn)


def open_for_training(
    environments: Environments, config: Config, algorithms: Mapping[str, Algorithm]
) -> tuple[Config, Collector | None]:
    """Open all the copies that the run needs. A compiled environment has no collector."""
    architectures, collector = {name: own.architecture for name, own in algorithms.items()}, None
    if environments.compiled:
        check_functions(environments.compiled.env)
    else:
        config, collector = environments.open_collector(config)
    if not evaluates_compiled(environments.traits, environments.time_limit):
        environments.prepare_evaluation(config, architectures)
    return config, collector


def _announce(setup: Setup, environments: Environments, assembly: Assembly) -> None:
    assert setup.source
    config, algorithms, starts = assembly
    resumed_from = setup.steps_done if setup.resumed else None
    about = resumed_from, environments.held_out, environments.found.teams
    members = [agent for own in environments.behaviors.values() for agent in own.members]
    for line in opening_lines(config, setup.source, algorithms, *about, members):
        setup.console.say(line)
    if reason := environments.why_not_klent:
        setup.console.say(f"It uses ppo in place of klent, so Python steps the game: {reason}")
    for name, start in starts.items():
        for shown in start.demonstrations.values() if isinstance(start, WarmStart) else ():
            setup.console.say(demonstrations_in_words(shown, algorithms[name].settings))


def _could_be_exploited(config: Config, environments: Environments, algorithm: Algorithm) -> bool:
    """Where something is hidden, self-play learns how often to do what. A rival could predict its
    likeliest action, though no score against a fixed player would show that."""
    has_odds = not algorithm.architecture.output.is_deterministic
    return config.run.self_play and has_odds and not environments.found.hides_nothing


def _join_league(
    setup: Setup, recorder: Recorder, environments: Environments, guard: Guard
) -> League:
    run, league = recorder.settings, League(recorder.trainer, guard, environments.runs_freely)
    recorder.hooks.append(LeagueHook(league, recorder, (setup.saved or {}).get("league", {})))

    def match(policies: Mapping[str, Policy], rivals: Mapping[str, Policy]) -> Evaluation:
        episodes = run.eval_episodes or 0
        return environments.score(policies, episodes, Purpose.PERIODIC_EVALUATION, rivals=rivals)

    if run.self_play:  # An opponent of the user's is a better yardstick than any match.
        recorder.judge = SelfPlayJudge(league, match if run.opponent is None else None)
    return league


def _attach(
    setup: Setup, recorder: Recorder, environments: Environments, guard: Guard, closing: ExitStack
) -> None:
    """Add all that follows the run as it trains."""
    run = recorder.settings
    if run.keep_policies:
        recorder.hooks.append(KeptPolicies(recorder, guard))
    if setup.config.algorithm.has_limits:
        recorder.hooks.append(Calibration(recorder))
    recorder.hooks.append(ProgressLine(recorder, setup.console))
    recorder.hooks += [make(recorder) for make in setup.hooks]
    if setup.callback is not None:
        recorder.hooks.append(CallbackHook(recorder, setup.callback, guard))
    if run.hook is not None:
        training = Training(recorder, find_hook(run.hook)[0], guard, environments.only_copy)
        recorder.hooks.append(UserHook(training))
    if run.tracker:
        tracker = Tracker(run.tracker, recorder.folder, setup.console.warn)
        closing.callback(tracker.close)
        guard.take_signals_back()
        recorder.hooks.append(TrackerHook(recorder, tracker))


def _build_trainer(
    setup: Setup, environments: Environments, assembly: Assembly, guard: Guard
) -> tuple[Config, Trainer, Evaluate | None]:
    config, algorithms, starts = assembly
    run, warn = config.run, setup.console.warn

    def evaluate(policies: Mapping[str, Policy]) -> Evaluation:
        return environments.score(policies, run.eval_episodes or 0, Purpose.PERIODIC_EVALUATION)

    config, collector = open_for_training(environments, config, algorithms)
    is_only_one = environments.traits.is_only_one and environments.held_out is None
    if env := environments.compiled:
        (algorithm,), (start,) = algorithms.values(), starts.values()
        saved = setup.saved["trainer"] if setup.saved else None
        if algorithm.settings.compiles_games:
            given = env, environments.behaviors, algorithm, warn, start, saved
            return config, GameTrainer(run.seed, *given), None if is_only_one else evaluate
        evaluates = evaluates_compiled(environments.traits, environments.time_limit)
        compiled = CompiledTrainer(config, env, algorithm, warn, start, saved, evaluates)
        return config, compiled, compiled.evaluate if evaluates else evaluate

    assert collector
    averaging = run.averaging if run.self_play else 0.0
    trainer = HostTrainer(
        collector, config.algorithm.rollout_size, guard, warn, averaging=averaging
    )
    for index, (name, algorithm) in enumerate(algorithms.items()):
        trainer.add(name, algorithm, Purpose.WEIGHTS.rng(run.seed, index), starts[name])
    return config, trainer, None if is_only_one else evaluate


def _add_late_policy(setup: Setup, config: Config, recorder: Recorder, name: str) -> None:
    setup.console.say(f"The behaviour {name} has appeared, and gets a policy of its own.")
    trainer, folder = recorder.trainer, recorder.folder
    assert isinstance(trainer, HostTrainer)
    behaviors = {name: trainer.behaviors[name]}
    planned = plan_hardware(config, behaviors, available_cores())
    _, algorithms, starts = assemble(setup, planned, behaviors)
    rng = Purpose.WEIGHTS.rng(config.run.seed, len(trainer.algorithms))
    trainer.add(name, algorithms[name], rng, starts[name])
    folder.update_record(policies=folder.record["policies"] | {name: []})


def _open_folder(setup: Setup, config: Config, trainer: Trainer, closing: ExitStack) -> RunFolder:
    members = {name: list(trainer.behaviors[name].members) for name in trainer.algorithms}
    if folder := setup.resumed:
        policies = members | folder.record["policies"]
        folder.update_record(
            result=None,
            most_steps=setup.most_steps,
            policies=policies,
            unsaved=config.unsaved_code(),
            **record_of(trainer.behaviors, config.run),
        )
        folder.write_config(config.to_save(setup.console.warn))
        return folder
    folder = create_folder(
        setup,
        config,
        config.run.algo,
        closing,
        policies=members,
        unsaved=config.unsaved_code(),
        most_steps=setup.most_steps,
        **record_of(trainer.behaviors, config.run),
        observations={name: trainer.algorithms[name].architecture.readings() for name in members},
    )
    setup.console.say(f"Writing to {folder.given_path}")
    return folder


def _after_failure(setup: Setup, recorder: Recorder, error: BaseException) -> None:
    folder = recorder.folder
    if not recorder.position.steps and not setup.resumed:
        locking.discard(folder.path)
        return
    draw_curve(folder, lambda _: None)  # The first error matters more.
    if recorder.checkpointed_at is not None:
        command = command_line("resume", folder.given_path)
        needed = [*["encoder"] * (setup.encoder is not None), *folder.record["unsaved"]]
        if setup.encoder is not None or not folder.read_config().get("env"):
            needed.insert(0, "env")
        if needed:
            keywords = "".join(f", {name}=..." for name in needed)
            command = f"canter.resume({str(folder.given_path)!r}{keywords})"
        error.add_note(f"Step {recorder.checkpointed_at:,} is saved. To carry on: {command}")
