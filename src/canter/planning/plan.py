"""Works out every setting that was left to Canter.

Each choice follows from the settings, the spaces and the machine, and never from timings,
so that a run can be repeated.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from canter.algorithms import create_algorithm
from canter.config.common import AlgorithmSettings
from canter.config.config import Config, all_declarations
from canter.config.declaration import declarations
from canter.config.off_policy import PLAIN_SAC
from canter.config.settings import RunSettings
from canter.envs.contract import Behavior, Traits
from canter.errors import CanterError
from canter.native import library
from canter.planning.defaults import Spaces, with_suited_defaults
from canter.planning.features import check_combinations
from canter.planning.requirements import check_requirements, doubts_about_bounds
from canter.policy.actions import ActionWriter
from canter.policy.architecture import Architecture
from canter.policy.masks import holds_mask
from canter.policy.observations import ObservationReader
from canter.policy.set_settings import SetSettings
from canter.system.console import Warn

# Multiplications in one batch through one network, above which more hardware starts to pay.
_WORK_FOR_JAX_THREADS = 5e6
_WORK_FOR_GPU = 1e8
_MOST_THREADS = 8
# With fewer steps in a rollout, talking to workers costs more than they save.
_SMALLEST_ROLLOUT_FOR_WORKERS = 128
_ASSUMED_EPISODE_LENGTH = 200
_BETWEEN_GAME_EVALUATIONS = 500_000
_EVALUATION_EPISODES, _COMPILED_EVALUATION_EPISODES = 10, 50


class Plan(NamedTuple):
    config: Config  # Its device may still be "auto": only JAX can tell whether there is a GPU.
    suits_gpu: bool  # Whether the run should use a GPU, if there is one.
    unused_settings: list[str]  # Settings that have no effect with these spaces.
    warnings: list[str]
    # Whether JAX needs the run's threads. If not they are the kernels' alone, and change no result.
    threads_in_jax: bool


def plan(
    config: Config,
    traits: Traits,
    behaviors: Mapping[str, Behavior],
    time_limit: int | None,
    cores: int,
    is_resumed: bool = False,
) -> Plan:
    warnings: list[str] = []
    warn = warnings.append
    config = _without_forced_copies(config, traits)
    check_requirements(config, traits, behaviors)
    if traits.is_only_one and not traits.has_held_out and not config.run.eval_every:
        config = config.replace(eval_every=0)
    if traits.is_compiled or config.run.env_backend == "auto":
        config = config.replace(env_backend="compiled" if traits.is_compiled else "gymnasium")
    if traits.keeps_own_time:
        config = config.replace(env_timeout=None)
    readers = _readers(config, behaviors)
    traits = traits._replace(has_sets=any(reader.layout.sets for reader in readers))
    spaces = Spaces.of(readers, [ActionWriter(own.action_space) for own in behaviors.values()])
    if any(reader.tables for reader in readers) and not spaces.has_images:
        config = config.replace(image_layout="flat")
    asks_for_auto = "gamma" in config.from_user and config.algorithm.gamma == "auto"
    config = with_suited_defaults(config, spaces, traits)
    if asks_for_auto and (gamma := config.algorithm.gamma) != "auto":
        warn(f"gamma is {gamma} here: with these features, auto is that fixed number.")
    limits = check_combinations(config, traits)
    warnings += [] if is_resumed else [*limits, *doubts_about_bounds(behaviors)]
    config = with_copies(config, traits)
    config = config if traits.is_compiled else _with_steps_for_agents(config, behaviors, warn)
    config = _with_workers(config, traits, cores, warn)
    # In a resumed run every setting counts as chosen, and any warning was given at its start.
    config = config.reconciled((lambda _: None) if is_resumed else warn)
    config = _with_intervals(config, traits, time_limit)
    if traits.teams and config.run.has_opponents:
        config = _in_whole_rounds(config, traits.teams)
    config = _in_whole_rounds(config, traits.copies or 1)
    planned = plan_hardware(config, behaviors, cores, traits.has_encoder)
    return planned._replace(warnings=warnings + planned.warnings)


def plan_hardware(
    config: Config, behaviors: Mapping[str, Behavior], cores: int, has_encoder: bool = False
) -> Plan:
    """Choose the threads and the device, for a config whose other settings are settled."""
    run, settings = config.run, config.algorithm
    algorithms = [create_algorithm(config, behavior) for behavior in behaviors.values()]
    architectures = [algorithm.architecture for algorithm in algorithms]
    work = settings.batch_rows * max(algorithm.multiplications for algorithm in algorithms)
    in_jax = has_encoder or not (run.kernels and run.device != "gpu" and library.supported())
    # Workers and games wait while the learner learns, unless they overlap with it.
    free = cores - (run.workers or 0) if settings.overlap and not run.ray else cores
    threads_pay = not in_jax or work > _WORK_FOR_JAX_THREADS
    threads = run.threads or (max(1, min(free, _MOST_THREADS)) if threads_pay else 1)
    suits_gpu = work > _WORK_FOR_GPU if run.device == "auto" else run.device == "gpu"
    unused = _unused_settings(architectures, run.demonstrations is not None)
    warnings = [
        f"{name} has no effect here: it applies only to {need}."
        for name, need in unused.items()
        if name in config.from_user and not _is_a_default(settings, name)
    ]
    return Plan(config.replace(threads=threads), suits_gpu, list(unused), warnings, in_jax)


def _is_a_default(settings: AlgorithmSettings, name: str) -> bool:
    """A run's config.yaml has every setting, so these come back without anyone asking for them."""
    declared = declarations(type(settings))[name]
    value = getattr(settings, name)
    is_off = value is False  # As presets have it, whatever the spaces are.
    return is_off or value in (declared.default, PLAIN_SAC.get(name, ...))


def _without_forced_copies(config: Config, traits: Traits) -> Config:
    """Giving the number of copies that the run has anyway leaves its rollouts as they would be."""
    default, name = config.preset_copies or type(config.algorithm)().num_envs, {"num_envs"}
    workers = 0 if traits.no_workers else config.run.workers or 0
    forced = traits.copies or traits.usual_copies or max(default, workers)
    is_open = config.algorithm.num_envs == forced and "rollout_steps" not in config.from_user
    has_own_default = traits.takes_turns and config.run.has_opponents
    if not (is_open and name <= config.from_user) or has_own_default:
        return config
    unsaid = replace(config, from_user=config.from_user - name, explicit=config.explicit - name)
    return unsaid.replace(num_envs=default)


def with_copies(config: Config, traits: Traits) -> Config:
    """Settle `num_envs`. Where it has to change, a rollout keeps about its size."""
    settings, workers = config.algorithm, config.run.workers or 0
    is_chosen = "num_envs" in config.from_user
    default = settings.num_envs if is_chosen else traits.usual_copies or settings.num_envs
    wanted = traits.copies or (default if traits.no_workers else max(default, workers))
    if wanted == settings.num_envs:
        return config
    if is_chosen:
        conflict = f"workers is {workers}"
        if traits.copies:
            conflict = f"the {'vector ' if wanted > 1 else ''}environment has {wanted}"
        raise CanterError(f"num_envs is {settings.num_envs}, but {conflict}. Leave out num_envs.")
    if "rollout_steps" not in config.from_user:
        config = config.replace(rollout_steps=max(1, settings.rollout_size // wanted))
    return config.replace(num_envs=wanted)


def most_episodes_at_once(config: Config) -> int:
    """Return the most episodes in any evaluation on the real environment. Needs no plan."""
    run = config.run
    periodic = 0 if run.eval_every == 0 else run.eval_episodes or _EVALUATION_EPISODES
    return max(run.final_episodes, periodic)


def turn_steps(run: RunSettings) -> int:
    """For a Unity game in `canter.train`, which has none of ML-Agents' settings."""
    return 5 * run.pool_every if run.pool_every else max(1, (run.steps or 1_000_000) // 10)


def evaluates_compiled(traits: Traits, time_limit: int | None) -> bool:
    """Compiled code cannot judge how long to wait for an episode, so it needs a time limit."""
    is_alone = not (traits.has_held_out or traits.has_teams)
    return traits.is_compiled and is_alone and time_limit is not None


def _readers(config: Config, behaviors: Mapping[str, Behavior]) -> list[ObservationReader]:
    settings = config.algorithm
    return [
        ObservationReader(
            behavior.observation_space,
            normalize=False,
            image_layout=settings.image_layout,
            finds_mask=holds_mask(behavior.observation_space, behavior.action_space),
            layout=SetSettings.of(settings).layout(
                behavior.observation_space, behavior.action_space
            ),
        )
        for behavior in behaviors.values()
    ]


def _with_steps_for_agents(config: Config, behaviors: Mapping[str, Behavior], warn: Warn) -> Config:
    """Scale the default `rollout_steps` by the number of agents, which share it in each copy."""
    settings = config.algorithm
    agents = max(len(behavior.members) for behavior in behaviors.values())
    if agents > 1 and "rollout_steps" not in config.from_user:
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
    if settings.overlap and not workers and "overlap" in config.from_user:
        reason = f"they cannot be used with {obstacle}" if obstacle else "workers is 0"
        warn(f"overlap is now off for this run: it needs workers, and {reason}.")
    return config.replace(workers=workers, overlap=settings.overlap and workers > 0)


def _with_intervals(config: Config, traits: Traits, time_limit: int | None) -> Config:
    """Settle how often to log and to evaluate."""
    run, size = config.run, config.algorithm.rollout_size
    is_compiled = evaluates_compiled(traits, time_limit)
    if traits.is_only_one and run.eval_every and not traits.has_held_out:
        raise CanterError(
            "eval_every needs an environment of its own, and one that is already made or a Unity "
            "game is the only one. Leave out eval_every, or pass a function that makes the "
            "environment."
        )
    episode_length = time_limit or _ASSUMED_EPISODE_LENGTH
    steps = run.steps or (run.episodes or 1) * episode_length // 2
    eval_episodes = run.eval_episodes or (
        _COMPILED_EVALUATION_EPISODES if is_compiled else _EVALUATION_EPISODES
    )

    def in_rollouts(interval: float) -> int:
        return math.ceil(interval / size) * size

    eval_every, budget = run.eval_every, run.eval_budget
    if eval_every is None:
        # Python plays a compiled game's evaluations, each of which costs as much as many steps.
        least = _BETWEEN_GAME_EVALUATIONS if config.algorithm.compiles_games else 0
        eval_every = in_rollouts(max(steps / 20, least))
        # Compiled evaluation is nearly free. An off-policy step also pays for a gradient step, and
        # a run with a target can stop only at an evaluation, so those may spend more.
        # With limits, training is steered by them.
        settings = config.algorithm
        may_spend = (
            settings.learns_from_replay or settings.has_limits or run.target_return is not None
        )
        budget = budget or (None if is_compiled else 0.5 if may_spend else 0.1)
    log_every = run.log_every or in_rollouts(min(steps / 100, 100_000))
    if run.has_pool:
        config = config.replace(pool_every=run.pool_every or in_rollouts(steps / 20))
    return config.replace(
        eval_every=eval_every, eval_budget=budget, eval_episodes=eval_episodes, log_every=log_every
    )


def _in_whole_rounds(config: Config, size: int) -> Config:
    """A score's episodes take each team in turn, or each copy of a vector environment. Those may
    differ, and count alike only in whole rounds."""
    names = {"final_episodes", "eval_episodes"} - config.explicit
    return config.replace(**{name: -(-getattr(config.run, name) // size) * size for name in names})


def _unused_settings(
    architectures: Sequence[Architecture], has_demonstrations: bool
) -> dict[str, str]:
    """Map each setting that has no effect here to what it needs, such as "images"."""
    is_met = {
        "demonstrations": has_demonstrations,
        "continuous actions": any(net.actions.continuous_size for net in architectures),
        "discrete actions": any(net.actions.branches for net in architectures),
        "images": any(net.observations.images for net in architectures),
        "sets": any(net.set_layout.sets for net in architectures),
        "a Sequence or a Graph": any(
            own.is_packed for net in architectures for own in net.set_layout.sets
        ),
    }
    needs = {name: declaration.needs for name, declaration in all_declarations().items()}
    return {name: need for name, need in needs.items() if need and not is_met.get(need, True)}
