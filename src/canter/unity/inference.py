"""`--inference`: plays a run's last policies until it is stopped, and writes nothing. No JAX."""

from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np

from canter.config.seeds import Purpose
from canter.envs.contract import check_spaces
from canter.envs.unity.connection import GameLostError
from canter.envs.unity.environment import UnityEnvironment
from canter.errors import CanterError
from canter.policy.policy import Policy
from canter.runs.folder import load
from canter.system.console import Console
from canter.system.guard import Guard
from canter.unity.curriculum import Curriculum
from canter.unity.read_config import UnityConfig
from canter.unity.results import Results, is_own
from canter.unity.summaries import describe_rewards


def play(configuration: UnityConfig, console: Console, guard: Guard) -> Path:
    """Returns the run's folder, if the Editor leaves Play mode."""
    env, earlier = configuration.env, configuration.earlier_path
    path = earlier if earlier and not is_own(configuration.run_path) else configuration.run_path
    results = Results.existing(path, "--inference")
    samplers = Curriculum(configuration.parameters, results.read_lessons()).samplers()
    environment = UnityEnvironment(env, configuration.engine, samplers, console)
    policies: dict[str, Policy] = {}
    steps: dict[str, int] = defaultdict(int)
    rewards: dict[str, list[float]] = defaultdict(list)
    environment.on_returns = lambda name, own_returns: rewards[name].extend(own_returns)
    rng = Purpose.USER_EVALUATION.rng(env.seed)

    def act(name: str, observation: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        trainer = configuration.behavior(name)
        if name not in policies:
            if results.folder(name) is None:
                raise CanterError(
                    f"{path} has no policy for the behaviour {name!r}. Train it first."
                )
            policies[name] = load(results.folder_path(name), "last")
            check_spaces(policies[name]._architecture, environment.behaviors[name], "the game")
            console.say(f"Playing {name} from {path}. Ctrl-C stops.")
        steps[name] += len(observation[0])
        if steps[name] % trainer.settings.summary_freq < len(observation[0]):
            console.say(f"{name}: step {steps[name]:,}, {describe_rewards(rewards.pop(name, []))}")
        # As in the exported model, TD3 plays without its exploration noise.
        is_deterministic = trainer.network.deterministic or trainer.settings.trainer_type == "td3"
        return policies[name]._decide(observation, is_deterministic, rng)

    try:
        with closing(environment), guard.environment():
            latest = environment.reset([env.seed + index for index in range(env.num_envs)])
            while True:
                asking = {name: step.requests for name, step in latest.items() if step.requests}
                latest = environment.step({n: act(n, own.observation) for n, own in asking.items()})
    except GameLostError as error:
        console.say(str(error))
    return path
