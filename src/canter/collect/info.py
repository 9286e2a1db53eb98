"""Averages the numbers that an environment puts in the `info` of an episode's last step."""

from collections.abc import Iterable, Mapping

from canter.envs.results import SUCCESS
from canter.system.console import Warn

MOST_NAMES, LONGEST_NAME = 50, 100

Info = Mapping[str, float]


class InfoNames:
    """The names that are reported, in the order in which they first came."""

    def __init__(self, warn: Warn, known: Iterable[str] = ()) -> None:
        self.names: dict[str, None] = dict.fromkeys(known)
        self._warn: Warn | None = warn

    def kept(self, info: Info | None) -> dict[str, float]:
        """Note the new names of one episode, and return its numbers that are reported."""
        kept, left_out = {}, []
        for name, value in (info or {}).items():
            has_room = len(self.names) < MOST_NAMES and len(name) <= LONGEST_NAME
            if name == SUCCESS or not name.isprintable():  # Those are Canter's own.
                continue
            if name in self.names or has_room:
                self.names[name], kept[name] = None, value
            else:
                left_out.append(name[:LONGEST_NAME])
        if left_out and self._warn:
            self._warn(
                f"Canter reports the first {MOST_NAMES} numbers in `info`, under names of up to "
                f"{LONGEST_NAME} characters. It leaves out {', '.join(left_out[:5])}"
                f"{' and others' * (len(left_out) > 5)}. Put fewer in the last step's info."
            )
            self._warn = None
        return kept


def means_of(episodes: Iterable[Info]) -> dict[str, float]:
    """Each name's mean, over the episodes that have it."""
    values: dict[str, list[float]] = {}
    for info in episodes:
        for name, value in info.items():
            values.setdefault(name, []).append(value)
    return {name: sum(own) / len(own) for name, own in values.items()}
