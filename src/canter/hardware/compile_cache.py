"""Chooses the folder for JAX's cache of compiled code, and limits its size.

JAX has a limit too, but with it every read takes a lock that all processes share, and every write
reads a file for each entry. JAX 0.10 also fails at entries that were written without that limit.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

_MOST_BYTES = 500_000_000
_LEAST_ENTRY_BYTES = 100_000  # The least that an entry counts for, which bounds their number.
_STAMP = ".trimmed"
_JAX_DEFAULT_SECONDS = 1.0

_first_folder = Path()
with suppress(OSError):
    _first_folder = Path.cwd()  # Before an environment is made, which may change it.


def turn_on() -> Path | None:
    """Enable the cache, keeping the user's settings. Return its folder if Canter must trim it."""
    settings = jax.config.values
    if not settings["jax_enable_compilation_cache"]:
        return None
    seconds = "jax_persistent_cache_min_compile_time_secs"
    if settings[seconds] == _JAX_DEFAULT_SECONDS and seconds.upper() not in os.environ:
        jax.config.update(seconds, 0)  # Most of Canter's code compiles in less.

    if (given := settings["jax_compilation_cache_dir"]) is not None:
        if given and "://" not in given and not Path(given).is_absolute():
            compilation_cache.set_cache_dir(str(_first_folder / given))
            compilation_cache.reset_cache()  # An open cache would keep the relative path.
        return None

    jax_trims = settings["jax_compilation_cache_max_size"] != -1
    try:
        caches = _first_folder / (os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = caches / "canter" / "limited" if jax_trims else caches / "canter"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None  # Without a home to write to, each run compiles for itself.
    compilation_cache.set_cache_dir(str(folder))
    return None if jax_trims else folder


def trim_if_grown(folder: Path) -> None:
    """Trim the cache if it has changed, on another thread so that no run waits."""
    with suppress(OSError):
        if folder.stat().st_mtime_ns <= (folder / _STAMP).stat().st_mtime_ns:
            return
    threading.Thread(target=_trim, args=(folder,), name="canter compile cache").start()


def _trim(folder: Path) -> None:
    """Delete the least recently used entries. Other processes may be doing the same."""
    entries = []
    with suppress(OSError):
        for path in folder.glob("*-cache"):
            with suppress(OSError):
                status = path.stat()
                entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += max(size, _LEAST_ENTRY_BYTES)
            if total > _MOST_BYTES:
                with suppress(OSError):
                    path.unlink()
        (folder / _STAMP).touch()
