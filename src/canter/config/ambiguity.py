"""Numbers that mean one thing in one country, and another elsewhere: 100.000 and [1,024].

Each function returns what is wrong with the text, or None where it has only one likely meaning.
"""

import re

_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}(?:\.\d{3})+) ?([kKmM]?)")
# As a decimal, 1.500 would be written 1.5. Numbers such as 3.142, 9.810 and 10.0.0.100 pass.
ROUND_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d00|(\.\d{3})+\.000)")
_BEFORE_A_ZERO = re.compile(r"(?<![\d.])\d+[,\s]0\d+")
_AFTER_ONE_DIGIT = re.compile(r"(?<![\d.])[1-9],\d{3}(?!\d)")


class SpelledFloat(float):
    """A number such as 1.500 that keeps its spelling, so that its setting can check it later."""

    def __init__(self, spelling: str) -> None:
        self._spelling = spelling

    def __repr__(self) -> str:
        return self._spelling


def point_in_count(text: str) -> str | None:
    if not (found := _GROUPED.fullmatch(text.strip())):
        return None
    digits, suffix = found.groups()
    readings = [digits.replace(".", "") + suffix]
    if digits.count(".") == 1:
        decimal = digits.rstrip("0").rstrip(".")
        readings.append(f"{digits}0{suffix}" if decimal == digits else decimal + suffix)
    return (
        f"{found[0]} is ambiguous, since a point may mark decimals or thousands. "
        f"Write {' or '.join(readings)}"
    )


def point_in_number(text: str) -> str | None:
    """As `point_in_count`, for a setting that takes decimals: 1.500 is ambiguous, 3.142 is not."""
    return point_in_count(text) if ROUND_THOUSANDS.fullmatch(text.strip()) else None


def comma_in_list(text: str, of_sizes: bool = False) -> str | None:
    """64,64 and 1,100 are two numbers each. 1,024 is ambiguous, as is 1,100 in a list of sizes."""
    found = _BEFORE_A_ZERO.search(text) or (_AFTER_ONE_DIGIT.search(text) if of_sizes else None)
    if not found:
        return None
    return (
        f"{found[0]} is ambiguous, since it may be one number or two. Write one number in one "
        "piece (1024), and two with a comma and a space between them (1, 24)"
    )
