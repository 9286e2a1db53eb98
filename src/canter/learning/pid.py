"""A PID controller (Stooke et al. 2020), whose gains suit a measurement of any scale.

Its error is in units of the limit, or of the noise in what is measured.
"""

import math
from dataclasses import dataclass

import numpy as np

_P, _I, _D = 1.0, 1.0, 1.0
_LARGEST_ERROR = 2.0
_WINDOW = 0.2  # The time over which the latest measurements are averaged.
_MARGIN = 0.15  # The most that it aims under the limit, as a share of that.


@dataclass
class Controller:
    """Time is in spans: the steps that it takes a policy to respond."""

    integral: float = 0.0
    time: float = 0.0  # How long it has been measuring.
    count: float = 0.0  # How many values it has measured.
    mean: float = 0.0  # Of the latest values.
    earlier_mean: float = 0.0
    variance: float = 0.0
    ratio: float = 1.0  # The measurement in evaluation, without exploration, over that in training.

    def measure(self, values: np.ndarray, time: float) -> None:
        self.time, self.count = self.time + time, self.count + len(values)

        def moved(old: float, new: float, memory: float) -> float:
            return old + max(-math.expm1(-time / memory), time / self.time) * (new - old)

        self.mean = moved(self.mean, float(values.mean()), _WINDOW)
        self.earlier_mean = moved(self.earlier_mean, self.mean, 1.0)
        self.variance = moved(self.variance, float(np.mean((values - self.mean) ** 2)), 3.0)

    def calibrate(self, scored: float, count: int, most: float) -> None:
        """`scored` is the mean of so many values in an evaluation. Only a clear gap counts."""
        if self.mean > 0 and scored >= 0:
            error = math.sqrt(self.variance / count)
            nearest = min(max(self.mean, scored - error), scored + error)
            self.ratio = math.sqrt(self.ratio * min(max(nearest / self.mean, 1 / most), most))

    def advance(self, limit: float, time: float, most: float) -> float:
        """Returns the output, from 0 to `most`."""
        if not self.time:
            return self.integral
        limit, spread = limit / self.ratio, math.sqrt(self.variance)
        noise = spread / math.sqrt(max(_WINDOW * self.count / self.time, 1))  # Of the mean.
        unit = max(2 * noise, abs(limit) / 2) or abs(self.mean) or 1.0
        # A policy that aimed at its limit would be over it half of the time.
        aim = limit - min(_MARGIN * abs(limit), spread / 2)
        error, rise = np.clip(
            [(self.mean - aim) / unit, max(self.mean - self.earlier_mean, 0) / unit],
            -_LARGEST_ERROR,
            _LARGEST_ERROR,
        ).tolist()
        self.integral = min(max(self.integral + _I * error * time, 0.0), most)
        return min(max(self.integral + _P * error + _D * rise, 0.0), most)
