"""Earlier policies, which a run keeps from evenly spaced points of its training."""

import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path


def kept_file(folder: Path, steps: int) -> Path:
    """`folder` is the one that holds a policy's best and last files."""
    return folder / f"step-{steps:012}.safetensors"


def kept_steps(folder: Path) -> list[int]:
    found = (re.fullmatch(r"step-(\d{12,})", path.stem) for path in folder.glob("*.safetensors"))
    return sorted(int(match[1]) for match in found if match)


def thin(folder: Path, most: int, latest: int) -> None:
    """Leave `most` policies, the newest of them from step `latest`.

    A run that was extended has too many, and loses one of the two that lie closest together: the
    later, unless that is the newest. A run that was killed may have policies from after its
    checkpoint, which no longer belong to it.
    """
    present = kept_steps(folder)
    kept = [steps for steps in present if steps <= latest]
    while len(kept) > most:
        earlier, later = min(pairwise([0, *kept]), key=lambda pair: pair[1] - pair[0])
        kept.remove(earlier if later == kept[-1] else later)
    for steps in set(present) - set(kept):
        with suppress(OSError):  # Another program may have it open. The next call tries again.
            kept_file(folder, steps).unlink()
