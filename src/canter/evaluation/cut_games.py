"""Notices games that count as draws only because a limit ended them."""

from collections.abc import Iterable, Iterator, Mapping

from canter.envs.contract import Step
from canter.envs.opponents.games import GameArena
from canter.system.console import WarnOnce


def warning_of_cut_games(
    steps: Iterable[Mapping[str, Step]], arena: GameArena, warn_once: WarnOnce
) -> Iterator[Mapping[str, Step]]:
    """Pass on the steps of one game in each copy.

    A game that pays as it goes, and always runs to its limit, may well end level. So only one that
    was truncated before it had paid anything is worth a warning.
    """
    known, paid, cut = len(arena.results), set[int](), set[int]()
    for latest in steps:
        for outcomes in (step.outcomes for step in latest.values() if step.outcomes):
            copies = outcomes.agents % arena.copies
            paid.update(copies[outcomes.reward != 0].tolist())
            cut.update(copies[outcomes.truncated & ~outcomes.terminated].tolist())
        yield latest
    if cut - paid and any(result.margin == 0 for result in arena.results[known:]):
        warn_once(
            "A game was truncated before it had a result, and counts as a draw. If games need more "
            "moves, raise max_episode_steps or the game's own limit.",
            "cut game",
        )
