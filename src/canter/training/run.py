"""One run of `train` or `resume`: builds its parts, drives them, and gives it its final score."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from canter.config.config import Config
from canter.config.seeds import Purpose
from canter.demonstrations.reading import read_demonstrations, read_recording
from canter.envs.compiled.batch import check_functions
from canter.envs.contract import Behavior
from canter.envs.source import Source
from canter.evaluation.scoring import Evaluation
from canter.hardware import jax_setup
from canter.learning.algorithm import Algorithm
from canter.learning.auxiliary.guidance import SOURCE
from canter.learning.states import WarmStart
from canter.planning.first_look import record_of
from canter.planning.plan import Plan, evaluates_compiled, plan, plan_hardware
from canter.policy.policy import Policy
from canter.runs import locking
from canter.runs.folder import RunFolder
from canter.runs.plots import draw_curve
from canter.runs.tensor_files import Snapshot
from canter.system.console import Console
from canter.system.guard import Guard
from canter.system.machine import available_cores, release_freed_memory
from canter.system.shell import command_line
from canter.training.announcing import demonstrations_in_words, opening_lines
from canter.training.build import build_algorithms
from canter.training.driver import drive
from canter.training.ending.finishing import finish
from canter.training.hooks.kept_policies import KeptPolicies
from canter.training.hooks.progress import ProgressLine
from canter.training.hooks.trackers import Tracker
from canter.training.hooks.user import Training, find_hook
from canter.training.recording.recorder import Callback, Evaluate, Recorder
from canter.training.restore import check_same_policies, check_unchanged, read_warm_start
from canter.training.self_play.judge import SelfPlayJudge
from canter.training.self_play.league import League, LeagueHook, rules_of
from canter.training.trainers.base import Trainer
from canter.training.trainers.compiled import CompiledTrainer
from canter.training.trainers.environments import Environments
from canter.training.trainers.host import HostTrainer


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
        for line in opening_lines(
            config,
            setup.source,
            algorithms,
            resumed_from,
            environments.held_out,
            environments.found.teams,
        ):
            console.say(line)
        config, trainer, evaluate = _build_trainer(setup, config, environments, algorithms, guard)
        guard.take_signals_back()
        release_freed_memory()
        # The folder comes last, so that a run which cannot start leaves nothing behind.
        folder = _open_folder(setup, config, trainer, closing)
        recorder = Recorder(
            config.run, trainer, folder, setup.saved, guard, console.warn, evaluate, setup.callback
        )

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
    recorder.hooks.append(ProgressLine(recorder, setup.console))
    if run.hook is not None:
        recorder.steering = Training(
            recorder, find_hook(run.hook)[0], guard, environments.only_copy
        )._steer
        recorder.intervals.append(1)  # A compiled trainer must pause after every update too.
    if run.tracker:
        tracker = Tracker(run.tracker, recorder.folder, setup.console.warn)
        closing.callback(tracker.close)
        guard.take_signals_back()

        def send(name: str, row: Mapping[str, float]) -> None:
            tagged = {recorder.log.tag(name, key): value for key, value in row.items()}
            tracker.log(recorder.position.steps, tagged)

        recorder.on_row = send


def _open_and_plan(setup: Setup, guard: Guard, closing: ExitStack) -> tuple[Environments, Plan]:
    earlier = setup.encoder is not None, setup.resumed, setup.steps_done
    opened = Environments(setup.config, setup.source, guard, setup.console, closing, *earlier)
    config = opened.found.settled(setup.config)
    traits, is_resumed = opened.traits, setup.resumed is not None
    if setup.encoder is not None:
        traits = traits._replace(no_workers=traits.no_workers or "your own encoder")
    cores = available_cores()
    return opened, plan(config, traits, opened.behaviors, opened.time_limit, cores, is_resumed)


def _build_algorithms(
    setup: Setup, planned: Plan, behaviors: Mapping[str, Behavior]
) -> tuple[Config, dict[str, Algorithm]]:
    most_steps = setup.most_steps or math.inf
    if planned.config.algorithm.learns_from_replay:
        most_steps += sum(_demonstrated_steps(setup, *each) for each in behaviors.items())
    return build_algorithms(planned, behaviors, setup.encoder, most_steps, setup.console.warn)


def _demonstrated_steps(setup: Setup, name: str, behavior: Behavior) -> int:
    if (location := setup.config.run.demonstrations) is None:
        return 0
    if setup.saved and (learner := setup.saved["trainer"]["learners"].get(name)):
        if (shown := learner["state"].get(f"demonstrations.{SOURCE}.sample")) is not None:
            return len(shown)
        # They only filled the replay buffer, which keeps the room that it had for them.
        room = len(learner["state"]["replay.transitions.reward"])
        had = (setup.resumed and setup.resumed.record["most_steps"]) or room
        return max(0, room // setup.config.algorithm.rows_per_step - had)
    return len(read_recording(location, behavior, 1, lambda _: None).ended)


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
        name: _start_for(setup, name, algorithm, environments.behaviors[name], environments.spec)
        for name, algorithm in algorithms.items()
    }
    architectures = {name: own.architecture for name, own in algorithms.items()}

    def evaluate(policies: Mapping[str, Policy]) -> Evaluation:
        return environments.score(policies, run.eval_episodes or 0, Purpose.PERIODIC_EVALUATION)

    if env := environments.compiled:
        if not (evaluates := evaluates_compiled(environments.traits, environments.time_limit)):
            environments.prepare_evaluation(config, architectures)
        check_functions(env.env)
        (algorithm,), (start,) = algorithms.values(), starts.values()
        saved = setup.saved["trainer"] if setup.saved else None
        compiled = CompiledTrainer(config, env, algorithm, warn, start, saved, evaluates)
        return config, compiled, compiled.evaluate if evaluates else evaluate

    config, collector = environments.open_collector(config)
    environments.prepare_evaluation(config, architectures)
    trainer = HostTrainer(
        collector,
        config.algorithm.rollout_size,
        guard,
        warn,
        averaging=run.averaging if run.self_play else 0.0,
    )
    for index, (name, algorithm) in enumerate(algorithms.items()):
        trainer.add(name, algorithm, Purpose.WEIGHTS.rng(run.seed, index), starts[name])
    is_only_one = environments.traits.is_only_one and environments.held_out is None
    return config, trainer, None if is_only_one else evaluate


def _start_for(
    setup: Setup, name: str, algorithm: Algorithm, behavior: Behavior, spec: EnvSpec | None = None
) -> Snapshot | WarmStart | None:
    """Return the policy's part of the checkpoint, or its warm start from `init_from`, or None."""
    env_name, init_from = setup.source.name, setup.config.run.init_from
    if setup.resumed:
        check_unchanged(setup.resumed, name, algorithm, behavior, env_name)
    if setup.saved and name in setup.saved["trainer"]["learners"]:
        return setup.saved["trainer"]["learners"][name]
    start = WarmStart({}, {})
    if init_from:
        start = read_warm_start(init_from, name, algorithm, behavior, env_name, setup.encoder)
    if (location := setup.config.run.demonstrations) is not None:
        shown = read_demonstrations(
            location, behavior, algorithm.architecture, setup.console.warn, spec
        )
        setup.console.say(demonstrations_in_words(shown, algorithm.settings))
        start = start._replace(demonstrations={SOURCE: shown})
    elif init_from and "demonstrations" not in setup.config.from_user:
        earlier = RunFolder.open(init_from)
        if earlier.record.get("imitation"):
            setup.console.warn(
                f"The clone's demonstrations are no longer at "
                f"{earlier.read_config()['demonstrations']}, so it may forget them as it learns. "
                "Give --demonstrations to go on cloning."
            )
    return start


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
        folder.update_record(
            result=None,
            most_steps=setup.most_steps,
            policies=policies,
            unsaved=config.unsaved_code(),
        )
        folder.write_config(to_save)
        return folder
    path = Path(run.out).expanduser() if run.out else locking.new_folder(source.name, run.algo)
    closing.enter_context(locking.locked(path))
    locking.check_free(path, run.force, [*source.files, run.init_from, run.demonstrations])
    locking.set_aside(path)
    setup.console.say(f"Writing to {path}")
    return RunFolder.create(
        path,
        to_save,
        policies=members,
        encoder=setup.encoder is not None,
        unsaved=config.unsaved_code(),
        most_steps=setup.most_steps,
        **record_of(trainer.behaviors, run),
        observations={name: trainer.algorithms[name].architecture.readings() for name in members},
    )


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
