"""Reads and writes settings as YAML."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from canter.errors import CanterError

_EXPONENT = re.compile(r"^[-+]?(\d[\d_]*\.?[\d_]*|\.\d+)[eE][-+]?\d+$")


class _Loader(yaml.SafeLoader):
    """PyYAML's safe loader, but it refuses a repeated key where PyYAML keeps the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value} is given twice; keep one",
                        problem_mark=key.start_mark,
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    pass


# PyYAML follows YAML 1.1, where 3e-4 is text. The dumper must know too, to quote such text.
for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+.0123456789"))
_Dumper.add_representer(
    tuple, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True)
)


def read_file(path: str | Path) -> dict[Any, Any]:
    """The mapping in a YAML file."""
    try:
        # Given bytes, PyYAML tells UTF-8 from UTF-16 by the byte order mark.
        content = yaml.load(Path(path).read_bytes(), _Loader)
    except OSError as error:
        raise CanterError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Use spaces in place of tabs." if "'\\t'" in str(error.problem) else ""
        raise CanterError(f"{path}{line}: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise CanterError(f"{path} is not YAML in UTF-8 or UTF-16: {reason}.") from None
    if content is None:
        return {}
    if not isinstance(content, dict):
        raise CanterError(f"{path} must hold lines of 'setting: value', such as 'gamma: 0.99'.")
    return content


def read_option(text: str) -> tuple[str, Any]:
    """Split `key=value`. The value is read as YAML, and stays text if it is nothing else."""
    key, equals, spelling = text.partition("=")
    if not equals or not key:
        raise CanterError(f"An env option is written key=value, such as g=9.81, not {text!r}.")
    if spelling == "None":
        return key, None
    try:
        value = yaml.load(spelling, _Loader)
    except (yaml.YAMLError, ValueError):
        return key, spelling
    # YAML would also make a mapping of "a: b", a date of 2026-01-01 and 90 of 1:30.
    is_collection = spelling[:1] in ("[", "{", '"', "'")
    is_scalar = isinstance(value, int | float) and not re.search("[:#]", spelling)
    return key, value if is_collection or is_scalar or spelling == "null" else spelling


def can_write(value: Any) -> bool:
    """Whether plain YAML can hold a value."""
    try:
        yaml.dump(value, Dumper=_Dumper)
    except yaml.YAMLError:
        return False
    return True


def to_yaml(values: Mapping[str, Any]) -> str:
    return yaml.dump(dict(values), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
