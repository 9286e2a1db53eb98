"""Keeps a user's text from acting on the terminal, the picture or the page that shows it."""

import re

# Control characters, marks that reorder text or end a line, and what UTF-8 or XML cannot hold.
# Joiners are left alone, since ordinary words and emoji need them.
_ACTIVE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u206f\ud800-\udfff\ufffe\uffff]"
)


def plain_line(text: str) -> str:
    r"""Spell out each such character as Python would: ESC gives \x1b, and a line break \n."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def plain_lines(text: str) -> str:
    """As `plain_line`, for a message whose line breaks and tabs are part of its layout."""
    return "".join(
        part if part in ("\n", "\t") else plain_line(part)
        for part in re.split(r"([\n\t])", text.replace("\r\n", "\n"))
    )
