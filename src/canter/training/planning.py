"""Checks settings against each other, and works out those that were left to Canter.

Every choice follows from settings and spaces, never from timings, so that a run can be repeated.
"""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise

from canter.config.config import Config
from canter.config.settings import OffPolicySettings, OnPolicySettings, PPOSettings
from canter.errors import CanterError
from canter.policy.architecture import Architecture

Warn = Callable[[str], None]

# Multiplications in one batch through one network, above which more hardware starts to pay.
_WORK_FOR_THREADS = 5e6
_WORK_FOR_GPU = 1e8
_ASSUMED_EPISODE_LENGTH = 200


def reconcile(config: Config, warn: Warn) -> Config:
    """Refuse settings that contradict each other. A default gives way to what the user chose."""
    settings, size = config.algorithm, config.algorithm.rollout_size
    rollout = f"{size:,} steps (num_envs × rollout_steps)"
    for name, condition in config.without_effect().items():
        if name in config.chosen:
            warn(f"{name} has no effect here: it applies only where {condition}.")

    if isinstance(settings, PPOSettings):
        if settings.batch_size > size:
            if "batch_size" in config.chosen:
                raise CanterError(
                    f"batch_size is {settings.batch_size:,}, but a rollout has only {rollout}. "
                    "Lower batch_size, or raise one of those."
                )
            config = config.replace(batch_size=size)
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

    if isinstance(settings, OffPolicySettings):
        steps = config.run.steps
        if settings.buffer_size < size:
            raise CanterError(
                f"buffer_size is {settings.buffer_size:,}, which cannot hold one rollout of "
                f"{rollout}. Raise buffer_size, or lower one of those."
            )
        if steps is not None and settings.warmup_steps >= steps:
            warn(
                f"Nothing will be learned: all {steps:,} steps fall within the "
                f"{settings.warmup_steps:,} of warmup_steps. Raise steps or lower warmup_steps."
            )
    return config


def warn_of_unused(config: Config, architectures: Iterable[Architecture], warn: Warn) -> None:
    """Settings that the user changed, but that mean nothing for these spaces."""
    settings = config.algorithm
    if isinstance(settings, OnPolicySettings) and not any(
        architecture.actions.continuous_size for architecture in architectures
    ):
        for name in ("initial_std", "state_dependent_std"):
            if name in config.chosen and getattr(settings, name) != getattr(type(settings), name):
                warn(f"{name} has no effect here: it applies only to continuous actions.")


def plan_intervals(config: Config, time_limit: int | None) -> Config:
    """When to log and evaluate. `env_backend` has been decided by now."""
    run, size = config.run, config.algorithm.rollout_size
    compiled = run.env_backend == "compiled"
    episode_length = time_limit or _ASSUMED_EPISODE_LENGTH
    steps = run.steps or (run.episodes or 1) * episode_length // 2
    eval_episodes = run.eval_episodes or (50 if compiled else 10)

    def in_rollouts(interval: float) -> int:
        return math.ceil(interval / size) * size

    eval_every = run.eval_every
    if eval_every is None:
        # Training steps between evaluations for each step that one can take. Compiled evaluation
        # is batched and nearly free, and an off-policy step pays for a whole gradient step too.
        ratio = 0.25 if compiled else 10
        ratio /= 5 if isinstance(config.algorithm, OffPolicySettings) else 1
        interval = max(steps / 20, ratio * eval_episodes * episode_length)
        if run.target_return is not None:
            interval = min(interval, steps / 20)  # A run can only stop where it looks.
        eval_every = in_rollouts(min(interval, steps))
    log_every = run.log_every or in_rollouts(min(steps / 100, 100_000))
    return config.replace(eval_every=eval_every, eval_episodes=eval_episodes, log_every=log_every)


def threads_for(config: Config, architectures: Iterable[Architecture], cores: int) -> int:
    if config.run.threads:
        return config.run.threads
    return min(cores, 8) if _work(config, architectures) > _WORK_FOR_THREADS else 1


def device_for(config: Config, architectures: Iterable[Architecture], has_gpu: bool) -> str:
    if config.run.device != "auto":
        return config.run.device
    return "gpu" if has_gpu and _work(config, architectures) > _WORK_FOR_GPU else "cpu"


def _work(config: Config, architectures: Iterable[Architecture]) -> int:
    batch_size = getattr(config.algorithm, "batch_size", config.algorithm.rollout_size)
    return batch_size * max(
        sum(left * right for left, right in pairwise((each.observations.vector_size, *each.hidden)))
        for each in architectures
    )
