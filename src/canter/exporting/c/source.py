"""What all the functions of one header share: its names, constants, helpers and working memory."""

import json
import re
import textwrap
from importlib import resources
from string import Template

import numpy as np

from canter.errors import CanterError

_HELPER = re.compile(r"^// (\w+)\n(.*?)(?=^// |\Z)", re.MULTILINE | re.DOTALL)
_NUMBERS_IN_A_LINE = 6
_LARGEST = np.finfo(np.float32).max


def identifier(stem: str) -> str:
    """The start of every name in a header whose file has this stem."""
    name = "_".join(re.findall(r"\w+", stem, re.ASCII)).strip("_")
    return name if name[:1].isalpha() else "_".join(filter(None, ["policy", name]))


def in_a_comment(text: str) -> str:
    """ASCII that can neither end a comment nor start one, nor make a trigraph."""
    return json.dumps(text)[1:-1].replace("*", "\\u002a").replace("?", "\\u003f")


def literal(value: float) -> str:
    text = str(np.float32(np.clip(value, -_LARGEST, _LARGEST)))
    return f"{text}f"


def braced(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" if line else "" for line in lines), "}"]


class Source:
    def __init__(self, name: str) -> None:
        self.name, self.macro = name, name.upper()
        self.work_size = 1  # In floats. C has no empty arrays.
        self._constants: dict[tuple[str, bytes], tuple[str, np.ndarray]] = {}
        self._helpers: dict[str, str] = {}
        text = resources.files(__package__).joinpath("helpers.h").read_text("ascii")
        self._templates = dict(_HELPER.findall(text))

    def constant(self, values: np.ndarray, kind: str = "float") -> str:
        """The name of an array with these values. Equal arrays are stored once."""
        if np.isnan(values).any():
            raise CanterError("The policy has weights that are NaN. Export an earlier policy.")
        if kind == "float":
            values = np.clip(values.astype(np.float64), -_LARGEST, _LARGEST).astype(np.float32)
        entry = f"{self.name}_data{len(self._constants)}", values.ravel()
        return self._constants.setdefault((kind, values.tobytes()), entry)[0]

    def helper(self, name: str, width: int | str = "", lanes: str = "") -> str:
        """The name of a function or a type of helpers.h, which the header then includes."""
        full = f"{self.name}_{name}{width}"
        if full not in self._helpers:
            text = Template(self._templates[name].strip())
            names = {"name": self.name, "NAME": self.macro}
            self._helpers[full] = text.substitute(names, width=width, lanes=lanes)
        return full

    def definitions(self) -> list[str]:
        """One piece of text for each helper and each constant."""
        arrays = [_array(kind, *entry) for (kind, _), entry in self._constants.items()]
        return [*self._helpers.values(), *arrays]


def _array(kind: str, name: str, values: np.ndarray) -> str:
    # The shortest text that reads back as the same number.
    numbers = [number + "f" * (kind == "float") for number in values.astype(str).tolist()]
    starts = range(0, len(numbers), _NUMBERS_IN_A_LINE)
    lines = ",\n".join(", ".join(numbers[at : at + _NUMBERS_IN_A_LINE]) for at in starts)
    return f"static const {kind} {name}[{len(numbers)}] = {{\n{textwrap.indent(lines, '    ')}\n}};"
