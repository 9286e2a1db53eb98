"""Makes the last choices about a run's policy, on episodes that its final score does not use."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from statistics import fmean

from canter.config.seeds import Purpose
from canter.config.settings import RunSettings
from canter.envs.user_code.changes import Call
from canter.evaluation.comparing import Policies, compare, forced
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
        self._environments, self._say = environments, console.say
        self._compare = partial(compare, self._play, episodes=episodes, steps=steps // 2, risk=risk)
        # Held-out data may be the same whatever the seed. It must stay unseen if it chose nothing.
        self._place: Place | None = None if run.eval_every else "own"
        if task_calls:
            self._place = "steered"
            environments.steer(task_calls)

    def in_better_form(self, policies: Policies) -> dict[str, Policy]:
        """With the likeliest action, unless sampling is clearly better."""
        found = self._compare(forced(policies, True), forced(policies, False))
        if found.is_clear:
            self._say(
                f"Sampling its actions scores {fmean(found.other):,.4g}, and taking the likeliest "
                f"only {fmean(found.usual):,.4g}."
            )
        return forced(policies, not found.is_clear)

    def better_of(self, trained: Policies, start: Policies) -> Mapping[str, Policy]:
        found = self._compare(trained, start)
        if fmean(found.other) - fmean(found.usual) <= found.risk:
            return trained
        self._say(
            f"The starting policy scores {fmean(found.other):,.4g}, and the trained one only "
            f"{fmean(found.usual):,.4g}. So the best policy is still the starting one."
        )
        return start

    def _play(self, policies: Policies, episodes: int, first: int) -> Evaluation:
        score = self._environments.score
        return score(policies, episodes, Purpose.HAND_OVER, first, None, self._place)
