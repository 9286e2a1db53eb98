"""results/RUN_ID, laid out as mlagents-learn has it. Each behaviour's folder is a Canter run."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from canter.config.files import to_yaml
from canter.errors import CanterError
from canter.runs import claiming
from canter.runs.files import file_name, write_atomically, writing
from canter.runs.folder import FORMAT_VERSION, RESULTS_FORMAT, RunFolder, read_record
from canter.unity.configuration import Configuration

_LOGS = "run_logs"


class Results:
    def __init__(self, path: Path) -> None:
        self.path, self.logs = path, path / _LOGS
        self._status_file = self.logs / "training_status.json"

    @classmethod
    def existing(cls, path: Path, flag: str) -> "Results":
        if _is_from_mlagents_learn(path):
            raise CanterError(
                f"{path} was written by mlagents-learn, whose checkpoints Canter cannot read. "
                f"Train anew, without {flag}."
            )
        if not is_own(path):
            raise CanterError(
                f"{flag} needs a run of canter unity, and {path} holds none. Check the run's id "
                "and --results-dir."
            )
        return cls(path)

    def folder_path(self, behavior: str) -> Path:
        return self.path / _stem(behavior)

    def folder(self, behavior: str) -> RunFolder | None:
        path = self.folder_path(behavior)
        return RunFolder.open(path) if (path / "run.json").exists() else None

    def folders(self) -> list[RunFolder]:
        return RunFolder.open_all(self.path) if any(self.path.glob("[!.]*/run.json")) else []

    def model_file(self, behavior: str) -> Path:
        return self.path / f"{_stem(behavior)}.onnx"

    def write_model(self, behavior: str, model: bytes) -> None:
        write_atomically(self.model_file(behavior), model)

    def keep_model(self, behavior: str, steps: int, model: bytes, most_kept: int) -> None:
        """Add a numbered model, and delete the oldest. With `most_kept` below 1, all stay."""
        folder, stem = self.folder_path(behavior), _stem(behavior)
        write_atomically(folder / f"{stem}-{steps}.onnx", model)
        pattern = re.compile(rf"{re.escape(stem)}-(\d+)\.onnx")
        found = filter(None, (pattern.fullmatch(path.name) for path in folder.iterdir()))
        for old in sorted(found, key=lambda match: int(match[1]))[: -max(most_kept, 0)]:
            (folder / old[0]).unlink(missing_ok=True)

    def read_lessons(self) -> dict[str, int]:
        try:
            status = json.loads(self._status_file.read_bytes())
            return {name: max(0, int(own["lesson_num"])) for name, own in status.items()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            raise CanterError(
                f"{self._status_file} is damaged. Restore it from a copy, or delete it to start "
                "each curriculum from its first lesson."
            ) from None

    def write_lessons(self, numbers: Mapping[str, int]) -> None:
        status = {name: {"lesson_num": number} for name, number in numbers.items()}
        write_atomically(self._status_file, json.dumps(status, indent=2).encode() + b"\n")


def check_claim(configuration: Configuration) -> None:
    """Raise unless the run may be written where it is asked to be."""
    path, own = configuration.run_path, configuration.checkpoints
    if (earlier := configuration.earlier_path) and not own.resume:
        Results.existing(earlier, "--initialize-from")
    if own.resume:
        Results.existing(path, "--resume")
    elif not (is_own(path) or _is_from_mlagents_learn(path)):
        if claiming.is_run(path) or not claiming.is_empty(path):
            raise CanterError(
                f"{path} already exists and holds no Unity run, so not even --force writes over "
                "it. Choose another --run-id."
            )
    elif not own.force:
        raise CanterError(
            f"{path} already holds a run. Carry on with --resume, replace it with --force, or "
            "choose another --run-id."
        )
    else:
        needed: list[Any] = [trainer.settings.init_path for trainer in configuration.trainers]
        needed += [earlier, configuration.env.env_path, *path.glob("[!.]*/**/configuration.yaml")]
        claiming.check_not_needed(path, needed)


@contextmanager
def claimed(configuration: Configuration) -> Iterator[Results]:
    """A command that fails before it has saved anything is undone, and what it replaced is back."""
    path, is_new = configuration.run_path, not configuration.checkpoints.resume
    check_claim(configuration)
    with claiming.locked(path):
        check_claim(configuration)  # Again, now that nothing else can change it.
        results, file = Results(path), path / "configuration.yaml"
        if is_new:
            claiming.set_aside(path)
        earlier, checkpoints = file.is_file() and file.read_bytes(), _checkpoints(path)
        try:
            record = {"format": RESULTS_FORMAT, "format_version": FORMAT_VERSION}
            write_atomically(path / "run.json", json.dumps(record, indent=2).encode() + b"\n")
            with writing(results.logs):
                results.logs.mkdir(exist_ok=True)
            write_atomically(file, to_yaml(configuration.to_data()).encode())
            yield results
        except BaseException as error:
            if _checkpoints(path) == checkpoints:
                if is_new:
                    _rescue_logs(results.logs, error)
                    claiming.discard(path)
                elif earlier:
                    write_atomically(file, earlier)
            raise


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


def is_own(path: Path) -> bool:
    return (path / "run.json").is_file() and read_record(path)["format"] == RESULTS_FORMAT


def _is_from_mlagents_learn(path: Path) -> bool:
    return (path / _LOGS).is_dir() and not (path / "run.json").exists()
