"""Rewrites the tables at the end of reference/settings.md, and the typed keywords of
src/canter/config/keywords.py, from the settings' declarations."""

import json
import re
import typing
from pathlib import Path

from canter.cli.flags import default_of, group_title
from canter.config.config import all_declarations, not_for_agents, tagged
from canter.config.declaration import Declaration, Tag
from canter.config.values import allows_auto, allows_none, plain_type
from canter.planning.features import FEATURES, WORDS

PAGE = Path(__file__).parent / "reference/settings.md"
MARK = "<!-- Written by docs/update_settings.py from here on. -->\n"
KEYWORDS = Path(__file__).parents[1] / "src/canter/config/keywords.py"
KEYWORDS_HEAD = '''"""The settings as typed keywords, for editors and type checkers.

docs/update_settings.py writes this file from the settings' declarations.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from canter.config.common import Activation

Count = int | float  # Such as 500_000 or 1e6.
'''
PATH = "str | PathLike[str]"
OWN_TYPES = {
    "entities": "Sequence[str] | bool",
    "presence": "Sequence[str | int]",
    "activation": "Activation",
    "out": PATH,
    "init_from": PATH,
    "demonstrations": PATH,
    "eval_env": "Any",
    "opponent": "Any",
    "baseline": "Any",
    "teams": "Mapping[str, Sequence[str]] | Sequence[Sequence[str]]",
    "hook": "Callable[..., Any] | str",
}


def updated_page() -> str:
    groups: dict[str, list[str]] = {}
    for name, declaration in all_declarations().items():
        meaning = declaration.help
        if typing.get_origin(declaration.annotation) is typing.Literal:
            meaning += f" One of {', '.join(typing.get_args(declaration.annotation))}."
        row = f"| `{name}` | {default_of(declaration)} | {meaning} |\n"
        groups.setdefault(group_title(declaration), []).append(row)
    tables = (
        f"\n### For {title}\n\n| Setting | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"
        for title, rows in groups.items()
    )
    return (
        PAGE.read_text(encoding="utf-8").partition(MARK)[0]
        + MARK
        + "".join(tables)
        + combinations()
    )


def combinations() -> str:
    def named(name: str) -> str:
        return WORDS.get(name, f"`{name}`")

    rows = []
    for name, (needs, excludes, limits) in FEATURES.items():
        notes = [f"Needs {named(needs)}."] if needs else []
        notes += [f"Not with {named(other)}: {reason}." for other, reason in excludes.items()]
        notes += [f"With {named(other)}: {text}." for other, text in limits.items()]
        rows += [f"| {named(name)} | {' '.join(notes)} |\n"] if notes else []
    return (
        "\n## What combines\n\nAny two features can be used together, if one algorithm has both "
        "and this table does not\nsay otherwise. Canter refuses the other pairs before it "
        "trains. It also refuses `action_repeat` for one\nagent with action masks or a pointer, "
        "since an action could become forbidden while it is held.\n\n"
        f"| Feature | Rules |\n|---|---|\n{''.join(rows)}"
    )


def updated_keywords() -> str:
    known, of_runs = all_declarations(), not_for_agents()
    of_all = [name for name in known if name not in (*of_runs, "algo")]
    classes = {
        "_Shared(TypedDict": of_all,
        "AgentSettings(_Shared": ["algo"],
        "SweepSettings(_Shared": [name for name in of_runs if name != "env"],
        "TrainSettings(SweepSettings": ["algo"],
        "ResumeSettings(TypedDict": [name for name in tagged(Tag.RESUMABLE) if name != "steps"],
    }
    return KEYWORDS_HEAD + "".join(
        f"\n\nclass {head}, total=False):\n"
        + "".join(f"    {name}: {keyword_type(known[name])}\n" for name in names)
        for head, names in classes.items()
    )


def keyword_type(declaration: Declaration) -> str:
    name, kind = declaration.name, plain_type(declaration.annotation)
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        text = f"Literal[{', '.join(map(json.dumps, parts))}]"
    elif origin is tuple:
        text = f"Sequence[{getattr(parts[0], '__name__', parts[0])}]"
    elif kind is int and re.search("(^|_)(steps|every)$|^(buffer_size|episodes)$", name):
        text = "Count"
    else:
        text = "Mapping[str, Any]" if origin is dict else kind.__name__
    text = OWN_TYPES.get(name, text)
    if allows_auto(declaration.annotation):
        return f'{text} | Literal["auto"]'
    return f"{text} | None" if allows_none(declaration.annotation) and text != "Any" else text


if __name__ == "__main__":
    PAGE.write_text(updated_page(), encoding="utf-8")
    KEYWORDS.write_text(updated_keywords(), encoding="utf-8")
