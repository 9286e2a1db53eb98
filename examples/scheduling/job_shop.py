"""A job shop: each job visits every machine in an order of its own, and all should finish soon.

    canter train job_shop.py:JobShop --entities --steps 500k --baseline job_shop.py:most_work_left

The observation has a row for each job, and the action picks the job whose next operation is to be
scheduled. A row is all zeros unless that job can start before any other operation could finish,
which loses no best schedule (Giffler and Thompson 1960). The return is minus the makespan.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

DURATION, WORK_LEFT, OPERATIONS_LEFT, START, MACHINE_WORK_LEFT, NEXT_WAIT = range(6)


class JobShop(gymnasium.Env):
    def __init__(self, jobs: int = 6, machines: int = 6) -> None:
        self.shape = jobs, machines
        self.observation_space = spaces.Box(0, np.inf, (jobs, 6))
        self.action_space = spaces.Discrete(jobs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        jobs, machines = self.shape
        self.routes = np.array([self.np_random.permutation(machines) for _ in range(jobs)])
        self.durations = self.np_random.integers(1, 100, self.shape)
        self.done = np.zeros(jobs, int)  # Operations of each job.
        self.job_free, self.machine_free = np.zeros(jobs), np.zeros(machines)
        self.bound = 0.0
        return self.observe(), self.info()

    def step(self, job: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        machine, duration = (own[job, self.done[job]] for own in (self.routes, self.durations))
        end = max(self.job_free[job], self.machine_free[machine]) + duration
        self.job_free[job] = self.machine_free[machine] = end
        self.done[job] += 1
        # Each step pays for what it adds to a lower bound, which ends as the makespan.
        by_job, by_machine = self.work_left()
        before = self.bound
        self.bound = max((self.job_free + by_job).max(), (self.machine_free + by_machine).max())
        return self.observe(), before - self.bound, not by_job.any(), False, self.info()

    def work_left(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each job, and of each machine."""
        left = self.durations * (np.arange(self.shape[1]) >= self.done[:, None])
        return left.sum(axis=1), np.bincount(self.routes.ravel(), left.ravel())

    def observe(self) -> np.ndarray:
        (jobs, machines), (by_job, by_machine) = self.shape, self.work_left()
        now, then = (np.minimum(self.done + ahead, machines - 1) for ahead in (0, 1))
        machine, duration = self.routes[range(jobs), now], self.durations[range(jobs), now]
        start = np.where(by_job > 0, np.maximum(self.job_free, self.machine_free[machine]), np.inf)
        self.can_start = start < (start + duration).min()
        with np.errstate(invalid="ignore"):  # At the end, no job has a start.
            wait = np.maximum(
                self.machine_free[self.routes[range(jobs), then]] - start - duration, 0
            )
            rows = [
                duration,
                by_job,
                machines - self.done,
                start - start.min(),
                by_machine[machine],
                wait,
            ]
        return np.where(self.can_start[:, None], np.stack(rows, axis=1), 0).astype(np.float32)

    def info(self) -> dict[str, np.ndarray]:
        return {"action_mask": self.can_start}


def most_work_left(observation: np.ndarray) -> int:
    """The usual rule: of the jobs that can start soonest, the one with the most work left."""
    is_soonest = (observation[:, DURATION] > 0) & (observation[:, START] == 0)
    return int(np.argmax(observation[:, WORK_LEFT] * is_soonest))
