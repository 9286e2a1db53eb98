"""Which runs may have the code that they name imported and called, as Jupyter trusts notebooks.

Nothing inside a run folder can vouch for it, since whoever sent the folder could have written that.
So each piece of code that a user runs or trusts gets a note in that user's own data folder. The
note's name is a digest of the run, the setting and its options. It lists where the code was, and
digests of its files, by which a project that has moved is known again.
"""

import hashlib
import json
import os
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from canter.config.config import OPTIONS, tagged
from canter.config.declaration import Tag
from canter.envs.ids import library_and_id
from canter.errors import CanterError
from canter.runs.code_files import place_of, version_of
from canter.system.files import write_atomically

_PLAYERS = ("opponent", "baseline")


class Identity(NamedTuple):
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

    def note(self, run: Identity) -> Path:
        name = self.reference.replace("\\", "/").rpartition("/")[2]
        text = ascii((run.id, self.setting, name, _plain(self.options)))
        home = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
        return Path(home, "canter", "trusted", hashlib.sha256(text.encode()).hexdigest())


def check_trust(run: Identity, settings: Mapping[str, Any], is_trusted: bool) -> None:
    """Raise unless this user has run or trusted the code in these of the run's settings."""
    unknown = [code for code in _code_in(settings) if not _is_known(run, code)]
    if unknown and not is_trusted:
        raise CanterError(
            f"{run.given_path} names code to run, and it was not made here or has changed since:\n"
            + "".join(f"  {code}\n" for code in unknown)
            + "Nothing was run. If you trust that code, give --trust once, to `canter eval`, "
            "`resume`, `report` or `unity` (trust=True in Python)."
        )
    remember(run, settings)


def remember(run: Identity, settings: Mapping[str, Any]) -> None:
    for code in _code_in(settings):
        place, earlier = place_of(code.reference), _read_note(run, code) or []
        if new := {str(place), str(place and version_of(place))} - set(earlier):
            # If this fails, the run only needs --trust.
            with suppress(CanterError, OSError, RuntimeError):
                write_atomically(code.note(run), json.dumps([*earlier, *sorted(new)]).encode())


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
    """False for a registered id, a random player, or the folder of a player's run."""
    location = reference.rpartition(":")[0]
    is_id = library_and_id(reference) is not None and setting in OPTIONS.values()
    is_folder = setting in _PLAYERS and Path(reference).is_dir()  # Its path may have a drive.
    return bool(location) and not (is_id or is_folder)


def _plain(value: Any) -> Any:
    """The same before and after a round through config.yaml."""
    if isinstance(value, Mapping):
        return sorted(((str(key), _plain(item)) for key, item in value.items()), key=ascii)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_known(run: Identity, code: _Code) -> bool:
    if (note := _read_note(run, code)) is None:
        return False
    if (place := place_of(code.reference)) is None or str(place) in note:
        return True
    return not place.is_relative_to(run.path) and version_of(place) in note


def _read_note(run: Identity, code: _Code) -> list[str] | None:
    with suppress(OSError, ValueError, RuntimeError):  # The last is for a user without a home.
        return json.loads(code.note(run).read_bytes())
    return None
