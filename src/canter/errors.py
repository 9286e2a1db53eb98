"""The error that Canter raises on purpose, and the pieces that its messages share."""

import difflib
from collections.abc import Iterable


class CanterError(Exception):
    """Something that the user can put right. The message names the cause and the way out."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the nearest known word, or nothing if none is near."""
    by_lowercase = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[nearest[0]]}?" if nearest else ""


def missing_extra(purpose: str, extra: str) -> CanterError:
    """The error for a feature whose optional packages are not installed."""
    return CanterError(
        f"{purpose} needs Canter's '{extra}' extra. "
        f'In a checkout of Canter, run: pip install ".[{extra}]"'
    )
