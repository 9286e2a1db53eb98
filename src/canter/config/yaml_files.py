"""Reads and writes settings as YAML."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from canter.config.ambiguity import ROUND_THOUSANDS, SpelledFloat, comma_in_list, point_in_number
from canter.errors import CanterError

MOST_BYTES, MOST_DEPTH, MOST_VALUES = 1_000_000, 20, 10_000

_EXPONENT = re.compile(r"^[-+]?(\d[\d_]*\.?[\d_]*|\.\d+)[eE][-+]?\d+$")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)+([eE][-+]?\d+)?")
_COMMA_ADVICE = (
    "has a comma, which is ambiguous. Write decimals with a point (0.99), counts without commas "
    "(100000 or 100k), lists in brackets ([64, 64]), and text in quotes"
)


class Document(dict[Any, Any]):
    """A file's mapping, with the line that each key is on."""

    lines: dict[str, int]


class _AmbiguousError(yaml.MarkedYAMLError):
    pass


class _Loader(yaml.SafeLoader):
    """PyYAML's safe loader, made to refuse what it would misread or take for ever to read."""

    def __init__(self, stream: bytes | str) -> None:
        super().__init__(stream)
        self._depth = self._values = 0
        self._extents: dict[int, tuple[int, int]] = {}  # By node: values and depth, with aliases.

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)
        before, self._depth = self._values, self._depth + 1
        _require(self._depth <= MOST_DEPTH, f"it is nested more than {MOST_DEPTH} deep", mark)
        node: Any = super().compose_node(parent, index)
        if is_alias:
            _require(id(node) in self._extents, "an alias refers to itself", mark)
            self._values += self._extents[id(node)][0]
        else:
            self._values += 1
            deepest = max((self._extents[id(child)][1] for child in _children(node)), default=0)
            self._extents[id(node)] = self._values - before, deepest + 1
        depth, self._depth = self._depth - 1 + self._extents[id(node)][1], self._depth - 1
        _require(depth <= MOST_DEPTH, f"it is nested more than {MOST_DEPTH} deep", mark)
        too_many = f"it has more than {MOST_VALUES:,} values, counting those that aliases repeat"
        _require(self._values <= MOST_VALUES, too_many, mark)
        if isinstance(node, yaml.MappingNode) and not is_alias:
            _check_mapping(node)
            if not self._depth:  # Check the top level too: {steps: 100,000} is read as two keys.
                _check_numbers(node, "")
        return node

    def construct_tuple(self, node: Any) -> tuple[Any, ...]:
        return tuple(self.construct_sequence(node, deep=True))

    def construct_decimal(self, node: Any) -> float:
        if ROUND_THOUSANDS.fullmatch(node.value):
            return SpelledFloat(node.value)
        return self.construct_yaml_float(node)

    def construct_whole_number(self, node: Any) -> int | str:
        """YAML 1.1 would read 010 as eight, and 1:30 as ninety."""
        if ":" in node.value:
            return node.value
        is_decimal = re.fullmatch(r"[-+]?[\d_]+", node.value)
        return int(node.value.replace("_", "")) if is_decimal else self.construct_yaml_int(node)


def _children(node: Any) -> list[Any]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _check_mapping(node: yaml.MappingNode) -> None:
    seen = set()
    for key, value in node.value:
        if isinstance(key, yaml.ScalarNode):
            _require(key.value not in seen, f"{key.value} is given twice; keep one", key.start_mark)
            seen.add(key.value)
        _check_numbers(value, str(key.value) if isinstance(key, yaml.ScalarNode) else "")


def _check_numbers(node: Any, key: str) -> None:
    """Refuse ambiguous numbers, such as 1,024, while their spelling is still known."""
    if _is_plain(node):
        if _DECIMAL_COMMA.fullmatch(node.value):
            _refuse(f"{node.value[:40]} {_COMMA_ADVICE}", node)
        # Env options have no declared type.
        if key.replace("-", "_").removeprefix("eval_").startswith("env_option"):
            _refuse(point_in_number(node.value), node)
    for first, second in itertools.pairwise(children := _children(node)):
        is_tight = first.end_mark.index + 1 == second.start_mark.index
        if is_tight and _is_plain(first) and _is_plain(second):
            text = f"{first.value},{second.value}"
            if isinstance(node, yaml.MappingNode) and _DECIMAL_COMMA.fullmatch(text):
                _refuse(f"{text[:40]} {_COMMA_ADVICE}", first)
            _refuse(comma_in_list(text, of_sizes=key.endswith("hidden")), first)
    for child in children:
        _check_numbers(child, key)


def _is_plain(node: Any) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.style is None


def _refuse(ambiguity: str | None, node: Any) -> None:
    if ambiguity:
        raise _AmbiguousError(problem=ambiguity, problem_mark=node.start_mark)


def _require(holds: bool, problem: str, mark: Any) -> None:
    if not holds:
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Dumper(yaml.SafeDumper):
    pass


class _OptionTuple(tuple[Any, ...]):
    """An environment may treat a tuple otherwise than a list, as NumPy's indexing does."""


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_whole_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_decimal)
# PyYAML follows YAML 1.1, where 3e-4 is text. The dumper must know too, to quote such text.
for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+.0123456789"))
for _refused in (_DECIMAL_COMMA, ROUND_THOUSANDS):
    _Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _refused, list("-+0123456789"))
_Dumper.add_representer(SpelledFloat, lambda dumper, value: dumper.represent_float(float(value)))
# Options that a script works out with NumPy are the same numbers, and must survive in the file.
for _number in (np.bool_, np.int8, np.uint8, np.int32, np.int64, np.float32, np.float64):
    _Dumper.add_representer(_number, lambda dumper, value: dumper.represent_data(value.item()))
_Loader.add_constructor("!tuple", _Loader.construct_tuple)
_Dumper.add_representer(
    _OptionTuple, lambda dumper, items: dumper.represent_sequence("!tuple", items, True)
)
_Dumper.add_representer(
    tuple, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True)
)


def read_file(path: str | Path) -> Document:
    return read_yaml(read_content(path), path)


def read_content(path: str | Path) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise CanterError(f"Cannot read the config file {path}: {error.strerror}.") from None
    if len(content) > MOST_BYTES:
        raise CanterError(f"{path} is over 1 MB, so it is not a config file. Check the path.")
    return content


def read_yaml(content: bytes, path: str | Path) -> Document:
    """Parse the content of a config file. `path` is only for error messages."""
    try:
        # Given bytes, PyYAML tells UTF-8 from UTF-16 by the byte order mark.
        loader = _Loader(content)
        root = loader.get_single_node()
        values = {} if root is None else loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "" if isinstance(error, _AmbiguousError) else _hint(str(error.problem), content)
        raise CanterError(f"{path}{line}: {error.problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        raise CanterError(
            f"{path} is not text in UTF-8 or UTF-16 ({error.reason}). Save it as UTF-8."
        ) from None
    except Exception as error:  # PyYAML lets through whatever converting a value raises.
        raise CanterError(
            f"{path} has a value that YAML cannot read ({error}). Quote it."
        ) from None
    if not isinstance(values, dict | None):
        raise CanterError(f"{path} must hold lines of 'setting: value', such as 'gamma: 0.99'.")
    document = Document(values or {})
    pairs = root.value if root is not None and values else ()
    document.lines = {str(key.value): key.start_mark.line + 1 for key, _ in pairs}
    return document


def _hint(problem: str, content: bytes) -> str:
    """Advice on stray characters, which often come with settings pasted from a web page."""
    if "'\\t'" in problem:
        return " Use spaces in place of tabs."
    if "'`'" in problem:
        return " Delete Markdown's lines of ```."
    if "\N{NO-BREAK SPACE}".encode() in content:
        return " The file has no-break spaces. Type plain ones in their place."
    return ""


def read_option(text: str) -> tuple[str, Any]:
    """Split `key=value`. The value is read as YAML, and stays text if it is nothing else."""
    key, equals, spelling = text.partition("=")
    if not equals or not key:
        raise CanterError(f"An env option is written key=value, such as g=9.81, not {text!r}.")
    if _DECIMAL_COMMA.fullmatch(spelling):
        raise CanterError(f"The env option {text} {_COMMA_ADVICE}.")
    if spelling in ("None", "null"):
        return key, None
    try:
        _check_numbers(yaml.compose(spelling, _Loader), "env_option")
        value = yaml.load(spelling, _Loader)
    except _AmbiguousError as error:
        raise CanterError(f"The env option {key}: {error.problem}.") from None
    except Exception:
        return key, spelling
    # YAML would also make a mapping of "a: b", and a date of 2026-01-01.
    is_collection = spelling[:1] in ("[", "{", '"', "'")
    is_scalar = isinstance(value, int | float) and not re.search("[:#]", spelling)
    return key, value if is_collection or is_scalar else spelling


def can_write(value: Any) -> bool:
    """Whether a value can be written to a config file and read back."""
    try:
        text = to_yaml({"env_option": {"name": value}})
        yaml.load(text, _Loader)
    except yaml.YAMLError:
        return False
    return len(text) < MOST_BYTES // 10


def to_yaml(values: Mapping[str, Any]) -> str:
    marked = {key: _marked(own) if key.endswith("_option") else own for key, own in values.items()}
    return yaml.dump(marked, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _marked(value: Any, depth: int = MOST_DEPTH) -> Any:
    """Deeper values are refused when they are read."""
    if type(value) is dict and depth:
        return {key: _marked(own, depth - 1) for key, own in value.items()}
    if type(value) in (list, tuple) and depth:
        kind = list if type(value) is list else _OptionTuple
        return kind(_marked(own, depth - 1) for own in value)
    return value
