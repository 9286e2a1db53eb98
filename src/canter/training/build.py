"""From a plan to algorithms that are ready to learn. Every way to train starts here."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from canter.config.config import Config
from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.hardware import jax_setup
from canter.hardware.precision import settle_arithmetic
from canter.hardware.ram import check_gpu_ram, check_ram
from canter.learning.algorithm import Algorithm, create_algorithm
from canter.planning.plan import Plan
from canter.system.console import Warn


def build_algorithms(
    planned: Plan, behaviors: Mapping[str, Behavior], encoder: Any, most_steps: float, warn: Warn
) -> tuple[Config, dict[str, Algorithm]]:
    """Start JAX. Return the config, with its threads, device, kernels and precision settled, and
    an algorithm for each behaviour."""
    for warning in planned.warnings:
        warn(warning)
    config = planned.config
    if encoder is not None and config.algorithm.critic_observations:
        raise CanterError(
            "critic_observations cannot be used with your own encoder, which reads the whole "
            "observation for both networks. Leave out one of them."
        )
    sized = dataclasses.replace(config, algorithm=config.algorithm.for_at_most(most_steps))
    # The user's encoder is added later, since tracing it would start JAX too early.
    algorithms = {name: create_algorithm(sized, behavior) for name, behavior in behaviors.items()}
    check_ram(algorithms.values())

    threads = jax_setup.start(config.run.threads or 1)
    if threads != config.run.threads and "threads" in config.from_user:
        warn(
            f"threads is {config.run.threads}, but JAX has already started in this process with "
            f"{threads}. Train in a new process to change that."
        )
    device = config.run.device
    if device == "auto":
        takes_gpu = jax_setup.has_gpu() and (planned.suits_gpu or not jax_setup.has_cpu())
        device = "gpu" if takes_gpu else "cpu"
    if device == "gpu":
        check_gpu_ram(algorithms.values(), jax_setup.find_device(device))
    config = config.replace(threads=threads, device=device)
    architectures = [each.architecture.with_encoder(encoder) for each in algorithms.values()]
    config, arithmetic = settle_arithmetic(config, architectures, warn)
    return config, {
        name: create_algorithm(sized, behavior, encoder, arithmetic)
        for name, behavior in behaviors.items()
    }
