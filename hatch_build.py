"""Builds Canter's kernels as it is installed. If that fails, Canter is installed without them.

The compiler is no requirement of the build, since an installer gives up on a requirement that it
cannot fetch. It is fetched here, where a failure costs only the kernels.
"""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.requirements import Requirement

_COMPILER = Requirement("ziglang>=0.17.1,<0.18")  # Clang in a wheel. The dev extra has it too.
# The library uses no part of Python, so one wheel serves every Python on its system.
_PLATFORM_TAGS = {
    "x86_64-linux": "manylinux_2_17_x86_64",
    "aarch64-linux": "manylinux_2_17_aarch64",
    "aarch64-darwin": "macosx_11_0_arm64",
    "x86_64-windows": "win_amd64",
}
# pip hides the environment's own packages from a build through PYTHONPATH, which -E ignores.
_UNHIDDEN = (sys.executable, "-E", "-P")
_VERSION = "import importlib.metadata as m; print(m.version('ziglang'))"
_LOAD = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).canter_supports"


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = Path(self.root, "src", "canter", "native")
        build = runpy.run_path(str(package / "build.py"))
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        scratch, system = Path(self._scratch.name), build["this_system"]()
        if system not in _PLATFORM_TAGS:
            self.app.display_warning(f"Canter has no kernels for {system}.")
            return
        is_editable = version == "editable"
        try:
            zig = _installed_zig() or _fetched_zig(scratch)
            library = build["build"](package if is_editable else scratch, system, zig=zig)
            _check_loads(library)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"Canter's kernels could not be built: {error}")
            return
        if not is_editable:
            for file in (library, build["checksum_file"](library)):
                build_data["force_include"][str(file)] = f"canter/native/{file.name}"
            build_data |= {"pure_python": False, "tag": f"py3-none-{_PLATFORM_TAGS[system]}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def _installed_zig() -> tuple[str, ...] | None:
    for python in ((sys.executable,), _UNHIDDEN):
        found = subprocess.run([*python, "-c", _VERSION], capture_output=True, text=True)
        if found.returncode == 0 and _COMPILER.specifier.contains(found.stdout.strip()):
            return *python, "-m", "ziglang", "cc"
    return None


def _fetched_zig(scratch: Path) -> tuple[str, ...]:
    wanted = "--no-deps", "--only-binary", ":all:", "--target", str(scratch / "compiler")
    installer = next(_installers(scratch), None)
    if installer is None or subprocess.run([*installer, *wanted, str(_COMPILER)]).returncode:
        raise OSError(f"{_COMPILER} could not be fetched.")
    return sys.executable, str(scratch / "compiler" / "ziglang" / "__main__.py"), "cc"


def _installers(scratch: Path) -> Iterator[tuple[str, ...]]:
    """The user's own installer comes first, since it knows their index and their certificates."""
    pip = "-m", "pip", "install", "--no-user", "--no-input", "--no-compile", "--retries", "2"
    if _works(*_UNHIDDEN, "-m", "pip", "--version"):
        yield *_UNHIDDEN, *pip
    if uv := os.environ.get("UV") or shutil.which("uv"):
        yield uv, "pip", "install", "--python", sys.executable
    if _works(*_UNHIDDEN, "-m", "venv", str(scratch / "venv")):
        python = scratch / "venv" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
        yield str(python), "-I", *pip


def _check_loads(library: Path) -> None:
    """In another process, which a faulty library may crash."""
    if not _works(sys.executable, "-c", _LOAD, str(library)):
        with suppress(OSError):
            library.unlink()
        raise OSError("the library that the compiler made does not load on this system.")


def _works(*command: str) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0
