"""Makes `canter train`'s flags from the settings' declarations.

Flags stay text here, and only those that were typed are passed on. So they go through the same
reader as a config file, and a default can never mask a preset.
"""

import argparse
import typing
from collections.abc import Collection
from typing import Any, Literal

from canter.config.algorithms import ALGORITHMS
from canter.config.config import algorithms_with, all_declarations
from canter.config.declaration import Declaration, Tag, declarations
from canter.config.values import TEAMS, plain_type

HELP_ALL = "--help-all"
# What --help shows. The defaults choose the others well enough for a first run.
_MAIN_SETTINGS = (
    "algo",
    "out",
    "steps",
    "seed",
    "env_option",
    "init_from",
    "demonstrations",
    "self_play",
    "memory",
    "baseline",
)


class _Help(argparse.Action):
    """Prints the help, without the flags in `const`."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        for action in self.const:
            action.help = argparse.SUPPRESS
        parser.print_help()
        parser.exit()


def add_setting_flags(parser: argparse.ArgumentParser, but: Collection[str] = ()) -> None:
    """Also adds --help, for the main settings, and --help-all. The parser must have neither."""
    groups: dict[str, Any] = {"main settings": parser.add_argument_group("main settings")}
    others = []
    for name, declaration in all_declarations().items():
        if name not in ("env", *but) and Tag.OFFLINE not in declaration.tags:
            title = "main settings" if name in _MAIN_SETTINGS else group_title(declaration)
            groups[title] = groups.get(title) or parser.add_argument_group(title)
            action = add_flag(groups[title], declaration)
            others += [] if name in _MAIN_SETTINGS else [action]
    form: dict[str, Any] = {"action": _Help, "nargs": 0, "default": argparse.SUPPRESS}
    parser.add_argument("-h", "--help", const=others, help="Show the main settings.", **form)
    parser.add_argument(HELP_ALL, const=[], help=f"Show the {len(others)} others too.", **form)


def add_flag(
    parser: Any, declaration: Declaration, show_default: bool = True, flag: str | None = None
) -> argparse.Action:
    default = default_of(declaration) if show_default else ""
    kind = plain_type(declaration.annotation)
    origin = typing.get_origin(kind)
    form: dict[str, Any]
    if kind is bool and declaration.name.startswith("no_"):
        form = {"action": "store_true"}  # argparse would take --no-graphics for a negation.
    elif kind is bool:
        form = {"action": argparse.BooleanOptionalAction}
    elif origin is Literal:
        form = {"metavar": "|".join(typing.get_args(kind))}
    elif origin is tuple:
        form = {"nargs": "*", "metavar": declaration.metavar or "N"}
    elif origin is list:
        form = {"nargs": argparse.REMAINDER}
    elif kind == TEAMS:
        form = {"nargs": "+", "metavar": declaration.metavar}
    elif origin is dict:
        form = {"action": "append", "metavar": "KEY=VALUE"}
    else:
        form = {"metavar": declaration.metavar or {int: "N", float: "X", str: "PATH"}[kind]}
    return parser.add_argument(
        flag or "--" + declaration.name.replace("_", "-"),
        dest=declaration.name,
        help=declaration.help.replace("%", "%%") + (f" (default: {default})" if default else ""),
        default=argparse.SUPPRESS,
        **form,
    )


def group_title(declaration: Declaration) -> str:
    if Tag.ML_AGENTS in declaration.tags:
        return "matching ML-Agents"
    if not (algorithms := algorithms_with(declaration.name)):
        return "the run"
    return "all algorithms" if len(algorithms) == len(ALGORITHMS) else ", ".join(algorithms)


def default_of(declaration: Declaration) -> str:
    algos_by_default: dict[str, list[str]] = {_spell(declaration.default): []}
    is_ours = all_declarations().get(declaration.name) is declaration  # Not a Unity namesake.
    for algo in algorithms_with(declaration.name) if is_ours else ():
        default = declarations(ALGORITHMS[algo])[declaration.name].default
        algos_by_default.setdefault(_spell(default), []).append(algo)
    usual, *others = algos_by_default
    exceptions = [f"{other} for {', '.join(algos_by_default[other])}" for other in others]
    return "; ".join(exceptions if declaration.default in (None, {}) else [usual, *exceptions])


def _spell(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()
