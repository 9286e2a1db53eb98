"""Reads the words of a command line, and explains those that it cannot read."""

import argparse
import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from canter.cli.flags import HELP_ALL
from canter.cli.grammar import add_commands
from canter.config.stable_baselines import ANSWERS, answer_for
from canter.errors import CanterError, suggest


class _Parser(argparse.ArgumentParser):
    def __init__(self, allow_abbrev: bool = False, **arguments: Any) -> None:
        # An abbreviation that works today would break when a later flag shares it.
        super().__init__(allow_abbrev=allow_abbrev, **arguments)

    def error(self, message: str) -> NoReturn:
        raise CanterError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        import canter

        print(f"canter {canter.__version__}")
        parser.exit()


def parse(words: Sequence[str]) -> dict[str, Any]:
    parser = _Parser(prog="canter", description="Train reinforcement-learning agents.")
    parser.add_argument(
        "--version",
        action=_Version,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version and exit",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add_commands(commands)
    if words and not words[0].startswith("-") and words[0] not in commands.choices:
        raise CanterError(
            f"There is no command called {words[0]}.{suggest(words[0], commands.choices)} "
            f"The commands are {', '.join(commands.choices)}."
        )
    # Everything after --env-args belongs to the game, and stays as it was typed.
    end = next((n + 1 for n, word in enumerate(words) if _with_dashes(word) == "--env-args"), None)
    words = [*_with_negatives_joined(map(_with_dashes, words[:end])), *(words[end:] if end else ())]
    arguments, unknown = parser.parse_known_args(words or ["--help"])
    if unknown:
        command = commands.choices[arguments.command]
        word = next((word for word in unknown if word.startswith("-")), unknown[0]).split("=")[0]
        if (
            name := word.lstrip("-").replace("-", "_")
        ) in ANSWERS and "algo" in command.format_usage():
            raise CanterError(answer_for([name]))
        flags = set(re.findall(r"--\w[\w-]*\w", command.format_help())) - {word}
        hint = suggest(word, flags) if word.startswith("-") else ""
        see = HELP_ALL if HELP_ALL in flags else "--help"
        raise CanterError(f"{command.prog} does not take {word}.{hint} See its {see}.")
    return vars(arguments)


def _with_dashes(word: str) -> str:
    """Turn --learning_rate into --learning-rate."""
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if word.startswith("--") else word


def _with_negatives_joined(words: Iterable[str]) -> list[str]:
    """--target-return -1e3 becomes --target-return=-1e3. Before Python 3.14, argparse takes such a
    number for a flag."""
    joined: list[str] = []
    for word in words:
        if joined and re.match(r"-\.?\d", word) and re.fullmatch(r"--[\w-]+", joined[-1]):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
