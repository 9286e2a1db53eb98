"""The ways in which a player stops."""

import time
from typing import NoReturn


class Ending(Exception):
    """Stops the player. The message is the reason that goes in its log."""

    status = 0


class Failure(Ending):
    """The game cannot start, or cannot reach its trainer."""

    status = 1


class BadReply(Ending):
    """The trainer sent something that Unity would throw on, or would silently misplay."""

    status = 3


def idle() -> NoReturn:
    """Stay alive until killed, as a game with no trainer does."""
    while True:
        time.sleep(3600)
