"""The value of an environment parameter."""

from typing import Literal, NamedTuple


class Sampler(NamedTuple):
    """The game draws from it each time that it reads the parameter."""

    kind: Literal["constant", "uniform", "gaussian", "multirangeuniform"]
    numbers: tuple[float, ...]  # The value; min and max; mean and deviation; each min and max.
    seed: int = -1

    def __str__(self) -> str:
        numbers = ", ".join(f"{number:g}" for number in self.numbers)
        return numbers if self.kind == "constant" else f"{self.kind}({numbers})"
