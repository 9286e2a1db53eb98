"""Makes the algorithms for a task and readies JAX for them. `train` and `Agent` both start here."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from canter.algorithms.a2c import A2C
from canter.algorithms.algorithm import Algorithm, Task
from canter.algorithms.ppo import PPO
from canter.algorithms.sac import SAC
from canter.algorithms.td3 import TD3
from canter.config.config import Config
from canter.config.settings import OffPolicySettings
from canter.envs.contract import Behavior
from canter.system.console import Warn
from canter.system.machine import available_cores
from canter.training import jax_setup, plan
from canter.training.ram import check_gpu_memory, check_memory

ALGORITHMS: dict[str, type[Algorithm]] = {"ppo": PPO, "a2c": A2C, "td3": TD3, "sac": SAC}


def build_algorithms(
    config: Config,
    behaviors: Mapping[str, Behavior],
    encoder: Any,
    most_steps: float,
    warn: Warn,
) -> tuple[Config, dict[str, Algorithm]]:
    """Returns the config with threads and device decided, and an algorithm for each behaviour."""
    # First without the user's encoder, since to trace that would start JAX too early.
    algorithms = create_algorithms(config, behaviors, None, most_steps)
    architectures = [algorithm.architecture for algorithm in algorithms.values()]
    plan.warn_of_unused(config, architectures, warn)
    check_memory(algorithms.values())

    wanted = plan.threads_for(config, architectures, available_cores())
    threads = jax_setup.start(wanted)
    if threads != wanted and config.run.threads:
        warn(
            f"threads is {wanted}, but JAX has already started in this process with {threads}. "
            "Train in a new process to change that."
        )
    device = plan.device_for(config, architectures, jax_setup.has_gpu())
    if config.run.device == "auto" and jax_setup.has_gpu() and not jax_setup.has_cpu():
        device = "gpu"
    if device == "gpu":
        check_gpu_memory(algorithms.values(), jax_setup.find_device(device))
    config = config.replace(threads=threads, device=device)
    if encoder is not None:
        algorithms = create_algorithms(config, behaviors, encoder, most_steps)
    return config, algorithms


def create_algorithms(
    config: Config, behaviors: Mapping[str, Behavior], encoder: Any, most_steps: float
) -> dict[str, Algorithm]:
    settings, kind = config.algorithm, ALGORITHMS[config.run.algo]
    if isinstance(settings, OffPolicySettings):
        # A buffer needs no more room than the run has steps.
        room = int(min(settings.buffer_size, most_steps))
        settings = dataclasses.replace(settings, buffer_size=room)
    return {name: kind.create(settings, Task(each, encoder)) for name, each in behaviors.items()}
