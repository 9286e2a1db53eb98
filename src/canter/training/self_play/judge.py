"""Chooses the best policies of self-play, where the mean return says nothing."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import sqrt
from statistics import fmean, pvariance

from canter.envs.opponents.arena import Result
from canter.evaluation.comparing import forced
from canter.evaluation.scoring import Evaluation
from canter.policy.policy import Policy
from canter.training.recording.scores import Judge, Scores
from canter.training.self_play.league import RECENT_GAMES, League

Match = Callable[[Mapping[str, Policy], Mapping[str, Policy]], Evaluation]
_CLEAR = 2.5  # Standard errors that make a defeat more than bad luck.


class SelfPlayJudge(Judge):
    """A policy that beats a random player by more is not always the stronger one. So with a
    `match`, each evaluated policy plays the best so far, and takes its place unless it clearly
    loses."""

    def __init__(self, league: League, match: Match | None) -> None:
        self._league, self._match = league, match

    def after_training(self, name: str, scores: Scores, current: Callable[[], Policy]) -> None:
        # Against another behaviour, a rating falls whenever that one improves.
        standing = self._league.standings[name]
        is_known = standing.has_met_itself and len(standing.margins) == RECENT_GAMES
        if is_known and standing.rating >= scores.best_score:
            scores.offer(current(), standing.rating)

    def after_evaluation(
        self, policies: Mapping[str, Policy], scores: Mapping[str, Scores], score: float
    ) -> None:
        if self._match is None:
            return super().after_evaluation(policies, scores, score)
        best = {name: own.best(policies[name]) for name, own in scores.items()}
        has_best = all(own.best_weights for own in scores.values())
        if not has_best or not has_clearly_lost(
            self._match(forced(policies, False), best)._results
        ):
            for name, own in scores.items():
                own.keep(policies[name], score)
        return None


def has_clearly_lost(results: Sequence[Result]) -> bool:
    """Each team counts equally, since one may have the better seat."""
    by_team = defaultdict(list)
    for result in results:
        by_team[result.team].append(result.margin)
    if min(map(len, by_team.values()), default=0) < 2:
        return False
    error = sqrt(sum(pvariance(own) / (len(own) - 1) for own in by_team.values()))
    return sum(map(fmean, by_team.values())) < -_CLEAR * error
