"""The most steps a second that this machine allows a workload, whatever the library."""

import time
from itertools import pairwise

import gymnasium
import numpy as np

from benchmarks.speed.workloads import Workload
from benchmarks.tasks.cheap import Thermostat
from canter.config.off_policy import SACSettings, TD3Settings
from canter.config.on_policy import PPOSettings
from canter.learning.critics.distributional import ATOMS, LAYERS

_DEFAULTS = {"ppo": PPOSettings, "td3": TD3Settings, "sac": SACSettings}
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
    settings = vars(_DEFAULTS[workload.settings["algo"]]()) | workload.settings

    def training(layers: tuple[int, ...]) -> int:
        return 3 * sum(layers) - layers[0]

    def network(*widths: int) -> tuple[int, ...]:
        return tuple(a * b for a, b in pairwise(widths))

    if "NoFrameskip" in workload.env:
        return sum(_NATURE) + settings["epochs"] * training(_NATURE)
    if workload.env.endswith(":Catch"):  # An actor and a critic.
        return 2 * (sum(_SMALL) + settings["epochs"] * training(_SMALL))
    with (
        Thermostat()
        if workload.env.endswith(":Thermostat")
        else gymnasium.make(workload.env) as env
    ):
        seen, actions = map(gymnasium.spaces.flatdim, (env.observation_space, env.action_space))
    hidden, algo = settings["hidden"], workload.settings["algo"]
    actor = network(seen, *hidden, actions * (2 if algo == "sac" else 1))
    if algo == "ppo":
        both = (actor, network(seen, *hidden, 1))
        return sum(sum(each) + settings["epochs"] * training(each) for each in both)
    if algo == "td3":
        critic = network(seen + actions, *hidden, 1)
        targets, critics = sum(actor) + 2 * sum(critic), 2 * training(critic)
        delayed, updates = training(actor) + 2 * sum(critic), 1
    else:  # SAC's hidden layers take the pairs (s, a) and (s', a') together.
        critic = network(seen + actions, *[settings["critic_width"]] * LAYERS, len(ATOMS))
        rows = (*(2 * layer for layer in critic[:-1]), critic[-1])
        targets, critics = sum(actor) + 2 * sum(rows), 2 * training(rows)
        delayed, updates = training(actor) + 4 * sum(critic), 2  # As in any short run.
    # The actor learns on every second update.
    return sum(actor) + updates * settings["batch_size"] * (targets + critics + delayed / 2)


def bound(workload: Workload) -> float:
    if workload.bound == "products":
        return product_rate() / multiplications(workload)
    cores = workload.workers or 1
    return cores * environment_rate(workload.env)
