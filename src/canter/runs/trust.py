"""Which runs may have the code that they name imported and called, as Jupyter trusts notebooks.

Nothing inside a run folder can vouch for it, since whoever sent the folder could have written that.
So each piece of code that a user runs or trusts gets a note in that user's own data folder. The
note's name is a digest of the run, the setting and its options. It holds where the code was, and a
digest of each of its files, by which a project that has moved is known again.
"""

import hashlib
import json
import os
import reprlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from canter.config.config import OPTIONS, tagged
from canter.config.declaration import Tag
from canter.errors import CanterError
from canter.system.files import write_atomically


class Run(NamedTuple):
    id: str
    path: Path
    given_path: Path  # For messages.


class _Code(NamedTuple):
    setting: str
    reference: str  # Such as "/project/my_env.py:make".
    options: Mapping[str, Any]

    def __str__(self) -> str:
        shown = reprlib.Repr()
        shown.maxstring = shown.maxother = 500
        options = ", ".join(f"{key}={shown.repr(value)}" for key, value in self.options.items())
        return f"{self.setting}: {self.reference}" + f" with {options}" * bool(options)

    @property
    def file(self) -> Path | None:
        """Where it would be imported from, or None if it is installed."""
        location = self.reference.rpartition(":")[0]
        if location.endswith(".py"):
            return Path(location).expanduser().resolve()
        top = location.partition(".")[0]
        places = (Path(f"{top}.py"), Path(top)) if top.isidentifier() and top != "canter" else ()
        return next((place.resolve() for place in places if place.exists()), None)

    def note(self, run: Run) -> Path:
        name = self.reference.replace("\\", "/").rpartition("/")[2]
        text = ascii((run.id, self.setting, name, _plain(self.options)))
        home = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
        return Path(home, "canter", "trusted", hashlib.sha256(text.encode()).hexdigest())


def check_trust(run: Run, settings: Mapping[str, Any], is_trusted: bool) -> None:
    """Raise unless this user has run or trusted the code in these of the run's settings."""
    unknown = [code for code in _code_in(settings) if not _is_known(run, code)]
    if unknown and not is_trusted:
        raise CanterError(
            f"{run.given_path} names code to run, and it was not made here or has changed since:\n"
            + "".join(f"  {code}\n" for code in unknown)
            + "Nothing was run. If you trust that code, give --trust (trust=True in Python), once."
        )
    for code in unknown:
        _write_note(run, code, {})


def remember(run: Run, settings: Mapping[str, Any]) -> None:
    """Call it once the code has been imported."""
    for code in _code_in(settings):
        _write_note(run, code, _imported_from(code.file.parent) if code.file else {})


def _code_in(settings: Mapping[str, Any]) -> Iterator[_Code]:
    options = {env: dict(settings.get(name) or {}) for name, env in OPTIONS.items()}
    named = {name: settings.get(name) for name in ("env", *tagged(Tag.CODE))}
    if options["eval_env"] and not named["eval_env"]:  # Then `env` is called with those too.
        named["eval_env"] = named["env"]
    for name, reference in named.items():
        if isinstance(reference, str) and _names_code(name, reference):
            yield _Code(name, reference, options.get(name, {}))
    if tracker := settings.get("tracker"):  # It would send the run's data to this user's account.
        yield _Code("tracker", tracker, {})


def _names_code(setting: str, reference: str) -> bool:
    """False for a registered id, a random opponent, or the folder of an opponent's run."""
    location, _, name = reference.rpartition(":")
    is_id = location == "gymnax" and name != "make" and setting in OPTIONS.values()
    is_drive = len(location) == 1 and name[:1] in ("/", "\\")
    return bool(location) and not (is_id or is_drive)


def _plain(value: Any) -> Any:
    """The same before and after a round through config.yaml."""
    if isinstance(value, Mapping):
        return sorted(((str(key), _plain(item)) for key, item in value.items()), key=ascii)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_known(run: Run, code: _Code) -> bool:
    if (note := _read_note(run, code)) is None:
        return False
    if (file := code.file) is None or str(file) in note["places"]:
        return True
    has_moved = note["files"] and not file.is_relative_to(run.path)
    return bool(has_moved) and all(
        _digest(file.parent / name) == digest for name, digest in note["files"].items()
    )


def _read_note(run: Run, code: _Code) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, RuntimeError):  # The last is for a user without a home.
        return json.loads(code.note(run).read_bytes())
    return None


def _write_note(run: Run, code: _Code, files: Mapping[str, str | None]) -> None:
    earlier = _read_note(run, code) or {"places": [], "files": {}}
    places = sorted({*earlier["places"], str(code.file)})
    with suppress(CanterError, OSError, RuntimeError):  # The run then needs --trust, and no more.
        content = {"places": places, "files": files or earlier["files"]}
        write_atomically(code.note(run), json.dumps(content).encode())


def _imported_from(folder: Path) -> dict[str, str | None]:
    """The user's own modules in this folder. Installed ones may lie there too, and are left out."""
    names = (getattr(own, "__dict__", {}).get("__file__") for own in list(sys.modules.values()))
    paths = (Path(name) for name in names if isinstance(name, str) and name.startswith(str(folder)))
    own = (
        path for path in paths if path.is_relative_to(folder) and "site-packages" not in path.parts
    )
    return {path.relative_to(folder).as_posix(): _digest(path) for path in own}


def _digest(path: Path) -> str | None:
    with suppress(OSError):
        return hashlib.sha256(path.read_bytes()).hexdigest()
    return None
