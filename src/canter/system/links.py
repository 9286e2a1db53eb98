"""Detects links in a run folder, through which a write could change files elsewhere."""

import os
from collections.abc import Iterable
from pathlib import Path

from canter.errors import CanterError


def is_link(path: Path) -> bool:
    """Whether `path` is a symbolic link or a Windows junction."""
    return path.is_symlink() or _real(path) != _real(path.parent) / path.name


def is_shared(file: Path) -> bool:
    """Whether writing to it in place would change a file of another name too."""
    return file.is_symlink() or (file.is_file() and file.stat().st_nlink > 1)


def leads_out(path: Path, run: Path) -> bool:
    return not _real(path).is_relative_to(_real(run))


def check_inside(run: Path, folders: Iterable[Path]) -> None:
    for folder in folders:
        if leads_out(folder, run):
            raise CanterError(
                f"{folder} is a link to {_real(folder)}, and Canter writes nothing outside a run's "
                "folder. Put a copy of that folder in place of the link. To keep a run on another "
                "disk, link its whole folder."
            )


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike `resolve`, this survives a loop of links.
