"""Decides where a run's experience comes from, and opens that."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from canter.collect.host import Collector, HostCollector
from canter.collect.pool import CannotStartError, WorkerPool
from canter.config.config import Config
from canter.config.seeds import Purpose
from canter.config.settings import OnPolicySettings
from canter.envs.compiled import registry
from canter.envs.compiled.as_gymnasium import JaxAsGymnasium
from canter.envs.compiled.batch import CompiledBatch
from canter.envs.contract import Behavior, Environment
from canter.envs.gymnasium import time_limit_of
from canter.envs.opening import Recipe
from canter.envs.source import Source
from canter.errors import CanterError
from canter.system.console import Console, Warn
from canter.system.guard import Guard

# With fewer steps in a rollout, talking to workers costs more than they save.
_SMALLEST_ROLLOUT_FOR_WORKERS = 128


def find_compiled(
    config: Config, source: Source, copy: Any, console: Console
) -> CompiledBatch | None:
    """The environment in JAX, if there is one and the settings allow it. `copy` is the real one."""
    run, frame_stack = config.run, config.algorithm.frame_stack
    if run.ray and not run.workers:
        raise CanterError("ray puts the workers on a cluster. Say how many, with --workers N.")
    if run.env_backend == "compiled" and run.workers:
        raise CanterError("A compiled environment needs no workers. Leave out one of the two.")
    wants_workers = run.workers or (config.algorithm.overlap and run.workers is None)
    if run.env_backend != "compiled" and (run.env_backend != "auto" or wants_workers):
        return None
    if isinstance(getattr(copy, "unwrapped", None), JaxAsGymnasium):
        return CompiledBatch(copy.unwrapped.jax_environment, time_limit_of(copy), frame_stack)
    if not registry.has_twin(source):
        if run.env_backend == "compiled":
            raise CanterError(
                f"{source.name} has no JAX twin; only {', '.join(map(str, registry.TWINS))} do. "
                "Use --env-backend auto."
            )
        return None
    if not (lacking := ", ".join(registry.options_without_twin(source))):
        return registry.make_twin(source, frame_stack)
    reason = f"The JAX twin of {source.name} cannot take the option {lacking}"
    if run.env_backend == "compiled":
        raise CanterError(f"{reason}. Leave that out, or use --env-backend gymnasium.")
    console.say(f"{reason}, so this run uses Gymnasium's environment.")
    return None


def plan_copies(config: Config, vector_size: int | None) -> Config:
    """Settle `num_envs`. Where it has to change, a rollout keeps about its size."""
    settings, workers = config.algorithm, config.run.workers or 0
    wanted = vector_size or max(settings.num_envs, workers)
    if wanted == settings.num_envs:
        return config
    if "num_envs" in config.chosen:
        rival = f"workers is {workers}"
        if vector_size:
            rival = f"the {'vector ' if wanted > 1 else ''}environment has {wanted}"
        raise CanterError(f"num_envs is {settings.num_envs}, but {rival}. Leave out num_envs.")
    if "rollout_steps" not in config.chosen:
        config = config.replace(rollout_steps=max(1, settings.rollout_size // wanted))
    return config.replace(num_envs=wanted)


def plan_for_game(config: Config) -> Config:
    """Each copy of a Unity game is a heavy process with many agents, so one is the default."""
    if config.algorithm.frame_stack > 1:
        raise CanterError(
            "frame_stack would give a model that the game cannot run. Leave it out, and stack in "
            "Unity, with Stacked Vectors or Observation Stacks."
        )
    if config.run.env_backend == "envpool":
        raise CanterError("EnvPool has no Unity games. Leave out env_backend.")
    if "env_timeout" in config.chosen and config.run.env_timeout:
        raise CanterError("A Unity game has its own timeout_wait. Give that, not env_timeout.")
    config = config.replace(env_timeout=None)
    return config if "num_envs" in config.chosen else plan_copies(config, 1)


def plan_for_agents(config: Config, behaviors: Mapping[str, Behavior], warn: Warn) -> Config:
    """A copy's agents share its `rollout_steps`, and advantages look no further than each one's."""
    settings, agents = config.algorithm, max(len(each.members) for each in behaviors.values())
    if agents > 1 and "rollout_steps" not in config.chosen:
        return config.replace(rollout_steps=settings.rollout_steps * agents)
    if (
        agents > 1
        and isinstance(settings, OnPolicySettings)
        and settings.rollout_steps < 4 * agents
    ):
        warn(
            f"{agents} agents share rollout_steps of {settings.rollout_steps}, so advantages look "
            "under 4 steps ahead. Raise rollout_steps, or leave it out."
        )
    return config


def warn_of_wrappers(env: Any, warn: Warn) -> None:
    while env is not None:
        if (name := type(env).__name__) in ("NormalizeObservation", "NormalizeReward"):
            warn(
                f"The statistics of the {name} wrapper are not saved, and evaluation gets others. "
                "Remove it: Canter normalises by itself."
            )
        env = vars(env).get("env")


def plan_workers(
    config: Config, source: Source, obstacle: str | None, cores: int, warn: Warn
) -> Config:
    """`obstacle` is what rules workers out, if anything does."""
    run, settings = config.run, config.algorithm
    if run.workers and obstacle:
        raise CanterError(f"Workers cannot be used with {obstacle}. Leave out workers.")
    if (workers := run.workers) is None:
        worthwhile = (
            source.is_known_to_be_slow
            and settings.rollout_size >= _SMALLEST_ROLLOUT_FOR_WORKERS
            and run.env_backend != "envpool"  # It has threads of its own.
        )
        most = min(cores, settings.num_envs) if worthwhile else 1
        # A single worker gains time only by collecting while the learner learns.
        workers = most if (most > 1 or settings.overlap) and not obstacle else 0
    if settings.overlap and not workers and "overlap" in config.chosen:
        reason = f"they cannot be used with {obstacle}" if obstacle else "workers is 0"
        warn(f"overlap is now off for this run: it needs workers, and {reason}.")
    return config.replace(workers=workers, overlap=settings.overlap and workers > 0)


def open_collector(
    config: Config,
    source: Source,
    steps_done: int,
    guard: Guard,
    console: Console,
    running: Environment | None = None,
) -> tuple[Config, Collector]:
    """A resumed run gets new seeds, which follow from `steps_done`. `running` is used if given."""
    run, copies = config.run, config.algorithm.num_envs
    recipe = Recipe(source, run.env_backend == "envpool", config.algorithm.frame_stack)
    seeds = Purpose.TRAINING.env_seeds(run.seed, copies, steps_done)
    rngs = [
        Purpose.EXPLORATION.rng(run.seed, steps_done, index) for index in range(run.workers or 1)
    ]
    for_pool = recipe, seeds, rngs, run.env_timeout, config.algorithm.overlap
    if run.workers or run.ray:
        try:
            with guard.environment(timed=False):
                return config, WorkerPool(*for_pool, run.ray, console.warn)
        except CannotStartError as error:
            reason = str(error).strip().splitlines()[-1]
            console.warn(f"The environment runs in this process, without workers. {reason}")
    config = config.replace(workers=0, overlap=False)
    with guard.environment():
        environment = recipe.stacking(running) if running else recipe.open(seeds)
        try:
            return config, HostCollector(environment, seeds, rngs[0], guard.heartbeat)
        except BaseException:
            if running is None:
                with suppress(Exception):
                    environment.close()
            raise
