"""The settings that came later than some runs, each with the value that those runs had in effect.

A new setting needs an entry here even where that is its default, since a default may change.
"""

from collections.abc import Mapping
from typing import Any

BEFORE_IT_EXISTED: dict[str, Any] = {
    "overlap": False,
    "image_detection": "shape",
}


def upgraded(settings: Mapping[str, Any], in_effect: list[str]) -> dict[str, Any]:
    """`in_effect` names the settings that such a run would save today."""
    lacking = [name for name in in_effect if name in BEFORE_IT_EXISTED and name not in settings]
    return {**settings, **{name: BEFORE_IT_EXISTED[name] for name in lacking}}
