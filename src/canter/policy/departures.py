"""Where an imported policy's network departs from those that Canter's settings can describe.

Only an importer makes these. A run that starts from such a policy takes them over with its weights.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Departures:
    # For each leaf of plain numbers: their limit in deviations, once they are standardised.
    number_limits: tuple[float, ...] = ()
    # For each leaf: the frame that fills a stack at first, in place of an episode's first frame.
    # It is flat, or is one number for all its elements.
    blank_frames: tuple[tuple[float, ...], ...] = ()
    # The filters, kernel and stride of each convolution, and what follows them. No features are
    # layer-normalised.
    convolutions: tuple[tuple[int, int, int], ...] = ()
    image_features: int = 0
    image_activation: str = "relu"
    # The widths of the layers before a memory's cells, and how many cells follow one another. The
    # last action is not among its inputs, and nothing bypasses it.
    memory_layers: tuple[int, ...] = ()
    memory_depth: int = 1
    mean_limit: float | None = None  # On the Gaussians' means, before any tanh.

    @classmethod
    def from_data(cls, data: dict[str, Any] | None) -> "Departures | None":
        """The inverse of `dataclasses.asdict`."""
        return cls(**{name: _with_tuples(value) for name, value in data.items()}) if data else None


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list | tuple) else value
