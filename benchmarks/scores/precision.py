"""Whether scores hold in bfloat16: the same seeds in both precisions, where `auto` would take it.

The runs are kept in benchmarks/.results, and the same command carries on. Nothing is timed.
"""

from statistics import fmean
from typing import Any, NamedTuple

import canter
from benchmarks.harness.choosing import chosen_rows, row_parser
from benchmarks.harness.kept import place_for
from benchmarks.scores.published import UNWATCHED
from benchmarks.speed.workloads import WORKLOADS


class Row(NamedTuple):
    title: str
    env: str
    settings: dict[str, Any]
    seeds: int


WIDE = {"hidden": [256, 256], "batch_size": 128, "warmup_steps": 1_000, "sparse_scaling": False}
PLAIN = WIDE | {"critic_width": None}
CATCH = WORKLOADS["W8"].settings | {"steps": 8_192, "entropy_weight": 0, "kl_limit": None}
CATCH |= {"gae_lambda": 0.95}
ROWS = (
    Row("Catch, 10×10×4 image", WORKLOADS["W8"].env, CATCH, 6),
    Row("Pendulum-v1, 256×256", "Pendulum-v1", {"algo": "td3", "steps": 10_000, **WIDE}, 4),
    Row("Pendulum-v1, 256×256", "Pendulum-v1", {"algo": "sac", "steps": 7_000, **PLAIN}, 4),
)


def scores(row: Row, precision: str) -> str:
    settings = row.settings | {"precision": precision, "preset": False}
    out = place_for("precision", row.env, settings)
    settings |= UNWATCHED | {"final_episodes": 50}
    runs = canter.sweep(row.env, seeds=range(row.seeds), out=out, **settings)
    returns = [run.mean_return for run in runs]
    return f"{fmean(returns):.3g} ({'; '.join(f'{each:.3g}' for each in returns)})"


def main(words: list[str]) -> None:
    print("| Task | Algorithm | Steps | float32 | bfloat16 |\n" + "|---" * 5 + "|")
    for row in chosen_rows(words, {f"{row.title} {row.settings['algo']}": row for row in ROWS}):
        cells = [row.title, row.settings["algo"], f"{row.settings['steps']:,}"]
        cells += [scores(row, precision) for precision in ("float32", "bfloat16")]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(row_parser(__doc__).parse_args().words)
