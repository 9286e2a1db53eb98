"""Rewrites the tables at the end of configuration.md from the settings' declarations."""

import typing
from pathlib import Path

from canter.cli.flags import default_of, group_title
from canter.config.config import algorithms_with, all_declarations

PAGE = Path(__file__).with_name("configuration.md")
MARK = "<!-- Written by docs/update_settings.py from here on. -->\n"


def updated_page() -> str:
    groups: dict[str, list[str]] = {}
    for name, declaration in all_declarations().items():
        meaning = declaration.help
        if typing.get_origin(declaration.annotation) is typing.Literal:
            meaning += f" One of {', '.join(typing.get_args(declaration.annotation))}."
        row = f"| `{name}` | {default_of(declaration)} | {meaning} |\n"
        groups.setdefault(group_title(algorithms_with(name)), []).append(row)
    tables = (
        f"\n### For {title}\n\n| Setting | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"
        for title, rows in groups.items()
    )
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(updated_page(), encoding="utf-8")
