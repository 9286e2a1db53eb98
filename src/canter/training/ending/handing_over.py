"""Makes the last choices about a run's policy, on episodes that its final score does not use."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from statistics import fmean

from canter.config.seeds import Purpose
from canter.config.settings import RunSettings
from canter.envs.user_code.changes import Call
from canter.evaluation.comparing import Comparison, Policies, compare, forced
from canter.evaluation.scoring import Evaluation
from canter.policy.policy import Policy
from canter.system.console import Console
from canter.training.recording.scores import Scores
from canter.training.trainers.environments import Environments, Place

# Each way of playing first gets this share of the run's steps, within these limits.
_SHARE, _MOST_STEPS = 0.025, 5_000
_FEWEST_EPISODES, _MOST_EPISODES = 10, 100


class Chooser:
    def __init__(
        self,
        environments: Environments,
        run: RunSettings,
        console: Console,
        steps: int = 0,
        scores: Collection[Scores] = (),
        task_calls: Sequence[Call] = (),
    ) -> None:
        """`steps` and `scores` are training's, if there was any. `task_calls` are its hook's."""
        lengths = [own.mean_length for own in scores if own.mean_length > 0]
        risk = max((own.rare_losses.cost for own in scores), default=0.0)
        affordable = min(_SHARE * steps, _MOST_STEPS) / max(lengths, default=math.inf)
        fewest = max(2, min(run.final_episodes, _FEWEST_EPISODES))
        episodes = int(min(affordable, _MOST_EPISODES)) if affordable > fewest else fewest
        self._episodes_for_limits = max(episodes, run.final_episodes)
        self._environments, self._say = environments, console.say
        self._compare = partial(compare, self._play, episodes=episodes, steps=steps // 2, risk=risk)
        # Without periodic evaluation, a held-out environment is kept unseen for the final score,
        # since its episodes may be the same whatever the seed.
        self._place: Place | None = None if run.eval_every else "own"
        if task_calls:
            self._place = "steered"
            environments.steer(task_calls)

    def in_better_form(self, policies: Policies) -> dict[str, Policy]:
        """With the likeliest action, unless sampling is clearly better."""
        found = self._compare(forced(policies, True), forced(policies, False))
        if found.is_safer:
            self._say("It keeps to its limits better if it samples its actions.")
        elif found.is_clear:
            self._say(
                f"Sampling its actions scores {fmean(found.other):,.4g}, and taking the likeliest "
                f"only {fmean(found.usual):,.4g}."
            )
        return forced(policies, not found.is_clear)

    def better_of(self, trained: Policies, start: Policies) -> Mapping[str, Policy]:
        found = self._compare(trained, start)
        if found.is_safer is not None:
            return start if found.is_safer else trained
        if fmean(found.other) - fmean(found.usual) <= found.risk:
            return trained
        self._say(
            f"The starting policy scores {fmean(found.other):,.4g}, and the trained one only "
            f"{fmean(found.usual):,.4g}. So the best policy is still the starting one."
        )
        return start

    def still_best_of(self, best: Policies, last: Policies) -> Mapping[str, Policy]:
        """For a best policy that was chosen by returns on what may have been another task."""
        found = self._compare(best, last)
        if not found.is_clear:
            return best
        self._say(
            f"The last policy scores {fmean(found.other):,.4g}, and the earlier best one now only "
            f"{fmean(found.usual):,.4g}. So the last policy is the best."
        )
        return last

    def safest_of(self, candidates: Sequence[Policies]) -> Mapping[str, Policy]:
        """For policies with limits. Evaluation chose the best for its luck too, so each plays new
        episodes, in both forms. The likeliest action wins unless sampling is clearly better."""
        scored = []
        for policies in candidates:
            usual, other = (forced(policies, form) for form in (True, False))
            scores = [self._play(own, self._episodes_for_limits, 0) for own in (usual, other)]
            samples = Comparison.of(scores[0], scores[1], 0.0).is_clear
            scored.append((scores[samples]._merit, other if samples else usual))
        return max(scored, key=lambda pair: pair[0])[1]

    def _play(self, policies: Policies, episodes: int, first: int) -> Evaluation:
        score = self._environments.score
        return score(policies, episodes, Purpose.HAND_OVER, first, None, self._place)
