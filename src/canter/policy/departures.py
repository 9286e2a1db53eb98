"""Where an imported policy departs from those that Canter's settings can describe.

Each default is Canter's own way, and only an importer chooses another. A run that starts from such
a policy takes them over with its weights.
"""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Departures:
    # For each leaf of plain numbers: their limit in deviations, once they are standardised.
    number_limits: tuple[float, ...] | None = None
    limits_pixels: bool = True
    adapts_statistics: bool = True  # As it learns.
    # For each leaf: the frame that fills a stack at first, in place of an episode's first frame.
    # It is flat, or is one number for all its elements.
    blank_frames: tuple[tuple[float, ...], ...] = ()
    finds_mask: bool = True  # Whether the observation's "action_mask" is more than a feature.

    # An image's encoder: the filters, kernel and stride of each convolution, and the width of the
    # one dense layer after them.
    convolutions: tuple[tuple[int, int, int], ...] | None = None
    image_features: int | None = None
    image_activation: str = "relu"

    memory_layers: tuple[int, ...] | None = None  # The widths of the layers before its cells.
    memory_depth: int = 1  # How many cells follow one another.
    memory_is_bypassed: bool = True
    remembers_action: bool = True

    mean_limit: float | None = None  # On the Gaussians' means, before any tanh.
    scales_actions: bool = True  # If not, samples are in the environment's own units.

    def to_data(self) -> dict[str, Any]:
        """It is empty for a policy that Canter began."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    @classmethod
    def from_data(cls, data: dict[str, Any] | None) -> "Departures":
        return cls(**{name: _with_tuples(value) for name, value in (data or {}).items()})


NO_DEPARTURES = Departures()


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list | tuple) else value
