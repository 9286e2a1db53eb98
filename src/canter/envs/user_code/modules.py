"""The variables of the user's own modules, which all copies of an environment share."""

import os
import random
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_LIBRARIES = tuple(
    f"{folder}{os.sep}"
    for folder in (
        sysconfig.get_path("stdlib"),
        Path(os.__file__).parent,
        Path(sys.base_prefix, "DLLs"),  # On Windows, the standard library's compiled modules.
        Path(__file__).parents[2],
    )
)


class Variable(NamedTuple):
    owner: Any  # A module or a class.
    name: str
    value: Any


def variables(package: str | None = None) -> Iterator[Variable]:
    """The module and class variables of `package`, and of every module that is not installed."""
    for module_name, module in list(sys.modules.items()):
        # getattr would wake a module that loads lazily, and isinstance believes a proxy's claim.
        if not issubclass(type(module), ModuleType):
            continue
        members = object.__getattribute__(module, "__dict__")
        file = members.get("__file__")
        is_installed = (
            not isinstance(file, str) or file.startswith(_LIBRARIES) or "-packages" in file
        )
        if is_installed and module_name.partition(".")[0] != package:
            continue
        for name, value in list(members.items()):
            if not name.startswith("__"):
                yield Variable(module, name, value)
                if issubclass(type(value), type) and value.__module__ == module_name:
                    for key, member in list(vars(value).items()):
                        if not key.startswith("__"):
                            yield Variable(value, key, member)


@contextmanager
def generators_kept(package: str | None) -> Iterator[None]:
    """Restore the user's module-level generators afterwards, since evaluation may change them."""
    found = [variable for variable in variables(package) if type(variable.value) in GENERATORS]
    states = [_state_of(variable.value) for variable in found]
    try:
        yield
    finally:
        for (owner, name, generator), state in zip(found, states, strict=True):
            setattr(owner, name, generator)
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            elif isinstance(generator, np.random.RandomState):
                generator.set_state(state)
            else:
                generator.setstate(state)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate()
