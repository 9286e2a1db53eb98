"""Returns within a limit on cost, or on the change of actions."""

from functools import partial

import canter
from benchmarks.harness.trials import main, summary, train
from benchmarks.tasks.limit_envs import SPEEDS, Pump, Velocity

VELOCITY_STEPS = 2_000_000


def with_cost(run: canter.Run) -> str:
    assert run.limits
    return f"{summary(run)}, at a cost of {run.limits.mean_cost:.4g}"


def velocity(robot: str, unit: float, seed: int) -> str:
    options = {"robot": robot, "unit": unit}
    return with_cost(
        train(Velocity, seed, env_option=options, cost_limit=25 * unit, steps=VELOCITY_STEPS)
    )


def pump(seed: int) -> str:
    """The best return is 7.30."""
    given = {"cost_limit": 2, "final_episodes": 500}
    budgets = {"ppo": 200_000, "a2c": 200_000, "td3": 20_000, "sac": 20_000}
    return "; ".join(
        f"{algo} {with_cost(train(Pump, seed, algo=algo, steps=steps, **given))}"
        for algo, steps in budgets.items()
    )


def pendulum(algo: str, seed: int) -> str:
    """With a third of the change that the free policy has."""
    free = train("Pendulum-v1", seed, algo=algo, smoothness=1).limits
    assert free and free.action_change
    run = train("Pendulum-v1", seed, algo=algo, smoothness=free.action_change / 3)
    assert run.limits
    return f"{summary(run)}, changing by {run.limits.action_change:.4f} of {free.action_change:.4f}"


TRIALS = {robot: partial(velocity, robot, 1.0) for robot in SPEEDS}
TRIALS |= {"Hopper-1000": partial(velocity, "Hopper", 1_000.0), "pump": pump}
TRIALS |= {f"pendulum-{algo}": partial(pendulum, algo) for algo in ("ppo", "td3", "sac")}

if __name__ == "__main__":
    main(TRIALS, __doc__)
