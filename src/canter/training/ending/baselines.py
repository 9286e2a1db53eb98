"""Compares a run's final score with random play, and with the user's baseline."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from canter.config.settings import RunSettings
from canter.diagnostics.hints import SEE_TO_THE_TASK
from canter.errors import cause_of
from canter.evaluation.baselines import Contender
from canter.evaluation.players import RANDOM
from canter.evaluation.scoring import Evaluation
from canter.runs.baselines import BaselineScore
from canter.system.console import Console
from canter.training.trainers.environments import Environments

# Random play starts no more episodes after this share of the run's steps, or at least this many.
_SHARE, _FEWEST_STEPS = 0.05, 2_000


class Comparisons(NamedTuple):
    """The fields are named as a result's keys are."""

    random_play: BaselineScore | None
    baseline: BaselineScore | None

    def to_data(self) -> dict[str, Any]:
        return {kind: own.to_data() for kind, own in self._asdict().items() if own}

    def hints(self, remedy: str) -> Iterator[str]:
        random = self.random_play
        is_fair = random and (random.limits is None or random.limits.within_limits)
        if random and is_fair and (random.interval or [random.difference])[0] <= 0:
            verdict = "no" if random.difference <= 0 else "not clearly"
            yield (
                f"The policy is {verdict} better than random play, which scores "
                f"{random.mean_return:,.4g}. {SEE_TO_THE_TASK} {remedy}"
            )


def score_baselines(
    environments: Environments,
    run: RunSettings,
    final: Evaluation,
    console: Console,
    steps: int = 0,
    copies: int = 0,
) -> Comparisons:
    """Training took `steps` in so many `copies`, if any. A player's failure only warns."""
    is_expendable = environments.is_expendable(bool(run.eval_every), copies)

    def played(who: str, contender: Contender, budget: int | None = None) -> BaselineScore | None:
        try:
            return environments.compare(contender, final, budget)
        except Exception as error:
            cause = cause_of(error)
            console.warn(f"{who} has no score. {cause} `canter eval --baseline` tries again.")
            return None

    own = environments.contender
    if own and own.name == RANDOM:
        return Comparisons(played("Random play", own), None)
    baseline, random = own and played("The baseline", own), None
    if run.random_play or (run.random_play is None and is_expendable):
        budget = max(int(_SHARE * steps), _FEWEST_STEPS)
        random = played("Random play", Contender.find(RANDOM), budget)
    elif run.random_play is None:
        console.say(
            "Random play was left out, since this may be the environment's only copy. "
            "--random-play asks for it."
        )
    return Comparisons(random, baseline)
