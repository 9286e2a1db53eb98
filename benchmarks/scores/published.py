"""Canter's last policies on the usual tasks, to set beside published scores.

The runs are kept in benchmarks/.results, and the same command carries on from their checkpoints.
After a change to the code they start afresh. Nothing is timed.
"""

from statistics import fmean
from typing import Any, NamedTuple

import canter
from benchmarks.harness.choosing import chosen_rows, row_parser
from benchmarks.harness.kept import place_for, with_preset

EPISODES = 30
TD3_PAPER = {
    "algo": "td3",
    "preset": False,
    "steps": 300_000,
    "hidden": [400, 300],
    "batch_size": 100,
    "learning_rate": 1e-3,
    "warmup_steps": 10_000,
    "normalize_observations": False,
    "normalize_rewards": False,
}
ENVPOOL = {"env_backend": "envpool"}  # Where it is the quicker. Scores come from Gymnasium.
# One core for each run, since seeds side by side use the cores best.
UNWATCHED = {"threads": 1, "workers": 0, "eval_every": 0, "final_episodes": 1, "quiet": True}


class Row(NamedTuple):
    env: str
    title: str
    settings: dict[str, Any]
    least: float | None  # Under this mean, the script fails.
    seeds: int = 3


ROWS = (
    Row("Hopper-v5", "ppo, clip", ENVPOOL, 2400),
    Row("BipedalWalker-v3", "ppo, clip", ENVPOOL, 280),
    Row("HalfCheetah-v5", "td3, the paper's settings", TD3_PAPER, 6500, seeds=2),
    Row("HalfCheetah-v5", "sac", {"algo": "sac"}, None),
)


def score(row: Row) -> tuple[int, list[float]]:
    """The steps, and each seed's mean over fresh episodes without exploration."""
    out = place_for(row.env, with_preset(row.env, row.settings))
    runs = canter.sweep(row.env, seeds=range(row.seeds), out=out, **UNWATCHED, **row.settings)
    policies = (canter.load(run.run_dir, "last") for run in runs)
    scores = [
        canter.evaluate(each, row.env, episodes=EPISODES, deterministic=True).mean_return
        for each in policies
    ]
    return runs[0].steps, scores


def main(words: list[str]) -> int:
    rows = chosen_rows(words, {f"{row.env} {row.title}": row for row in ROWS})
    print("| Task | Algorithm | Backend | Steps | Each seed | Mean |\n" + "|---" * 6 + "|")
    falls_short = False
    for row in rows:
        steps, scores = score(row)
        falls_short |= row.least is not None and fmean(scores) < row.least
        backend = row.settings.get("env_backend", "gymnasium")
        each_seed = "; ".join(f"{each:,.0f}" for each in scores)
        cells = row.env, row.title, backend, f"{steps:,}", each_seed
        print(f"| {' | '.join(cells)} | {fmean(scores):,.0f} |", flush=True)
    return int(falls_short)


if __name__ == "__main__":
    raise SystemExit(main(row_parser(__doc__).parse_args().words))
