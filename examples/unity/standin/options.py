"""The command line: Unity's own flags, and those that only a stand-in needs."""

import argparse
import re
from pathlib import Path

from standin.faults import FAULTS

Options = argparse.Namespace

_UNITY_FLAGS = ("-nographics", "-batchmode", "-logfile")


def parse_options(arguments: list[str], description: str | None) -> Options:
    parser = argparse.ArgumentParser(
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        # With `-h`, argparse would take Unity's `-hideWindow` for a bundle of short flags.
        add_help=False,
    )
    parser.add_argument("--help", action="help", help="show this message")

    add = parser.add_argument_group("as in Unity").add_argument
    add("--mlagents-port", type=int, metavar="N", help="the trainer's port on 127.0.0.1")
    add("-nographics", action="store_true", help="cameras give blank images")
    add("-batchmode", action="store_true", help="has no effect")
    add("-logfile", type=Path, metavar="PATH", help="write a log here (any letter case)")

    add = parser.add_argument_group("stand-in").add_argument
    add("--editor", action="store_true", help="dial the Editor's port, as pressing Play does")
    add("--editor-port", type=int, default=5004, metavar="N", help="default: 5004")
    add("--wait-for-trainer", action="store_true", help="keep dialling; Unity dials only once")
    add("--report", type=Path, metavar="FILE", help="append what happens as JSON lines")
    add("--behavior-name", metavar="NAME", help="rename the game's first behaviour")
    add("--package-version", type=_version, metavar="V", help="sets image layout; default: 3.0.0")
    add("--late-after", type=int, default=200, metavar="N", help="Traps: exchanges before Late")

    add = parser.add_argument_group("faults").add_argument
    add("--fault", choices=FAULTS, metavar="NAME", help=", ".join(FAULTS))
    add("--fault-after", type=int, default=20, metavar="N", help="sound exchanges before it")
    add("--fault-once", type=Path, metavar="FILE", help="only if FILE is missing; creates it")
    add("--pause-seconds", type=float, default=2.0, metavar="S", help="default: 2")

    # Unity reads its own flags in any letter case, and leaves unknown words to the game.
    words = [word.lower() if word.lower() in _UNITY_FLAGS else word for word in arguments]
    options, _ = parser.parse_known_args(words)
    return options


def _version(text: str) -> str:
    if not re.fullmatch(r"\d+\.\d+\.\d+(-.+)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version such as 3.0.0")
    return text
