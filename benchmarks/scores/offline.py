"""Learning from logs: the policies, the estimates, and the time beside d3rlpy.

`sepsis` needs icu-sepsis. The trials of a robot install d3rlpy if PEER=1 is set.
"""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import pandas as pd

import canter
from benchmarks.harness.places import RESULTS, ROOT
from benchmarks.harness.processes import KERNELS
from benchmarks.harness.trials import main, new_path, train
from benchmarks.peers.libraries import python_in
from benchmarks.tasks.limit_envs import Pump
from benchmarks.tasks.plants import Greenhouse, columns_of, logged, operator

ROBOT_ROWS, ROBOT_STEPS = 200_000, 30_000


def learn(table: pd.DataFrame, seed: int, **more: Any) -> canter.Run:
    given = {"seed": seed, "threads": 1, "quiet": True, "out": new_path(), **KERNELS}
    return canter.offline(table, **columns_of(table) | given | more)


def figures(run: canter.Run) -> str:
    estimate = f"{run.estimate:.4g} ({run.estimate_low:.4g} to {run.estimate_high:.4g})"
    return (
        f"logs {run.logged_return:.4g}; estimate {estimate}"
        + "; a clone" * run.is_clone
        + "; clearly better" * run.is_clearly_better
    )


def greenhouse(seed: int) -> str:
    run = learn(
        logged(Greenhouse(), operator, 20_000, seed), seed, env=Greenhouse, final_episodes=200
    )
    online = train(Greenhouse, seed, algo="sac", steps=30_000, final_episodes=200).mean_return
    share = (run.mean_return - run.logged_return) / (online - run.logged_return)
    return (
        f"{figures(run)}; real {run.mean_return:.4g}; online {online:.4g}; {share:.0%} of the way"
    )


def sepsis_logs(seed: int, rows: int) -> tuple[pd.DataFrame, Callable[[Callable], float]]:
    """The clinicians' logs, and a function that solves for any policy's chance of survival."""
    from icu_sepsis import icu_sepsis_flat

    env = (flat := icu_sepsis_flat()).unwrapped
    moves, pays, first = (env.dynamics[key] for key in ("tx_mat", "r_mat", "d_0"))
    table = logged(
        flat, lambda rng: lambda state: rng.choice(25, p=env.expert_policy[state]), rows, seed
    )

    def value(choose: Callable[[int], int]) -> float:
        known = set(table.o0.astype(int))  # It has no action for any other state.
        chances = np.array(
            [
                np.eye(25)[choose(own)] if own in known else env.expert_policy[own]
                for own in range(713)
            ]
        )
        between = np.einsum("sa,sat->st", chances, moves[:713, :, :713])
        return first[:713] @ np.linalg.solve(
            np.eye(713) - between, np.einsum("sa,sat,sat->s", chances, moves[:713], pays[:713])
        )

    return table, value


def sepsis(seed: int) -> str:
    table, value = sepsis_logs(seed, 200_000)
    run = learn(table, seed, choices=["o0"], steps=20_000)
    return f"{figures(run)}; exact {value(lambda state: run.policy.act([state])):.4f}"


def shaky(env: gymnasium.Env, rule: Callable, noise: float) -> Callable:
    """The rule, with a chance of a random choice, or with noise as a share of the range."""
    space: Any = env.action_space

    def rule_for(rng: np.random.Generator) -> Callable:
        def act(seen: Any) -> Any:
            if isinstance(space, gymnasium.spaces.Discrete):
                return int(rng.integers(space.n) if rng.random() < noise else rule(seen))
            return np.float32(
                rng.normal(rule(seen), noise * (space.high - space.low)).clip(space.low, space.high)
            )

        return act

    return rule_for


def swing_up(seen: np.ndarray) -> list[float]:
    cos, sin, speed = seen
    if cos > 0.85:
        return [-10 * np.arctan2(sin, cos) - 2 * speed]
    return [np.clip(speed * (15 - 15 * cos - speed**2 / 2), -2, 2)]


LAKE = [0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]
RULES: list[tuple[Callable[[], Any], Callable, tuple[float, ...]]] = [
    (Greenhouse, lambda seen: [15 + 5 * (seen[1] - seen[0]), 0.1], (0, 0.05, 0.2, 0.5)),
    (partial(gymnasium.make, "Pendulum-v1"), swing_up, (0.1, 0.4, 1.0)),
    (
        partial(gymnasium.make, "CartPole-v1"),
        lambda seen: seen[2] + 0.5 * seen[3] > 0,
        (0.4, 0.7, 1.0),
    ),
    (partial(gymnasium.make, "MountainCar-v0"), lambda seen: 2 * (seen[1] > 0), (0.1, 0.4)),
    (partial(gymnasium.make, "Acrobot-v1"), lambda seen: 2 * (seen[5] > 0), (0.2, 0.6)),
    (partial(gymnasium.make, "FrozenLake-v1"), LAKE.__getitem__, (0.1, 0.5)),
    (partial(gymnasium.make, "Reacher-v5"), lambda seen: [0, 0], (0.05, 0.3)),
    (Pump, lambda seen: [0.3], (0.1, 0.5)),
]


def twenty_runs(seed: int) -> Iterator[tuple[str, canter.Run, float]]:
    """The real return is over episodes as long as the longest that was logged."""
    for make, rule, noises in RULES:
        for noise in noises:
            table = logged(env := make(), shaky(env, rule, noise), 10_000, seed)
            run = learn(table, seed, choices=["o0"] * (not env.observation_space.shape))
            given = {"episodes": 200, "max_episode_steps": int(table.episode.value_counts().max())}
            yield (
                f"{type(env.unwrapped).__name__}, {noise}",
                run,
                canter.evaluate(run.policy, make, quiet=True, **given).mean_return,
            )


def intervals(seed: int) -> str:
    held = misled = 0
    for name, run, real in twenty_runs(seed):
        print(f"  {name}: {figures(run)}; real {real:.4g}", flush=True)
        held += run.estimate_low <= real <= run.estimate_high
        misled += real < run.logged_return and run.is_clearly_better
    return f"{held} intervals hold the real return, and {misled} call a worse policy clearly better"


def robot_logs(robot: str, kind: str) -> pd.DataFrame:
    """A middling policy is PPO's after 200,000 steps. A mixture has five from its way there."""
    if not (file := RESULTS / f"logs-{robot}-{kind}.parquet").exists():
        run, env = (
            train(f"{robot}-v5", 100, preset=False, steps=200_000, keep_policies=5, eval_every=0),
            gymnasium.make(f"{robot}-v5"),
        )
        kept = [canter.load(run.run_dir, step) for step in run.kept_steps]
        RESULTS.mkdir(exist_ok=True)
        for name, policies in (("middling", kept[-1:]), ("mixture", kept)):
            rules = [shaky(env, own.act, 0.1) for own in policies]
            table = logged(
                env, lambda rng, rules=rules: rules[rng.integers(len(rules))](rng), ROBOT_ROWS, 0
            )
            table.to_parquet(RESULTS / f"logs-{robot}-{name}.parquet")
    return pd.read_parquet(file)


def robot(name: str, kind: str, seed: int) -> str:
    table, given = robot_logs(name, kind), {"env": f"{name}-v5", "random_play": False}
    run = learn(table, seed, steps=ROBOT_STEPS, **given)
    clone = learn(table, seed, steps=ROBOT_STEPS // 5, inverse_temperature=0, **given)
    text = (
        f"{figures(run)}; real {run.mean_return:.0f} at {run.steps_per_second:.0f} steps a second; "
        f"cloning {clone.mean_return:.0f}"
    )
    if not os.environ.get("PEER"):
        return text
    np.savez(
        file := new_path("logs.npz"), **{key: table[own] for key, own in columns_of(table).items()}
    )
    command = [
        python_in("d3rlpy"),
        "-m",
        "benchmarks.peers.run_d3rlpy",
        f"{name}-v5",
        file,
        str(ROBOT_STEPS),
    ]
    done = subprocess.run(command, check=True, cwd=ROOT, capture_output=True, text=True)
    return f"{text}; {done.stdout.splitlines()[-1]}"


def size(seed: int) -> str:
    """Reading a CSV file with decimal commas, each size in a process of its own."""
    found, some = [], logged(Greenhouse(), operator, 100_000, seed)
    for copies in (1, 10):
        table = pd.concat(
            [some.assign(episode=some.episode + 1e4 * copy) for copy in range(copies)]
        )
        table.round(4).to_csv(file := new_path("log.csv"), sep=";", decimal=",", index=False)
        given = columns_of(table) | {"steps": 50, "quiet": True, "out": str(new_path())}
        script = f"import canter; canter.offline({str(file)!r}, **{given})"
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", script], check=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3
        found.append(f"{len(table):,} rows: {time.perf_counter() - started:.1f} s, {peak:.0f} MB")
    return "; ".join(found)


TRIALS = {"greenhouse": greenhouse, "sepsis": sepsis, "intervals": intervals, "size": size} | {
    f"{name}-{kind}": partial(robot, name, kind)
    for name in ("Hopper", "HalfCheetah", "Walker2d")
    for kind in ("middling", "mixture")
}

if __name__ == "__main__":
    main(TRIALS, __doc__)
