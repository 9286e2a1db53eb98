"""Reads a run's settings back, and loses none if config.yaml has been cut short.

From format 2 on, run.json has a copy of the config.yaml that Canter last wrote. The user's edits
are kept, and missing settings are restored from the copy. Without a copy they are an error.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from canter.config.config import read_settings, saved_names
from canter.config.yaml_files import read_content, read_yaml
from canter.errors import CanterError
from canter.runs.migrations import drop_removed_settings, upgraded_settings
from canter.system.console import Warn

_MOST_NAMES = 8  # In a message.


def read_saved(
    file: Path, copy: str | None, by_agent: bool, warn: Warn
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the settings, and the former values of those that have been edited."""
    if copy is None:
        return _read_whole(file, by_agent), {}
    written = _read(copy.encode(), file.with_name("run.json"))
    try:
        content = _before_cut(read_content(file) if file.exists() else b"", copy)
        settings = written if content == copy.encode() else _read(content, file)
        settings = _options_restored(settings, written, file, warn)
        edited = {name: value for name, value in settings.items() if _differs(name, value, written)}
        read_settings(edited, str(file))  # Checks the edited values against their limits.
    except CanterError as error:
        error.add_note("Or delete that file, to go back to the settings that the run last had.")
        raise
    if missing := [name for name in written if name not in settings]:
        warn(f"{file} lacks {_names(missing)}. The run's own values are restored from run.json.")
    settings = written | settings
    former = {name: written.get(name) for name in edited}
    return upgraded_settings(settings, by_agent), former


def refuse_command_settings(settings: Mapping[str, Any], file: Path) -> None:
    """A run's folder must not choose what is replaced, or where code is sent."""
    if found := [name for name in ("out", "force", "ray") if settings.get(name)]:
        raise CanterError(
            f"{file} has {_names(found)}, which a run never saves. Remove that, and give it as a "
            "flag if you want it."
        )


def _read(content: bytes, file: Path) -> dict[str, Any]:
    drop_removed_settings(document := read_yaml(content, file))
    return read_settings(document, str(file), limited=False)


def _read_whole(file: Path, by_agent: bool) -> dict[str, Any]:
    content = read_content(file)
    settings = upgraded_settings(_read(content, file), by_agent)
    if missing := [name for name in saved_names(settings, by_agent) if name not in settings]:
        raise CanterError(
            f"{file} lacks {_names(missing)}, so it has been cut or edited. Restore it from a "
            "copy, or add each setting with the value that the run had. The policies are unharmed."
        )
    # A number that has lost its last digits would still parse. UTF-16 may end in a zero byte.
    if not content.removesuffix(b"\0").endswith((b"\n", b"\r", b"null", b"true", b"false")):
        last = list(read_yaml(content, file))[-1]
        raise CanterError(
            f"{file} ends in the middle of a line, so it may have been cut. Check the value of "
            f"{last}, and end that line with a line break."
        )
    return settings


def _before_cut(content: bytes, copy: str) -> bytes:
    """If `content` was cut off in the middle of a setting, return it without that setting."""
    lines, whole = content.splitlines(), copy.encode().splitlines()
    if not lines or lines == whole:
        return content
    if copy.encode().startswith(b"\n".join(lines)):  # Even a whole line may be part of a list.
        starts = [index for index, line in enumerate(whole) if line[:1].isalpha()]
        is_whole = lines[-1] == whole[len(lines) - 1]
        end = max(index for index in starts if index <= len(lines) - (0 if is_whole else 1))
        return b"\n".join(lines[:end]) if is_whole or not _ends_line(content) else content
    is_torn = lines[-1] not in whole and any(line.startswith(lines[-1]) for line in whole)
    return b"\n".join(lines[:-1]) if is_torn and not _ends_line(content) else content


def _ends_line(content: bytes) -> bool:
    return content.endswith((b"\n", b"\r"))


def _options_restored(
    settings: dict[str, Any], written: dict[str, Any], file: Path, warn: Warn
) -> dict[str, Any]:
    """Restore missing env options, unless `env` was edited too: they may not suit the new one."""
    if "env_option" not in settings or (written | settings).get("env") != written.get("env"):
        return settings
    earlier = written.get("env_option", {})
    if missing := [name for name in earlier if name not in settings["env_option"]]:
        warn(f"{file} lacks the env option {_names(missing)}, which is restored from run.json.")
    return settings | {"env_option": earlier | settings["env_option"]}


def _differs(name: str, value: Any, written: dict[str, Any]) -> bool:
    return repr(value) != repr(written.get(name))  # NaN is not equal to itself.


def _names(names: Collection[str]) -> str:
    shown, rest = ", ".join(list(names)[:_MOST_NAMES]), len(names) - _MOST_NAMES
    return f"{shown} and {rest} more settings" if rest > 0 else shown
