"""Where long benchmarks keep each finished run, so that the same command carries on."""

import functools
import hashlib
import json
from pathlib import Path
from typing import Any

import canter
from benchmarks.harness.places import BENCHMARKS, RESULTS
from canter.planning.presets import find_preset

CODE = Path(canter.__path__[0]), BENCHMARKS  # Canter, and the scripts that measure it.


@functools.cache
def digest_of_code(*folders: Path) -> str:
    files = [
        (path.relative_to(folder), path)
        for folder in folders
        for child in folder.glob("[!.]*")  # The hidden folders hold peers and results.
        for path in (child, *child.rglob("*"))
        if path.suffix in (".py", ".yaml", ".c", ".h")
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for _, path in sorted(files))).hexdigest()


def place_for(name: str, *all_that_matters: Any) -> Path:
    """A run whose settings or code have changed gets another place, and so is made again."""
    described = json.dumps([digest_of_code(*CODE), *all_that_matters], sort_keys=True)
    RESULTS.mkdir(exist_ok=True)
    return RESULTS / f"{name}-{hashlib.sha256(described.encode()).hexdigest()[:8]}"


def with_preset(env: str, settings: dict[str, Any]) -> dict[str, Any]:
    return find_preset(env, settings) | settings
