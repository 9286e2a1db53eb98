"""What a run says of its logs."""

from collections.abc import Iterator

import numpy as np

from canter.logs.log import Log


def log_in_words(log: Log) -> Iterator[str]:
    steps = log.steps
    yield from log.notes
    episodes, real = int(steps.ended.sum()), int(steps.terminated.sum())
    ends = f"{real:,} really end" if real else "None really ends, so each last step is a cut"
    count = f"{episodes:,} episode{'s' * (episodes != 1)}"
    yield f"The logs have {len(steps.ended):,} steps in {count}. {ends}."


def doubts_about(log: Log) -> Iterator[str]:
    steps = log.steps
    lost, kept = steps.reward[~steps.is_whole], steps.reward[steps.is_whole]
    if (
        len(lost) > 1
        and len(kept)
        and np.abs(lost - kept.mean()).mean() > 3 * kept.std() + 1e-6 * abs(kept.mean())
    ):
        yield (
            "The episodes' last rows have other rewards than the rest, but are taken for cuts, "
            "which teach nothing. If episodes really end there, mark that in a column for "
            "--terminated."
        )
