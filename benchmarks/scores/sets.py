"""Scores the defaults on tasks about sets, beside the usual rules, on 1,000 fresh instances.

The job shop's optima need ortools, and the highway needs highway-env.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import canter
from benchmarks.harness.places import ROOT, TASK_FILES
from benchmarks.harness.trials import main, summary, train

INSTANCES = 1_000
SHARE = float(os.environ.get("SHARE", 1))  # Of the usual steps.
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
    run = train(env, seed, steps=int(SHARE * steps), **settings)
    return f"{summary(run)}; {beside(run, env, rule)}; {beside(run, env, rule, **larger)}"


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

    run = train(f"{SHOP}:JobShop", seed, steps=int(SHARE * 500_000), entities=True)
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
    given = {
        "steps": int(SHARE * 20_000),
        "eval_every": 0,
        "final_episodes": 50,
        "random_play": False,
    }
    # Its five actions are no pointer, though it shows five vehicles.
    forms = {"entities": True, "presence": 0, "pointer": "none"}, {}
    runs = (train("highway_env:highway-fast-v0", seed, **given, **form) for form in forms)
    return "as a set {}; as a flat table {}".format(*map(summary, runs))


TRIALS = {
    "tsp": partial(on_sizes, "jumanji:TSP-v1", nearest_city, 500_000, {"num_cities": 50}),
    "knapsack": partial(
        on_sizes, "jumanji:Knapsack-v1", best_ratio, 300_000, {"num_items": 100, "total_budget": 25}
    ),
    "queue": partial(
        on_sizes, f"{QUEUE}:Queue", f"{QUEUE}:smith", 200_000, {"jobs": 20}, entities=True
    ),
    "job-shop": job_shop,
    "highway": highway,
}

if __name__ == "__main__":
    main(TRIALS, __doc__)
