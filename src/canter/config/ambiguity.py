"""Numbers that mean one thing in one country, and another elsewhere: 100.000 and [1,024].

Each function returns what is wrong with the text, or None where it has only one likely meaning.
"""

import re

_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}(?:\.\d{3})+) ?([kKmM]?)")
# Nobody needs the two zeros of 1.500 as decimals. 3.142, 9.810 and 10.0.0.100 are left alone.
ROUND_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d00|(\.\d{3})+\.000)")
_BEFORE_A_ZERO = re.compile(r"(?<![\d.])\d+[,\s]0\d+")
_AFTER_ONE_DIGIT = re.compile(r"(?<![\d.])[1-9],\d{3}(?!\d)")


class SpelledFloat(float):
    """One of ROUND_THOUSANDS from a file. Only its setting can tell whether it is ambiguous."""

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
    """For a number that may well have decimals."""
    return point_in_count(text) if ROUND_THOUSANDS.fullmatch(text.strip()) else None


def comma_in_list(text: str, of_sizes: bool = False) -> str | None:
    """64,64 and 1,100 are two numbers. But 024 is none, and a size of 1 is hardly meant."""
    found = _BEFORE_A_ZERO.search(text) or (_AFTER_ONE_DIGIT.search(text) if of_sizes else None)
    if not found:
        return None
    return (
        f"{found[0]} is ambiguous, since it may be one number or two. Write one number in one "
        "piece (1024), and two with a comma and a space between them (1, 24)"
    )
