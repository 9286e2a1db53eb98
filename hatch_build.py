"""Builds Canter's kernels as it is installed. If that fails, Canter is installed without them."""

import runpy
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The library uses no part of Python, so one wheel serves every Python on its system.
_PLATFORM_TAGS = {
    "x86_64-linux": "manylinux_2_17_x86_64",
    "aarch64-linux": "manylinux_2_17_aarch64",
    "aarch64-darwin": "macosx_11_0_arm64",
    "x86_64-windows": "win_amd64",
}


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = Path(self.root, "src", "canter", "native")
        build = runpy.run_path(str(package / "build.py"))
        self._scratch, system = tempfile.TemporaryDirectory(), build["this_system"]()
        if system not in _PLATFORM_TAGS:
            self.app.display_warning(f"Canter has no kernels for {system}.")
            return
        is_editable = version == "editable"
        try:
            library = build["build"](package if is_editable else Path(self._scratch.name), system)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"Canter's kernels could not be built: {error}")
            return
        if not is_editable:
            build_data["force_include"][str(library)] = f"canter/native/{library.name}"
            build_data |= {"pure_python": False, "tag": f"py3-none-{_PLATFORM_TAGS[system]}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
