"""Each file that a user names as `my_env.py:make` is imported as a module of this package.

So a user's env.py or random.py displaces no other module. The module's name spells out the file's
path. Any process can therefore import it by name alone, as a child that an environment starts with
`multiprocessing` has to.
"""

import importlib.util
import os
import re
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any


def module_name(path: Path) -> str:
    return f"{__name__}.{os.fsencode(path).hex()}"


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        module.__package__ = ""  # A file may ask, to choose between relative and plain imports.
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, spelling = name.rpartition(".")
        if package != __name__ or not re.fullmatch("([0-9a-f]{2})+2e7079", spelling):  # ".py"
            return None
        file = os.fsdecode(bytes.fromhex(spelling))
        return importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file))


sys.meta_path.append(_Finder)
