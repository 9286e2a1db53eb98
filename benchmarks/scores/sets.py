"""Scores the defaults on tasks about sets, beside the usual rules, on 1,000 fresh instances.

The job shop's optima need ortools, and the highway needs highway-env.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import canter
from benchmarks.harness.places import ROOT, TASK_FILES
from benchmarks.harness.processes import KERNEL_FLAGS, child_environment
from benchmarks.harness.trials import main, new_path, summary, train
from benchmarks.peers.libraries import python_in

INSTANCES = 1_000
QUEUE, SHOP = TASK_FILES / "set_envs.py", ROOT / "examples" / "scheduling" / "job_shop.py"


def nearest_city(observation: dict[str, np.ndarray]) -> int:
    return int(np.argmin(np.where(observation["action_mask"], observation["cities"][:, 2], np.inf)))


def best_ratio(observation: dict[str, np.ndarray]) -> int:
    weights, values = observation["items"].T
    return int(np.argmax(np.where(observation["action_mask"], values / (weights + 1e-9), -1)))


def beside(run: canter.Run, env: str, rule: Any, **options: Any) -> str:
    given = {"episodes": INSTANCES, "seed": 1, "env_option": options, "quiet": True}
    score = canter.evaluate(run.policy, env, baseline=rule, **given)
    return f"{score.mean_return:.3f} against {score.baseline.mean_return:.3f} {options or ''}"


def on_sizes(env: str, rule: Any, steps: int, larger: dict, seed: int, **settings: Any) -> str:
    run = train(env, seed, steps=steps, **settings)
    sizes = [{}, larger] if larger else [{}]
    return "; ".join([summary(run), *(beside(run, env, rule, **own) for own in sizes)])


def optimum(routes: np.ndarray, durations: np.ndarray) -> int:
    from ortools.sat.python import cp_model

    model, most = cp_model.CpModel(), int(durations.sum())
    makespan, by_machine = model.new_int_var(0, most, ""), [[] for _ in routes[0]]
    for route, lengths in zip(routes.tolist(), durations.tolist(), strict=True):
        free: Any = 0
        for machine, length in zip(route, lengths, strict=True):
            model.add((start := model.new_int_var(0, most, "")) >= free)
            by_machine[machine].append(model.new_fixed_size_interval_var(start, length, ""))
            free = start + length
        model.add(makespan >= free)
    for intervals in by_machine:
        model.add_no_overlap(intervals)
    model.minimize(makespan)
    (solver := cp_model.CpSolver()).parameters.num_workers = 1
    assert solver.solve(model) == cp_model.OPTIMAL
    return solver.value(makespan)


def job_shop(seed: int) -> str:
    sys.path.insert(0, str(SHOP.parent))
    from job_shop import JobShop, most_work_left

    run = train(f"{SHOP}:JobShop", seed, steps=200_000, entities=True)
    shop, policy, gaps = JobShop(), run.policy, []

    def makespan(instance: int, choose: Callable[[np.ndarray], int]) -> float:
        (seen, _), has_ended = shop.reset(seed=instance), False
        while not has_ended:
            seen, _, has_ended, _, _ = shop.step(choose(seen))
        return shop.job_free.max()

    for instance in range(INSTANCES):
        players = lambda seen: policy.act(seen, mask=shop.can_start), most_work_left
        found = [makespan(instance, choose) for choose in players]
        gaps.append(np.divide(found, optimum(shop.routes, shop.durations)) - 1)
    ours, rules = np.mean(gaps, axis=0)
    return f"{summary(run)}; {ours:.1%} above the optimum, against the rule's {rules:.1%}"


def highway(seed: int) -> str:
    given = {"steps": 8_000, "eval_every": 0, "final_episodes": 50, "random_play": False}
    runs = (
        train("highway_env:highway-fast-v0", seed, **given, entities=own) for own in (True, None)
    )
    return "as a set {}; as a flat table {}".format(*map(summary, runs))


def race(seed: int) -> str:
    """From the start of a process to a tour of 4.2, on all cores. Keep the machine idle for it."""
    peer = python_in("rl4co")  # Installing it is not timed.
    started, out = time.perf_counter(), new_path()
    flags = "--target-return -4.2 --eval-episodes 300 --eval-every 8192"
    flags += " --final-episodes 1 --no-random-play --quiet"
    ours = [
        sys.executable,
        "-m",
        "canter",
        "train",
        "jumanji:TSP-v1",
        "--seed",
        str(seed),
        "--out",
        out,
    ]
    quietly = {"check": True, "capture_output": True, "env": child_environment()}
    subprocess.run([*ours, *flags.split(), *KERNEL_FLAGS], **quietly)
    seconds = time.perf_counter() - started
    subprocess.run([peer, "-m", "benchmarks.peers.run_rl4co", str(seed)], **quietly)
    return f"Canter {seconds:.0f} s; RL4CO {time.perf_counter() - started - seconds:.0f} s"


def rows(seed: int) -> str:
    """The time and memory of learning from a table of 20 rows, and from one of 200."""
    found = []
    for jobs in (20, 200):
        flags = f"--entities --env-option jobs={jobs} --steps 4096 --seed {seed} --threads 1"
        flags += " --eval-every 0 --final-episodes 1 --no-random-play --json --quiet"
        command = [sys.executable, "-m", "canter", "train", f"{QUEUE}:Queue", "--out", new_path()]
        done = subprocess.run([*command, *flags.split()], check=True, capture_output=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3
        speed = json.loads(done.stdout)["steps_per_second"]
        found.append(f"{jobs} rows: {speed:.0f} steps a second, {peak:.0f} MB")
    return "; ".join(found)


TRIALS = {
    "tsp": partial(on_sizes, "jumanji:TSP-v1", nearest_city, 300_000, {"num_cities": 50}),
    "knapsack": partial(on_sizes, "jumanji:Knapsack-v1", best_ratio, 450_000, {}),
    "queue": partial(
        on_sizes, f"{QUEUE}:Queue", f"{QUEUE}:smith", 100_000, {"jobs": 20}, entities=True
    ),
    "job-shop": job_shop,
    "highway": highway,
    "race": race,
    "rows": rows,
}

if __name__ == "__main__":
    main(TRIALS, __doc__)
