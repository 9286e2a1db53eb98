"""results/RUN_ID, laid out as mlagents-learn has it. Each behaviour's folder is a Canter run."""

import json
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from canter.config.yaml_files import to_yaml
from canter.errors import CanterError
from canter.importers.table import checkpoint_in
from canter.runs import locking
from canter.runs.folder import RunFolder
from canter.runs.record import FORMAT_VERSION, RESULTS_FORMAT, read_record, write_record
from canter.runs.replacement import recover, run_files
from canter.system.files import RefusedError, case_safe_name, file_name, write_atomically, writing
from canter.system.links import check_inside, is_shared
from canter.unity.read_config import UnityConfig

_LOGS = "run_logs"


class Results:
    def __init__(self, path: Path) -> None:
        self.path, self.logs = path, path / _LOGS
        self._status_file = self.logs / "training_status.json"

    @classmethod
    def existing(cls, path: Path, flag: str) -> "Results":
        recover(path)
        if _is_from_mlagents_learn(path):
            raise CanterError(
                f"{path} was written by mlagents-learn, so {flag} cannot use it. To train on, give "
                f"--initialize-from {path.name} with another --run-id, in place of {flag}. To "
                "play it, use `canter import` and then `canter eval`."
            )
        if not is_unity_run(path):
            raise CanterError(
                f"{flag} needs a run of canter unity, and {path} holds none. Check the run's id "
                "and --results-dir."
            )
        return cls(path)

    def folder_path(self, behavior: str) -> Path:
        return self.path / case_safe_name(self.path, _stem(behavior))

    def folder(self, behavior: str) -> RunFolder | None:
        path = self.folder_path(behavior)
        # A folder that has lost its run.json raises below, so that training does not overwrite it.
        if not any((path / name).exists() for name in ("run.json", "checkpoints", "policies")):
            return None
        folder = RunFolder.open(path)
        folder.check_record("most_steps")
        return folder

    def folders(self) -> list[RunFolder]:
        return RunFolder.open_all(self.path) if any(self.path.glob("[!.]*/run.json")) else []

    def model_file(self, behavior: str) -> Path:
        return self.path / f"{self.folder_path(behavior).name}.onnx"

    def write_model(self, behavior: str, model: bytes) -> None:
        write_atomically(self.model_file(behavior), model)

    def keep_model(self, behavior: str, steps: int, model: bytes, most_kept: int) -> None:
        """Add a numbered model, and delete the oldest. With `most_kept` below 1, all stay."""
        folder, stem = self.folder_path(behavior), _stem(behavior)
        write_atomically(folder / f"{stem}-{steps}.onnx", model)
        pattern = re.compile(rf"{re.escape(stem)}-(\d+)\.onnx")
        found = filter(None, (pattern.fullmatch(path.name) for path in folder.iterdir()))
        for old in sorted(found, key=lambda match: int(match[1]))[: -max(most_kept, 0)]:
            with suppress(OSError):  # The Editor may have it open. The next model tries again.
                (folder / old[0]).unlink()

    def read_lessons(self) -> dict[str, int]:
        try:
            status = json.loads(self._status_file.read_bytes())
            return {name: max(0, int(entry["lesson_num"])) for name, entry in status.items()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            raise CanterError(
                f"{self._status_file} is damaged. Restore it from a copy, or delete it to start "
                "each curriculum from its first lesson."
            ) from None

    def write_lessons(self, numbers: Mapping[str, int]) -> None:
        status = {name: {"lesson_num": number} for name, number in numbers.items()}
        try:
            write_atomically(self._status_file, json.dumps(status, indent=2).encode() + b"\n")
        except RefusedError as error:
            warnings.warn(f"{error} A resume would start from earlier lessons.", stacklevel=1)


def _check_run_path(configuration: UnityConfig) -> None:
    """Raise unless the run's folder suits --resume, --force and --initialize-from."""
    path, settings = configuration.run_path, configuration.checkpoints
    recover(path)
    earlier = configuration.earlier_path
    if earlier and not (settings.resume or any(map(checkpoint_in, earlier.glob("*")))):
        Results.existing(earlier, "--initialize-from")
    if settings.resume:
        Results.existing(path, "--resume")
    elif not (is_unity_run(path) or _is_from_mlagents_learn(path)):
        if locking.is_run(path) or not locking.is_empty(path):
            raise CanterError(
                f"{path} already exists and holds no Unity run, so not even --force writes over "
                "it. Choose another --run-id."
            )
    elif not settings.force:
        raise CanterError(
            f"{path} already holds a run. Carry on with --resume, replace it with --force, or "
            "choose another --run-id."
        )
    else:
        needed: list[Any] = [section.settings.init_path for section in configuration.all_behaviors]
        inner = (file for item in run_files(path) for file in item.glob("**/configuration.yaml"))
        needed += [earlier, configuration.env.env_path, *inner]
        locking.check_not_needed(path, needed)


@contextmanager
def claimed(configuration: UnityConfig) -> Iterator[Results]:
    """Lock the run's folder. If the block fails before saving, restore the folder as it was."""
    path, is_new = configuration.run_path, not configuration.checkpoints.resume
    _check_run_path(configuration)
    with locking.locked(path):
        _check_run_path(configuration)  # Again, now that the lock is held.
        results, file = Results(path), path / "configuration.yaml"
        if is_new:
            locking.set_aside(path)
        else:
            _check_resumable(results, file)
        earlier, checkpoints = file.is_file() and file.read_bytes(), _checkpoints(path)
        try:
            _write_configuration(file, to_yaml(configuration.to_data()).encode())
            with writing(results.logs):
                results.logs.mkdir(exist_ok=True)
                for log in filter(is_shared, results.logs.glob("*.log")):
                    log.unlink()  # The game would write through it.
            yield results
        except BaseException as error:
            if _checkpoints(path) == checkpoints:
                if is_new:
                    _rescue_logs(results.logs, error)
                    locking.discard(path)
                elif earlier:
                    with suppress(CanterError):  # It must not hide the first error.
                        _write_configuration(file, earlier)
            raise


def _write_configuration(file: Path, content: bytes) -> None:
    """Write configuration.yaml, and a copy in run.json that shows if the file is later cut."""
    record = {"format": RESULTS_FORMAT, "format_version": FORMAT_VERSION}
    write_record(file.parent, record | {"config": content.decode(errors="replace")})
    write_atomically(file, content)


def _check_resumable(results: Results, file: Path) -> None:
    path = results.path
    check_inside(path, [results.logs, *(folder.given_path for folder in results.folders())])
    whole = (read_record(path).get("config") or "").encode()
    content = file.read_bytes() if file.is_file() else whole
    if whole.startswith(content) and content.strip() != whole.strip():
        write_atomically(file, whole)
        raise CanterError(
            f"{file} had been cut short, so its last settings would have come from the defaults. "
            "It is restored now. Give the same command again."
        )


def _rescue_logs(logs: Path, error: BaseException) -> None:
    if isinstance(error, Exception) and any(logs.glob("*.log")):
        with suppress(OSError):
            kept = shutil.move(logs, tempfile.mkdtemp(prefix="canter-unity-"))
            error.add_note(f"The game's whole log is in {kept}")


def _checkpoints(path: Path) -> set[Path]:
    return set(path.glob("[!.]*/checkpoints/step-*"))


def _stem(behavior: str) -> str:
    name = file_name(behavior)
    return f"%{ord(name[0]):X}{name[1:]}" if name.lower() == _LOGS else name


def is_unity_run(path: Path) -> bool:
    recover(path)
    return (path / "run.json").is_file() and read_record(path)["format"] == RESULTS_FORMAT


def _is_from_mlagents_learn(path: Path) -> bool:
    return (path / _LOGS).is_dir() and not (path / "run.json").exists()
