"""run.json, which says that a folder is a run, and in which version of the format."""

import json
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from canter.errors import CanterError
from canter.runs.replacement import recover
from canter.runs.tensor_files import DamagedError, read_tensors
from canter.system.files import write_atomically

FORMAT = "canter-run"
RESULTS_FORMAT = "canter-unity-results"  # A folder of run folders, one for each behaviour.
FORMAT_VERSION = 3  # Earlier versions are read too, and upgraded at their next write.
SPARE = "record"  # The key under which a checkpoint holds a copy of run.json.


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_atomically(path / "run.json", json.dumps(record, indent=2).encode() + b"\n")


def read_record(location: str | os.PathLike[str]) -> dict[str, Any]:
    if not isinstance(location, str | os.PathLike):
        raise CanterError(f"Give the path of a run folder, not {location!r}.")
    path = Path(location).expanduser()
    recover(path.parent)  # It may be one behaviour among Unity results.
    recover(path)
    if not path.is_dir():
        is_model = path.suffix.lower() in (".zip", ".pt") and path.is_file()
        hint = " `canter import` makes one of another library's model." * is_model
        if path.suffix.lower() in (".onnx", ".h") and path.is_file():
            hint = " An exported model is for other programs, and cannot be loaded again."
        raise CanterError(f"There is no folder {path}. Give the folder that training wrote.{hint}")
    try:
        record = json.loads((path / "run.json").read_bytes())
    except FileNotFoundError:
        inside = sorted(path.glob("[!.]*/run.json"))
        hint = f" Did you mean {inside[-1].parent}?" if inside else ""
        if (path / "checkpoint.pt").exists():
            hint = " If mlagents-learn wrote it, `canter import` makes a run of it."
        raise CanterError(f"{path} is not a Canter run: it has no run.json.{hint}") from None
    except OSError as error:
        raise CanterError(f"Cannot read {path / 'run.json'}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        record = _rebuilt(path)
    if not isinstance(record, dict) or record.get("format") not in (FORMAT, RESULTS_FORMAT):
        raise _damaged(path)
    version = record.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise CanterError(
            f"{path} has format version {version}, and this Canter reads up to "
            f"{FORMAT_VERSION}. Upgrade Canter."
        )
    if version not in range(1, FORMAT_VERSION + 1) or not _is_well_formed(record):
        raise _damaged(path)
    return record


def _rebuilt(path: Path) -> Any:
    """Rebuild a damaged run.json, or return None. Checkpoints from format 2 on hold a copy."""
    for file in sorted(path.glob("checkpoints/step-*.safetensors"), reverse=True):
        with suppress(DamagedError, KeyError):
            record = read_tensors(file)[SPARE]
            warnings.warn(
                f"{path / 'run.json'} is damaged, so its copy in {file.name} is used. The copy has "
                "no final score. Resume the run to score it again.",
                stacklevel=1,
            )
            return record
    if (path / "configuration.yaml").is_file() and any(path.glob("[!.]*/checkpoints")):
        warnings.warn(f"{path / 'run.json'} is damaged. Resuming writes it again.", stacklevel=1)
        return {"format": RESULTS_FORMAT, "format_version": FORMAT_VERSION}
    return None


def _is_well_formed(record: dict[str, Any]) -> bool:
    kinds: dict[str, Any] = {"result": dict, "most_steps": int, "config": str}
    if not all(isinstance(record.get(key), kind | None) for key, kind in kinds.items()):
        return False
    if re.search("[\ud800-\udfff]", record.get("config") or ""):  # No file could have held it.
        return False
    names = record.get("policies")
    return record["format"] == RESULTS_FORMAT or (
        isinstance(names, dict) and bool(names) and all(isinstance(v, list) for v in names.values())
    )


def _damaged(path: Path) -> CanterError:
    return CanterError(
        f"{path} is not a Canter run, or its run.json is damaged. Restore run.json from a copy."
    )
