"""Versions of the ML-Agents package that a game is built with."""

import re


def version_numbers(version: str) -> tuple[int, ...]:
    """(3, 0, 0) for "3.0.0-exp.1", and () if the game gave no version."""
    return tuple(map(int, re.findall(r"\d{1,9}", version.split("-")[0])[:3]))
