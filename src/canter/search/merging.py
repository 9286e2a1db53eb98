"""Decides whether two lines that show the same position may share one node.

That saves most of the work in a game such as Nim. But an observation may leave out something that
the moves have settled, such as the score.
"""

from contextlib import suppress

from canter.search.parts import are_equal
from canter.search.playouts import play_alike
from canter.search.sandbox import Position, Sandbox

_TRIALS = 40


class Merging:
    """For one game object. Copies that differ, as by a log of their moves, are played on side by
    side, until enough pairs have played alike or one has not."""

    def __init__(self) -> None:
        self._trials, self.has_failed = 0, False

    def allows(self, sandbox: Sandbox, one: Position, other: Position, is_careful: bool) -> bool:
        """If it `is_careful`, only copies that are equal in every part may merge."""
        is_trusting = not (is_careful or self.has_failed)
        if one.is_over or (is_trusting and self._trials >= _TRIALS):
            return True
        with suppress(RecursionError):  # A part may refer back to its game.
            if are_equal(one.env, other.env):
                return True
        if is_trusting:
            self._trials, later = self._trials + 1, int(sandbox.luck.generators[0].integers(2**32))
            self.has_failed = not play_alike(sandbox, one, other, self._trials)
            sandbox.luck.seed(later)
        return is_trusting and not self.has_failed
