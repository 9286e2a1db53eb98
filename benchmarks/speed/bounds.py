"""The most steps a second that this machine allows a workload, whatever the library."""

import time
from itertools import pairwise

import gymnasium
import numpy as np

from benchmarks.speed.workloads import Workload
from canter.config.on_policy import PPOSettings

# The Nature network's layers, in multiplications for one 4×84×84 picture.
_NATURE = (20 * 20 * 256 * 32, 9 * 9 * 512 * 64, 7 * 7 * 576 * 64, 3136 * 512, 512 * 7)
# The default network's, for one 10×10×4 picture.
_SMALL = (8 * 8 * 36 * 32, 6 * 6 * 288 * 32, 1152 * 128, 128 * 64, 64 * 64, 64 * 2)


def product_rate() -> float:
    """Multiply-adds a second in large float32 matrix products, on all cores."""
    left = np.ones((2048, 2048), np.float32)
    seconds = []
    for _ in range(7):
        started = time.perf_counter()
        left @ left
        seconds.append(time.perf_counter() - started)
    return len(left) ** 3 / float(np.median(seconds))


def environment_rate(env_id: str) -> float:
    """Of one copy on one core, with a fixed action."""
    with gymnasium.make(env_id, disable_env_checker=True) as env:
        env.reset(seed=0)
        actions = [env.action_space.sample() for _ in range(1000)]
        steps, started = 0, time.perf_counter()
        while (seconds := time.perf_counter() - started) < 1:
            for action in actions:
                if any(env.step(action)[2:4]):
                    env.reset()
            steps += len(actions)
    return steps / seconds


def multiplications(workload: Workload) -> float:
    """For each step. Training a network costs a forward pass, the weights' gradient, and the
    inputs' gradient in every layer but the first."""
    settings = workload.settings

    def training(layers: tuple[int, ...]) -> int:
        return 3 * sum(layers) - layers[0]

    if "NoFrameskip" in workload.env:
        return sum(_NATURE) + settings["epochs"] * training(_NATURE)
    if workload.env.endswith(":Catch"):  # An actor and a critic.
        return 2 * (sum(_SMALL) + PPOSettings.epochs * training(_SMALL))
    with gymnasium.make(workload.env) as env:
        seen, actions = env.observation_space.shape[0], env.action_space.shape[0]

    def network(inputs: int, outputs: int) -> tuple[int, ...]:
        return tuple(a * b for a, b in pairwise((inputs, *settings["hidden"], outputs)))

    actor = network(seen, actions)
    if settings["algo"] == "ppo":
        both = (actor, network(seen, 1))
        return sum(sum(each) + settings["epochs"] * training(each) for each in both)
    critic = network(seen + actions, 1)
    targets, critics = sum(actor) + 2 * sum(critic), 2 * training(critic)
    delayed = training(actor) + 2 * sum(critic)  # On every second step.
    return sum(actor) + settings["batch_size"] * (targets + critics + delayed / 2)


def bound(workload: Workload) -> float:
    if workload.bound == "products":
        return product_rate() / multiplications(workload)
    cores = workload.workers or 1
    return cores * environment_rate(workload.env)
