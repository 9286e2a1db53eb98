"""The one path from a config to algorithms that are ready to learn, and to their run folder.

Every command that trains or checks calls `plan_for` and then `assemble`, so they all make the same
choices and refuse the same things.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

from gymnasium.envs.registration import EnvSpec

from canter.algorithms import create_algorithm
from canter.config.config import Config, tagged
from canter.config.declaration import Tag
from canter.demonstrations.reading import read_demonstrations, read_recording
from canter.envs.contract import Behavior, Traits
from canter.envs.source import Source
from canter.hardware import jax_setup
from canter.hardware.precision import settle_arithmetic
from canter.hardware.ram import check_gpu_ram, check_ram
from canter.learning.algorithm import Algorithm
from canter.learning.auxiliary.base import SOURCE
from canter.learning.states import WarmStart
from canter.logs.saved import holds_logs
from canter.native.matmul import PLAIN, MatmulBackend
from canter.planning.plan import Plan, plan
from canter.planning.resolve import files_needed
from canter.policy.departures import NO_DEPARTURES, Departures
from canter.policy.policy import Policy
from canter.runs import locking
from canter.runs.folder import RunFolder, Which
from canter.runs.tensor_files import Snapshot
from canter.system.console import Console
from canter.system.guard import Guard
from canter.system.machine import available_cores
from canter.training.from_logs import logs_for, taught
from canter.training.learner import Start
from canter.training.recording.hook import Hook
from canter.training.recording.recorder import Recorder
from canter.training.restore import (
    check_unchanged,
    earlier_architecture,
    read_warm_start,
    start_from,
)
from canter.training.trainers.environments import Environments


@dataclass(frozen=True)
class Setup:
    """The inputs of a run."""

    config: Config
    source: Source | None  # None where Canter does not open the environment by this path.
    console: Console
    encoder: Any = None
    callback: Callable[[dict[str, Any]], Any] | None = None
    # To resume: the folder, which the caller has locked, and its checkpoint if it has one.
    resumed: RunFolder | None = None
    saved: Snapshot | None = None
    hooks: Sequence[Callable[[Recorder], Hook]] = ()
    explores: bool = True  # False where the environment only scores a finished policy.

    @property
    def steps_done(self) -> int:
        return self.saved["position"]["steps"] if self.saved else 0

    @property
    def most_steps(self) -> int | None:
        """The largest total that the run has been given, which sizes its replay buffer."""
        steps = self.config.run.steps
        earlier = self.resumed.record.get("most_steps") if self.resumed else steps
        return max(steps, earlier) if steps and earlier else None


class Origins(NamedTuple):
    """What a policy starts from and learns from, besides its environment."""

    init_from: str | None = None
    which: Which = "best"
    demonstrations: Mapping[str, str] = {}  # The location of each source.
    adapt: Callable[[Algorithm], Algorithm] = lambda algorithm: algorithm
    policy: Policy | None = None  # To start from, in place of a run's.

    @classmethod
    def of(cls, config: Config) -> "Origins":
        shown = config.run.demonstrations
        return cls(config.run.init_from, demonstrations={} if shown is None else {SOURCE: shown})


class Assembly(NamedTuple):
    config: Config  # With its threads, device, kernels and precision settled.
    algorithms: dict[str, Algorithm]  # By the name of the behaviour, as are the starts.
    starts: dict[str, Start]


def open_environments(setup: Setup, guard: Guard, closing: ExitStack) -> Environments:
    assert setup.source
    earlier = setup.encoder is not None, setup.resumed, setup.steps_done, setup.explores
    return Environments(setup.config, setup.source, guard, setup.console, closing, *earlier)


def plan_in(setup: Setup, opened: Environments) -> Plan:
    settled = dataclasses.replace(setup, config=opened.found.settled(setup.config))
    return plan_for(settled, opened.traits, opened.behaviors, opened.time_limit)


def plan_for(
    setup: Setup, traits: Traits, behaviors: Mapping[str, Behavior], time_limit: int | None = None
) -> Plan:
    """It does not start JAX."""
    if setup.encoder is not None:
        traits = traits._replace(
            has_encoder=True, no_workers=traits.no_workers or "your own encoder"
        )
    is_resumed = setup.resumed is not None
    return plan(setup.config, traits, behaviors, time_limit, available_cores(), is_resumed)


def assemble(
    setup: Setup,
    planned: Plan,
    behaviors: Mapping[str, Behavior],
    *,
    spec: EnvSpec | None = None,
    most_steps: float | None = None,
    origins: Origins | None = None,
    will_learn: bool = True,
) -> Assembly:
    """`spec` is the task that a dataset must be of. `most_steps` sizes a replay buffer, in place
    of the run's steps. Unless it `will_learn`, JAX starts only to try what the user asked of it."""
    config, warn = planned.config, setup.console.warn
    origins = origins or Origins.of(config)
    for warning in planned.warnings:
        warn(warning)
    if most_steps is None:
        most_steps = (setup.most_steps or math.inf) + _demonstrated_steps(setup, config, behaviors)
    sized = dataclasses.replace(config, algorithm=config.algorithm.for_at_most(most_steps))
    # The user's encoder is added later, since tracing it would start JAX too early.
    departures = {name: _departures_for(setup, origins, name) for name in behaviors}
    plain = [
        create_algorithm(sized, behaviors[name], departures=own) for name, own in departures.items()
    ]
    check_ram(plain)
    backend = PLAIN
    if will_learn or config.from_user & {"device", *tagged(Tag.ARITHMETIC)}:
        config, backend = _start_hardware(setup, planned, plain)
    # A run that has moved to a smaller machine keeps its setting, and fits in.
    threads, algorithms = min(config.run.threads or 1, available_cores()), {}
    for name, behavior in behaviors.items():
        algorithm = create_algorithm(sized, behavior, setup.encoder, backend, departures[name])
        algorithms[name] = origins.adapt(dataclasses.replace(algorithm, threads=threads))
    starts = {
        name: _start_for(setup, origins, name, algorithm, behaviors[name], spec, will_learn)
        for name, algorithm in algorithms.items()
    }
    return Assembly(config, algorithms, starts)


def create_folder(
    setup: Setup, config: Config, kind: str, closing: ExitStack, **record: Any
) -> RunFolder:
    """A new run's folder, locked until `closing` closes. `kind` is a word for its default name."""
    assert setup.source
    run, to_save = config.run, config.to_save(setup.console.warn)
    needed = files_needed(setup.source, config.values())
    path = locking.claim(run.out, (setup.source.name, kind), run.force, needed, closing)
    return RunFolder.create(path, to_save, encoder=setup.encoder is not None, **record)


def _start_hardware(
    setup: Setup, planned: Plan, algorithms: Sequence[Algorithm]
) -> tuple[Config, MatmulBackend]:
    config, warn = planned.config, setup.console.warn
    threads = config.run.threads or 1
    started = jax_setup.start(threads if planned.threads_in_jax else 1)
    if planned.threads_in_jax and started != threads:
        if "threads" in config.from_user:
            warn(
                f"threads is {threads}, but JAX has already started in this process with "
                f"{started}. Train in a new process to change that."
            )
        threads = started
    device = config.run.device
    if device == "auto":
        takes_gpu = jax_setup.has_gpu() and (planned.suits_gpu or not jax_setup.has_cpu())
        device = "gpu" if takes_gpu else "cpu"
    if device == "gpu":
        check_gpu_ram(algorithms, jax_setup.find_device(device))
    config = config.replace(threads=threads, device=device)
    architectures = [each.architecture.with_encoder(setup.encoder) for each in algorithms]
    return settle_arithmetic(config, architectures, warn)


def _demonstrated_steps(setup: Setup, config: Config, behaviors: Mapping[str, Behavior]) -> int:
    """The room that demonstrations need in a replay buffer."""
    location = config.run.demonstrations
    if location is None or not config.algorithm.learns_from_replay:
        return 0
    ((name, behavior),) = behaviors.items()
    if setup.saved and (learner := setup.saved["trainer"]["learners"].get(name)):
        if (shown := learner["state"].get(f"demonstrations.{SOURCE}.sample")) is not None:
            return len(shown)
        # They only filled the replay buffer, which keeps the room that it had for them.
        room = len(learner["state"]["replay.transitions.reward"])
        had = (setup.resumed and setup.resumed.record["most_steps"]) or room
        return max(0, room // setup.config.algorithm.rows_per_step - had)
    if holds_logs(location):
        return int(RunFolder.open(location).record["offline"]["rows"])
    return len(read_recording(location, behavior, 1, lambda _: None).ended)


def _departures_for(setup: Setup, origins: Origins, name: str) -> Departures:
    """They go with the weights, so they come from wherever `_start_for` takes those."""
    if setup.saved and (learner := setup.saved["trainer"]["learners"].get(name)):
        return Departures.from_data(learner.get("departures"))
    if origins.policy:
        return origins.policy._architecture.departures
    earlier = origins.init_from and earlier_architecture(origins.init_from, name, origins.which)
    return earlier.departures if earlier else NO_DEPARTURES


def _start_for(
    setup: Setup,
    origins: Origins,
    name: str,
    algorithm: Algorithm,
    behavior: Behavior,
    spec: EnvSpec | None,
    will_learn: bool,
) -> Start:
    """The policy's part of the checkpoint, or else what it takes from `origins`."""
    env_name, warn = setup.source.name if setup.source else "the game", setup.console.warn
    if setup.resumed:
        check_unchanged(setup.resumed, name, algorithm, behavior, env_name)
    if setup.saved and name in setup.saved["trainer"]["learners"]:
        return setup.saved["trainer"]["learners"][name]
    start = start_from(origins.policy) if origins.policy else WarmStart({}, {})
    logs = {
        path: logs_for(path, behavior, algorithm.architecture)
        for path in {origins.init_from, *origins.demonstrations.values()}
        if path and holds_logs(path)
    }
    if origins.init_from in logs:
        start = (
            taught(algorithm, logs[origins.init_from], setup.config.run.seed)
            if will_learn
            else start
        )
    elif location := origins.init_from:
        fitting = algorithm, behavior, env_name, setup.encoder
        start = read_warm_start(location, name, *fitting, origins.which)
        earlier = RunFolder.open(location)
        is_lost = not (origins.demonstrations or "demonstrations" in setup.config.from_user)
        if is_lost and setup.source and earlier.record.get("imitation"):
            warn(
                f"The clone's demonstrations are no longer at "
                f"{earlier.read_config()['demonstrations']}, so it may forget them as it learns. "
                "Give --demonstrations to go on cloning."
            )
    shown = {
        source: logs.get(path)
        or read_demonstrations(path, behavior, algorithm.architecture, warn, spec)
        for source, path in origins.demonstrations.items()
    }
    return start._replace(demonstrations=shown)
