"""What a benchmark's command line asks for: which rows, and beside which other Canter."""

import argparse
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

Row = TypeVar("Row")


def row_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    meaning = "Keep the rows whose name has any of these, such as Pendulum or td3."
    parser.add_argument("words", nargs="*", metavar="WORD", help=meaning)
    return parser


def chosen_rows(words: list[str], rows: Mapping[str, Row]) -> list[Row]:
    """`rows` are by name. No words means all of them."""
    words = [word.lower() for word in words] or [""]
    for word in words:
        if not any(word in name.lower() for name in rows):
            raise SystemExit(
                "\n  ".join([f"No row has {word!r} in its name. These do exist:", *rows])
            )
    return [row for name, row in rows.items() if any(word in name.lower() for word in words)]


def run_chosen(usage: str | None, *measurements: Callable[[], None]) -> None:
    """Run those that the command line names. No names means all of them."""
    by_name = {each.__name__: each for each in measurements}
    if set(sys.argv[1:]) - by_name.keys():
        raise SystemExit(usage)
    for name in sys.argv[1:] or by_name:
        by_name[name]()


def add_baseline_flag(parser: argparse.ArgumentParser) -> None:
    def checkout(text: str) -> Path:
        if not Path(text, "src", "canter").is_dir():
            raise argparse.ArgumentTypeError(
                f"{text} is no checkout of Canter: it has no src/canter"
            )
        return Path(text).resolve()

    meaning = "Another checkout of Canter, to measure beside this one."
    parser.add_argument("--baseline", type=checkout, metavar="DIR", help=meaning)
