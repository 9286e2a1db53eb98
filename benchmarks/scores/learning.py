"""Trains small tasks on several seeds, and scores each run on 100 deterministic episodes.

A task has its preset, if there is one. Presets and defaults were tuned on seeds from 100 up, and
are scored here on seeds from 0.
"""

import tempfile
from statistics import median
from typing import Any, NamedTuple

import canter
from benchmarks.harness.choosing import chosen_rows, row_parser
from benchmarks.harness.processes import KERNELS

CLIP, PENALTY = {"algo": "ppo"}, {"algo": "ppo", "objective": "penalty"}
A2C, TD3, SAC = {"algo": "a2c"}, {"algo": "td3"}, {"algo": "sac"}
DQN = {"algo": "dqn"}
# Three agents cover three landmarks. A random policy scores about -27.
SPREAD = "mpe2.simple_spread_v4:parallel_env"


class Row(NamedTuple):
    env: str
    settings: dict[str, Any]
    threshold: float
    seeds: int = 10
    must_pass: int = 9

    @property
    def name(self) -> str:
        words = [value for value in self.settings.values() if isinstance(value, str)]
        return f"{self.env} | {' '.join(words)}"


ROWS = [
    *(Row("CartPole-v1", settings, 475) for settings in (CLIP, PENALTY, A2C)),
    *(Row("Acrobot-v1", settings, -100) for settings in (CLIP, A2C)),
    Row("MountainCar-v0", CLIP, -120),
    *(Row("Pendulum-v1", settings, -200) for settings in (CLIP, PENALTY, A2C, TD3)),
    *(Row("MountainCarContinuous-v0", settings, 90) for settings in (CLIP, TD3)),
    Row("LunarLander-v3", CLIP, 200, seeds=3, must_pass=2),
    Row("LunarLanderContinuous-v3", TD3, 200, seeds=3, must_pass=2),
    Row("Pendulum-v1", SAC, -200, seeds=3, must_pass=3),
    Row("CartPole-v1", SAC, 475, seeds=3, must_pass=3),
    Row("Taxi-v4", CLIP, 7, seeds=3, must_pass=3),
    *(Row(SPREAD, {"algo": algo}, -17.5, seeds=3, must_pass=2) for algo in ("ppo", "poca")),
    Row("Swimmer-v5", CLIP | {"steps": 300_000}, 300, seeds=3, must_pass=3),
    Row("CliffWalking-v1", CLIP | {"steps": 100_000, "max_episode_steps": 200}, -13, 3, 3),
    Row("CartPole-v1", DQN | {"steps": 60_000}, 475, seeds=5, must_pass=4),
    Row("LunarLander-v3", DQN | {"steps": 300_000}, 200, seeds=5, must_pass=4),
]


def score(row: Row, seed: int) -> tuple[int, float]:
    with tempfile.TemporaryDirectory() as out:
        run = canter.train(
            row.env, seed=seed, out=out, quiet=True, final_episodes=1, **row.settings, **KERNELS
        )
        limit = {"max_episode_steps": row.settings.get("max_episode_steps")}
        score = canter.evaluate(
            run.policy, row.env, episodes=100, seed=seed, deterministic=True, quiet=True, **limit
        )
        return run.steps, score.mean_return


def main(words: list[str]) -> int:
    rows = chosen_rows(words, {row.name: row for row in ROWS})
    print("| Task | Algorithm | Steps | Threshold | Seeds that reach it | Median | Worst |")
    print("|---|---|---|---|---|---|---|")
    failed = False
    for row in rows:
        steps, scores = zip(*(score(row, seed) for seed in range(row.seeds)), strict=True)
        passed = sum(value >= row.threshold for value in scores)
        failed |= passed < row.must_pass
        print(
            f"| {row.name} | {max(steps):,} | {row.threshold} | {passed} of {row.seeds} "
            f"| {median(scores):.1f} | {min(scores):.1f} |",
            flush=True,
        )
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main(row_parser(__doc__).parse_args().words))
