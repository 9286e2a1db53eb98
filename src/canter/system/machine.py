"""The cores and the RAM that this process may use."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def available_cores() -> int:
    """Those of the process's affinity, or the whole ones in its container's quota of CPU time."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    for folder in _control_groups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # No quota is "max", or -1.
                words = " ".join((folder / file).read_text() for file in files).split()
                quota, period = map(int, words)
                limits += [max(1, quota // period)] * (quota > 0)
    return min(limits)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of Linux's control groups, of either version, whose limits bind this process."""
    lines = ["0::/", f"0:{controller}:/"]
    with suppress(OSError):
        lines += os.fsdecode(_OWN_GROUPS.read_bytes()).strip().split("\n")
    for _, controllers, group in (line.split(":", 2) for line in lines if line):
        if not controllers or controller in controllers.split(","):
            root, path = _GROUPS / (controllers and controller), PurePosixPath(group.lstrip("/"))
            yield from (root / part for part in (path, *path.parents))


def installed_bytes() -> float:
    limits = [float("inf")]
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: [0] is its size, [1] the total RAM.
        if ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            limits.append(status[1])
    else:
        with suppress(ValueError, OSError):
            limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for folder in _control_groups("memory"):
        for file in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((folder / file).read_text()))
    return min(limits)


def release_freed_memory() -> None:
    """Compiling frees a hundred megabytes or more, which glibc would otherwise hold on to."""
    if sys.platform == "linux":
        getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)
