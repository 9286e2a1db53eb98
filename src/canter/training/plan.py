"""Works out every setting that was left to Canter, as a pure function.

Each choice follows from the settings, the spaces and the number of cores, and never from timings,
so that a run can be repeated.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from canter.algorithms.algorithm import create_algorithm
from canter.config.config import Config, all_declarations
from canter.envs.contract import Behavior, Traits
from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.masks import holds_mask
from canter.policy.observations import ObservationReader
from canter.system.console import Warn

# Multiplications in one batch through one network, above which more hardware starts to pay.
_WORK_FOR_THREADS = 5e6
_WORK_FOR_GPU = 1e8
# With fewer steps in a rollout, talking to workers costs more than they save.
_SMALLEST_ROLLOUT_FOR_WORKERS = 128
_ASSUMED_EPISODE_LENGTH = 200
_EVALUATION_EPISODES, _COMPILED_EVALUATION_EPISODES = 10, 50


class Plan(NamedTuple):
    config: Config  # Its device may still be "auto": only JAX can tell whether there is a GPU.
    suits_gpu: bool  # Whether the run takes one, if there is one.
    unused_settings: list[str]  # Those that mean nothing for these spaces.
    warnings: list[str]


def plan(
    config: Config,
    traits: Traits,
    behaviors: Mapping[str, Behavior],
    time_limit: int | None,
    cores: int,
    is_resumed: bool = False,
) -> Plan:
    warnings = list(traits.warnings)
    warn = warnings.append
    if traits.is_only_one and not config.run.eval_every:
        config = config.replace(eval_every=0)
    if traits.is_compiled or config.run.env_backend == "auto":
        config = config.replace(env_backend="compiled" if traits.is_compiled else "gymnasium")
    if traits.keeps_own_time:
        config = config.replace(env_timeout=None)
    config = _with_image_layout(config, behaviors)
    config = with_copies(config, traits)
    config = _with_steps_for_agents(config, behaviors, warn)
    config = _with_workers(config, traits, cores, warn)
    # In a resumed run every setting counts as chosen, and any warning was given at its start.
    config = config.reconciled((lambda _: None) if is_resumed else warn)
    config = _with_intervals(config, traits, time_limit)
    planned = plan_hardware(config, behaviors, cores)
    return planned._replace(warnings=warnings + planned.warnings)


def plan_hardware(config: Config, behaviors: Mapping[str, Behavior], cores: int) -> Plan:
    """The last part of `plan`, for a config whose other settings are already settled."""
    run, settings = config.run, config.algorithm
    architectures = [create_algorithm(config, each).architecture for each in behaviors.values()]
    work = settings.batch_rows * max(
        sum(block.multiplications for block in each.trunk.blocks) for each in architectures
    )
    threads = run.threads or (min(cores, 8) if work > _WORK_FOR_THREADS else 1)
    suits_gpu = work > _WORK_FOR_GPU if run.device == "auto" else run.device == "gpu"
    unused = _unused_settings(architectures)
    warnings = [
        f"{name} has no effect here: it applies only to {need}."
        for name, need in unused.items()
        if name in config.chosen and getattr(settings, name) != getattr(type(settings), name)
    ]
    return Plan(config.replace(threads=threads), suits_gpu, list(unused), warnings)


def with_copies(config: Config, traits: Traits) -> Config:
    """Settle `num_envs`. Where it has to change, a rollout keeps about its size."""
    settings, workers = config.algorithm, config.run.workers or 0
    is_chosen = "num_envs" in config.chosen
    usual = settings.num_envs if is_chosen else traits.usual_copies or settings.num_envs
    wanted = traits.copies or (usual if traits.no_workers else max(usual, workers))
    if wanted == settings.num_envs:
        return config
    if is_chosen:
        rival = f"workers is {workers}"
        if traits.copies:
            rival = f"the {'vector ' if wanted > 1 else ''}environment has {wanted}"
        raise CanterError(f"num_envs is {settings.num_envs}, but {rival}. Leave out num_envs.")
    if "rollout_steps" not in config.chosen:
        config = config.replace(rollout_steps=max(1, settings.rollout_size // wanted))
    return config.replace(num_envs=wanted)


def most_episodes_at_once(config: Config) -> int:
    """In any evaluation on the real environment, which is opened before there is a plan."""
    run = config.run
    periodic = 0 if run.eval_every == 0 else run.eval_episodes or _EVALUATION_EPISODES
    return max(run.final_episodes, periodic)


def _with_image_layout(config: Config, behaviors: Mapping[str, Behavior]) -> Config:
    """Where every array that could be an image is taken for a table, config.yaml says so."""
    own = config.algorithm
    readers = [
        ObservationReader(
            each.observation_space,
            normalize=False,
            image_layout=own.image_layout,
            finds_mask=holds_mask(each.observation_space, each.action_space),
            image_detection=own.image_detection,
        )
        for each in behaviors.values()
    ]
    if any(each.tables for each in readers) and not any(each.images for each in readers):
        return config.replace(image_layout="flat")
    return config


def _with_steps_for_agents(config: Config, behaviors: Mapping[str, Behavior], warn: Warn) -> Config:
    """A copy's agents share its `rollout_steps`, and advantages look no further than each one's."""
    settings, agents = config.algorithm, max(len(each.members) for each in behaviors.values())
    if agents > 1 and "rollout_steps" not in config.chosen:
        return config.replace(rollout_steps=settings.rollout_steps * agents)
    if agents > 1 and not settings.learns_from_replay and settings.rollout_steps < 4 * agents:
        warn(
            f"{agents} agents share rollout_steps of {settings.rollout_steps}, so advantages look "
            "under 4 steps ahead. Raise rollout_steps, or leave it out."
        )
    return config


def _with_workers(config: Config, traits: Traits, cores: int, warn: Warn) -> Config:
    run, settings, obstacle = config.run, config.algorithm, traits.no_workers
    if run.ray and not run.workers:
        raise CanterError("ray puts the workers on a cluster. Say how many, with --workers N.")
    if run.workers and obstacle:
        raise CanterError(f"Workers cannot be used with {obstacle}. Leave out workers.")
    if (workers := run.workers) is None:
        worthwhile = (
            traits.is_slow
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


def _with_intervals(config: Config, traits: Traits, time_limit: int | None) -> Config:
    """When to log and evaluate."""
    run, size = config.run, config.algorithm.rollout_size
    if traits.is_only_one and run.eval_every:
        raise CanterError(
            "eval_every needs an environment of its own, and one that is already made or a Unity "
            "game is the only one. Leave out eval_every, or pass a function that makes the "
            "environment."
        )
    episode_length = time_limit or _ASSUMED_EPISODE_LENGTH
    steps = run.steps or (run.episodes or 1) * episode_length // 2
    eval_episodes = run.eval_episodes or (
        _COMPILED_EVALUATION_EPISODES if traits.is_compiled else _EVALUATION_EPISODES
    )

    def in_rollouts(interval: float) -> int:
        return math.ceil(interval / size) * size

    eval_every, budget = run.eval_every, run.eval_budget
    if eval_every is None:
        eval_every = in_rollouts(steps / 20)
        # Compiled evaluation is nearly free. An off-policy step also pays for a gradient step, and
        # a run with a target can stop only at an evaluation, so those may spend more.
        may_spend = config.algorithm.learns_from_replay or run.target_return is not None
        budget = budget or (None if traits.is_compiled else 0.5 if may_spend else 0.1)
    log_every = run.log_every or in_rollouts(min(steps / 100, 100_000))
    return config.replace(
        eval_every=eval_every, eval_budget=budget, eval_episodes=eval_episodes, log_every=log_every
    )


def _unused_settings(architectures: Sequence[Architecture]) -> dict[str, str]:
    """Each with what it needs."""
    is_met = {
        "continuous actions": any(each.actions.continuous_size for each in architectures),
        "discrete actions": any(each.actions.branches for each in architectures),
        "images": any(each.observations.images for each in architectures),
    }
    needs = {name: own.needs for name, own in all_declarations().items()}
    return {name: need for name, need in needs.items() if need and not is_met.get(need, True)}
