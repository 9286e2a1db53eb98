"""`--inference`: plays a run's last policies until it is stopped, and writes nothing. No JAX."""

from collections import defaultdict
from contextlib import closing
from pathlib import Path

from canter.config.seeds import Purpose
from canter.envs.unity.connection import GameLostError
from canter.envs.unity.environment import UnityEnvironment
from canter.errors import CanterError
from canter.evaluation.play import play
from canter.policy.policy import Policy
from canter.runs.folder import load
from canter.system.console import Console
from canter.system.guard import Guard
from canter.unity.curriculum import Curriculum
from canter.unity.read_config import UnityConfig
from canter.unity.results import Results, is_unity_run
from canter.unity.summaries import describe_rewards


def infer(configuration: UnityConfig, console: Console, guard: Guard) -> Path:
    """Play until Ctrl-C, or until the Editor leaves Play mode. Return the run's folder."""
    env, run_path, earlier = configuration.env, configuration.run_path, configuration.earlier_path
    path = earlier if earlier and not is_unity_run(run_path) else run_path
    results = Results.existing(path, "--inference")
    samplers = Curriculum(configuration.parameters, results.read_lessons()).samplers()
    environment = UnityEnvironment(env, configuration.engine, samplers, console)
    steps: dict[str, int] = defaultdict(int)
    rewards: dict[str, list[float]] = defaultdict(list)
    environment.on_returns = lambda name, returns: rewards[name].extend(
        each.own for each in returns
    )
    rng = Purpose.USER_EVALUATION.rng(env.seed)

    def policy_for(name: str) -> Policy:
        deterministic = configuration.behavior(name).network.deterministic
        if results.folder(name) is None:
            raise CanterError(f"{path} has no policy for the behaviour {name!r}. Train it first.")
        policy = load(results.folder_path(name), "last")
        console.say(f"Playing {name} from {path}. Ctrl-C stops.")
        # As in the exported model, a policy such as TD3's plays without its exploration noise.
        return policy._forced(deterministic or policy._architecture.output.is_deterministic)

    seeds = [env.seed + index for index in range(env.num_envs)]
    try:
        with closing(environment), guard.environment():
            for latest in play(environment, seeds, policy_for, rng, "the game", once=False):
                for name, step in latest.items():
                    count = len(step.requests.agents) if step.requests else 0
                    steps[name] += count
                    if steps[name] % configuration.behavior(name).settings.summary_freq < count:
                        score = describe_rewards(rewards.pop(name, []))
                        console.say(f"{name}: step {steps[name]:,}, {score}")
    except GameLostError as error:
        console.say(str(error))
    return path
