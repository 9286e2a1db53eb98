"""Checks settings against each other, and works out those that were left to Canter.

Every choice follows from settings and spaces, never from timings, so that a run can be repeated.
"""

import math
from collections.abc import Mapping, Sequence

from canter.config.config import Config
from canter.config.settings import OffPolicySettings, PPOSettings
from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.masks import holds_mask
from canter.policy.observations import ObservationReader
from canter.system.console import Warn

# Multiplications in one batch through one network, above which more hardware starts to pay.
_WORK_FOR_THREADS = 5e6
_WORK_FOR_GPU = 1e8
_ASSUMED_EPISODE_LENGTH = 200
_EVALUATION_EPISODES, _COMPILED_EVALUATION_EPISODES = 10, 50


def reconcile(config: Config, warn: Warn) -> Config:
    """Refuse settings that contradict each other. A default gives way to what the user chose."""
    settings, size = config.algorithm, config.algorithm.rollout_size
    rollout = f"{size:,} steps (num_envs × rollout_steps)"
    for name, condition in config.without_effect().items():
        if name in config.chosen:
            warn(f"{name} has no effect here: it applies only where {condition}.")

    if isinstance(settings, PPOSettings):
        if "batch_size" not in config.chosen:
            # The nearest that leaves out less than one row for each minibatch.
            config = config.replace(batch_size=size // max(1, round(size / settings.batch_size)))
        elif settings.batch_size > size:
            raise CanterError(
                f"batch_size is {settings.batch_size:,}, but a rollout has only {rollout}. "
                "Lower batch_size, or raise one of those."
            )
        elif remainder := size % settings.batch_size:
            warn(
                f"batch_size {settings.batch_size} does not divide a rollout of {rollout}, so "
                f"each epoch leaves out {remainder} of them at random."
            )
        if settings.shared_trunk and settings.critic_epochs not in (None, settings.epochs):
            raise CanterError(
                "critic_epochs cannot differ from epochs with shared_trunk, where training the "
                "critic moves the actor. Leave out one of the two."
            )

    if isinstance(settings, OffPolicySettings) and settings.buffer_size < size:
        raise CanterError(
            f"buffer_size is {settings.buffer_size:,}, which cannot hold one rollout of "
            f"{rollout}. Raise buffer_size, or lower one of those."
        )
    return config


def plan_images(config: Config, behaviors: Mapping[str, Behavior]) -> Config:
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


def warn_of_unused(config: Config, architectures: Sequence[Architecture], warn: Warn) -> None:
    """Settings that the user changed, but that mean nothing for these spaces."""
    settings = config.algorithm
    for name, need in unused_settings(architectures).items():
        if name in config.chosen and getattr(settings, name) != getattr(type(settings), name):
            warn(f"{name} has no effect here: it applies only to {need}.")


def unused_settings(architectures: Sequence[Architecture]) -> dict[str, str]:
    """Each with what it needs."""
    needs = {
        "continuous actions": (
            any(each.actions.continuous_size for each in architectures),
            (
                "initial_std",
                "state_dependent_std",
                "action_scale",
                "average_entropy",
                "continuous_entropy_target",
            ),
        ),
        "images": (any(each.observations.images for each in architectures), ("image_encoder",)),
        "discrete actions": (
            any(each.actions.branches for each in architectures),
            ("discrete_entropy_target",),
        ),
    }
    return {name: need for need, (is_met, names) in needs.items() if not is_met for name in names}


def most_episodes_at_once(config: Config) -> int:
    """In any evaluation on the real environment. This is asked before `plan_intervals`."""
    run = config.run
    periodic = 0 if run.eval_every == 0 else run.eval_episodes or _EVALUATION_EPISODES
    return max(run.final_episodes, periodic)


def plan_intervals(config: Config, time_limit: int | None) -> Config:
    """When to log and evaluate. `env_backend` has been decided by now."""
    run, size = config.run, config.algorithm.rollout_size
    compiled = run.env_backend == "compiled"
    episode_length = time_limit or _ASSUMED_EPISODE_LENGTH
    steps = run.steps or (run.episodes or 1) * episode_length // 2
    eval_episodes = run.eval_episodes or (
        _COMPILED_EVALUATION_EPISODES if compiled else _EVALUATION_EPISODES
    )

    def in_rollouts(interval: float) -> int:
        return math.ceil(interval / size) * size

    eval_every, budget = run.eval_every, run.eval_budget
    if eval_every is None:
        eval_every = in_rollouts(steps / 20)
        # Compiled evaluation is nearly free. An off-policy step also pays for a gradient step, and
        # a run with a target can stop only where it looks, so those may spend more.
        is_costly = isinstance(config.algorithm, OffPolicySettings) or run.target_return is not None
        budget = budget or (None if compiled else 0.5 if is_costly else 0.1)
    log_every = run.log_every or in_rollouts(min(steps / 100, 100_000))
    return config.replace(
        eval_every=eval_every, eval_budget=budget, eval_episodes=eval_episodes, log_every=log_every
    )


def threads_for(config: Config, architectures: Sequence[Architecture], cores: int) -> int:
    if config.run.threads:
        return config.run.threads
    return min(cores, 8) if _work(config, architectures) > _WORK_FOR_THREADS else 1


def device_for(config: Config, architectures: Sequence[Architecture], has_gpu: bool) -> str:
    if config.run.device != "auto":
        return config.run.device
    return "gpu" if has_gpu and _work(config, architectures) > _WORK_FOR_GPU else "cpu"


def _work(config: Config, architectures: Sequence[Architecture]) -> int:
    batch_size = getattr(config.algorithm, "batch_size", config.algorithm.rollout_size)
    return batch_size * max(architecture.multiplications for architecture in architectures)
