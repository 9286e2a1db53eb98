"""Plays a baseline on the episodes that a policy was scored on, and compares them in pairs."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from canter.config.seeds import Purpose
from canter.envs.contract import Behavior, Environment
from canter.envs.opponents.players import FixedPlayer, FunctionPlayer, Mover
from canter.envs.user_code.importing import find_function
from canter.evaluation.evaluator import FEWEST_ON_A_BUDGET, Evaluator
from canter.evaluation.intervals import margin_of_mean
from canter.evaluation.play import play
from canter.evaluation.players import find_player
from canter.evaluation.scoring import Evaluation
from canter.policy.arrays import concatenate, take
from canter.policy.spaces import Leaves
from canter.runs.baselines import BaselineScore


class Contender(NamedTuple):
    """A baseline that is ready to play."""

    player: FixedPlayer
    name: str

    @classmethod
    def find(cls, given: Any) -> "Contender":
        """A run's policy acts as its run chose."""
        player, reference = find_player(given, "baseline", deterministic=None)
        if isinstance(player, FunctionPlayer):
            player = _Rule(player.function, player.role)
        if not isinstance(reference, str):
            reference = getattr(given, "__name__", f"the given {type(given).__name__}")
        return cls(player, reference)

    def check_fits(self, behaviors: Mapping[str, Behavior]) -> None:
        """Raise now for what would otherwise show only after training."""
        for name, behavior in behaviors.items():
            self.player.mover(name, behavior, np.random.default_rng(0))

    def compared_with(
        self,
        score: Evaluation,
        evaluator: Evaluator,
        purpose: Purpose,
        seed: int,
        opponent: FixedPlayer | None,
        budget: int | None = None,
    ) -> BaselineScore:
        """The other arguments are those that gave `score`. With a `budget` of steps, it plays only
        as many of the episodes as that allows."""
        patience = budget and max(budget // FEWEST_ON_A_BUDGET, 2 * max(score.lengths))
        own = evaluator.for_a_baseline(isinstance(self.player, _Rule), budget, patience)
        return _paired(
            self.name, score, own.score(self.player, score.episodes, purpose, seed, opponent)
        )

    def try_out(self, environment: Environment, seed: int) -> None:
        """Have it choose its first actions, to raise for any that are not valid."""
        seeds, rng = [seed] * environment.copies, np.random.default_rng(seed)
        next(play(environment, seeds, lambda _: self.player, rng, "The environment"))


@dataclass(frozen=True)
class _Rule(FunctionPlayer):
    """It may keep a state, as a controller does. So it plays one episode at a time if it can."""

    def mover(self, name: str, behavior: Behavior, rng: np.random.Generator) -> Mover:
        plain, rule = super().mover(name, behavior, rng), find_function(self.function, self.role)[0]
        if not hasattr(rule, "reset"):
            return plain
        return _CopyForEach(
            rule, lambda own: FunctionPlayer(own, self.role).mover(name, behavior, rng)
        )


class _CopyForEach(Mover):
    """Gives each agent's episode its own copy of a rule, and resets that."""

    def __init__(self, rule: Any, mover_of: Callable[[Any], Mover]) -> None:
        self._rule, self._mover_of, self._movers = rule, mover_of, dict[int, Mover]()

    def act(self, agents: np.ndarray, observation: Leaves) -> Leaves:
        for agent in set(agents.tolist()) - self._movers.keys():
            (own := copy.deepcopy(self._rule)).reset()
            self._movers[agent] = self._mover_of(own)
        rows = ((agent, slice(row, row + 1)) for row, agent in enumerate(agents.tolist()))
        return concatenate(
            [self._movers[agent].act(agents[row], take(observation, row)) for agent, row in rows]
        )

    def end_episodes(self, agents: Iterable[int]) -> None:
        for agent in agents:
            self._movers.pop(int(agent), None)


def _paired(name: str, score: Evaluation, other: Evaluation) -> BaselineScore:
    """Luck that two players share, such as an easy start, cancels in their difference."""
    gains = [ours - theirs for ours, theirs in zip(score._by_game, other._by_game, strict=False)]
    gain, margin = fmean(gains), margin_of_mean(gains) if len(gains) > 1 else None
    by_policy = {
        policy: _paired(name, own, other.by_policy[policy])
        for policy, own in score.by_policy.items()
        if policy in other.by_policy
    }
    return BaselineScore(
        name,
        other.mean_return,
        other.episodes,
        gain,
        None if margin is None else (gain - margin, gain + margin),
        other.cut_episodes,
        by_policy if len(by_policy) > 1 else {},
        other.limits,
    )
