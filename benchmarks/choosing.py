"""Which of a benchmark's rows its command line asks for."""

import argparse
from collections.abc import Mapping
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
