"""Who may write to a run folder: one process at a time, and never over someone's files."""

import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from canter.errors import CanterError
from canter.runs.lock_file import LOCK, holding_lock
from canter.runs.record import read_record
from canter.runs.replacement import contents, delete_at_once, recover, run_files, settle
from canter.runs.replacement import set_aside as set_aside
from canter.system.files import remove_leftovers, writing


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the folder's lock, and tidy up after any killed writer. On leaving, a run that was set
    aside is deleted if the block has finished, and otherwise put back or kept."""
    place = path.resolve()  # An environment may change directory.
    with holding_lock(path):
        if note := settle(place):
            warnings.warn(note, stacklevel=1)
        # Only a run is tidied deeply: other processes may be writing the runs inside a sweep.
        remove_leftovers(place, deeply=is_run(place))
        try:
            yield
        except BaseException as error:
            try:
                if note := settle(place):
                    error.add_note(note)
            except CanterError as failure:
                error.add_note(str(failure))
            raise
        if note := settle(place, has_finished=True):
            warnings.warn(note, stacklevel=1)


def claim(
    out: str | None,
    words: Iterable[str],
    force: bool,
    needed: Iterable[Path | str | None],
    closing: ExitStack,
) -> Path:
    """An empty folder for a new run, locked until `closing` closes.

    It is `out`, or else is named by `words`. `force` and `needed` are as for `check_free`.
    """
    path = Path(out).expanduser() if out else new_folder(*words)
    closing.enter_context(locked(path))
    check_free(path, force, needed)
    set_aside(path)
    return path


def is_run(path: Path) -> bool:
    try:
        read_record(path)
    except CanterError:
        return False
    return True


def is_empty(path: Path) -> bool:
    recover(path)
    with writing(path):
        return not path.exists() or (path.is_dir() and not contents(path))


def check_free(path: Path, force: bool, needed: Iterable[Path | str | None] = ()) -> None:
    """Raise unless a new run may go here. `needed` are paths that `force` must not delete."""
    if is_empty(path):
        return
    if not is_run(path):
        raise CanterError(
            f"{path} already exists and is not a Canter run, so not even --force writes over it. "
            "Choose another folder."
        )
    if not (force or was_never_made(path)):
        raise CanterError(
            f"{path} already holds a run. Carry on with `canter resume`, replace it with --force, "
            "or choose another --out."
        )
    behaviors = [item for item in run_files(path) if (item / "run.json").exists()]
    check_not_needed(path, [*needed, *behaviors])


def was_never_made(path: Path) -> bool:
    """Whether it is a clone or an import that was killed before it saved. Those cannot resume."""
    is_one_step = any(map(read_record(path).get, ("imitation", "imported")))
    return is_one_step and not any(path.glob("policies/*/best.safetensors"))


def check_not_needed(path: Path, needed: Iterable[Path | str | None]) -> None:
    place = Path(os.path.realpath(path))
    for other in filter(None, (*needed, Path.cwd())):
        given = Path(other).expanduser().absolute()
        # The way to it counts too, since that may be a link in the folder.
        steps = [given, *Path(os.path.normpath(given)).parents]
        if any(Path(os.path.realpath(step)).is_relative_to(place) for step in steps):
            raise CanterError(
                f"--force would replace {path}, and {other} is still needed. Move that out of the "
                "folder, or write the run elsewhere."
            )


def discard(path: Path) -> None:
    """Delete a new run that learned nothing. Leaving `locked` then restores any replaced run."""
    with suppress(OSError):
        for item in run_files(path):
            delete_at_once(item)
        if [item.name for item in path.iterdir()] == [LOCK]:
            (path / LOCK).unlink()
            path.rmdir()


def new_folder(*words: str) -> Path:
    """Create and return runs/WORDS-N with the first free N, such as runs/CartPole-v1-ppo-1."""
    stem = re.sub(r"[^\w-]+", "_", "-".join(words))[:60]
    paths = (Path("runs", f"{stem}-{number}") for number in itertools.count(1))
    with writing(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        for path in paths:
            with suppress(FileExistsError):
                path.mkdir()
                break
    return path
