"""Sends a run's folder to a node that shares no disk, and brings its checkpoints home."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from canter.config.config import tagged
from canter.config.declaration import Tag
from canter.experiments.jobs import Job, JobResult, Reporter, work
from canter.remote.protocol import Parent
from canter.remote.shipping import Files, read_files, remove_installed_code, write_files
from canter.runs import locking
from canter.runs.checkpoints import FILE_PATTERN, KEPT
from canter.runs.folder import RunFolder
from canter.system.files import replacing, writing

_CHECKPOINTS = f"checkpoints/{FILE_PATTERN}"
_ARRIVING = ".arriving"


def folders_to_send(job: Job) -> dict[str, Files]:
    """The run so far, and the run that it starts from, if there are such."""
    folders = {}
    if job.out and locking.is_run(job.out) and not job.settings.get("force"):
        folders["run"] = read_files(job.out)
    if earlier := job.settings.get("init_from"):
        folders["init_from"] = read_files(RunFolder.open(earlier).path)
    return folders


class NodeRunner:
    """The object that a job's process hosts on a node. Each checkpoint goes home as an event."""

    # A Ray task cannot end its own process without Ray reporting a crash, so it declines jobs.
    _has_process_changed = False

    def __init__(self, parent: Parent) -> None:
        self._send = parent.send

    def run(self, job: Job, folders: dict[str, Files]) -> JobResult:
        if NodeRunner._has_process_changed:
            return JobResult("declined", changed_process=True)
        with TemporaryDirectory(prefix="canter-run-", ignore_cleanup_errors=True) as scratch:
            for name, files in folders.items():
                write_files(Path(scratch, name), files)
            out, settings = Path(scratch, "run"), dict(job.settings)
            if "init_from" in folders:
                settings["init_from"] = str(Path(scratch, "init_from"))
            sender = Sender(out, self._send)
            job = replace(job, out=job.out and out, settings=settings)
            result = work(job, Reporter(self._send, sender.send_if_saved))
            remove_installed_code()
            sender.send()
        NodeRunner._has_process_changed = result.changed_process
        return result


class Sender:
    """Sends a run's folder home. It is called between updates, when nothing is being written."""

    def __init__(self, path: Path, send: Callable[[Files], object]) -> None:
        self._path, self._send = path, send
        self._sent = self._newest()

    def send_if_saved(self) -> None:
        if self._newest() != self._sent:
            self.send()

    def send(self) -> None:
        """With the newest checkpoint alone. Without any, there is nothing to carry on from."""
        self._sent = self._newest()
        if self._sent and locking.is_run(self._path):
            older = sorted(self._path.glob(_CHECKPOINTS))[:-1]
            self._send(read_files(self._path, set(self._path.rglob("*")) - set(older)))

    def _newest(self) -> tuple[Path, int] | None:
        path = max(self._path.glob(_CHECKPOINTS), default=None)
        return None if path is None else (path, path.stat().st_mtime_ns)


def remove_arrivals(sweep_folder: Path) -> None:
    """What a killed command was bringing home. The caller has the folder's lock."""
    for arriving in sweep_folder.glob(f".*{_ARRIVING}"):
        shutil.rmtree(arriving, ignore_errors=True)


def bring_home(job: Job, files: Files) -> None:
    """The files are all written beside their place first, so a full disk changes nothing."""
    assert job.out
    arriving = job.out.with_name(f".{job.out.name}{_ARRIVING}")
    shutil.rmtree(arriving, ignore_errors=True)
    try:
        write_files(arriving, files)
        folder = RunFolder.open(arriving)
        config = folder.read_config()
        # The node's paths mean nothing here.
        earlier = config["init_from"] and str(RunFolder.open(job.settings["init_from"]).path)
        config |= {
            name: _absolute(job.settings[name])
            for name in tagged(Tag.CODE)
            if job.settings.get(name)
        }
        folder.write_config(
            config | {"env": config["env"] and job.source.reference, "init_from": earlier}
        )
        if locking.is_empty(job.out):
            with writing(job.out):
                shutil.rmtree(job.out, ignore_errors=True)
                arriving.rename(job.out)
            return
        with locking.locked(job.out):
            locking.check_free(job.out, force=True)
            if job.settings.get("force"):
                locking.set_aside(job.out)
            _move_in(folder, job.out)
    finally:
        shutil.rmtree(arriving, ignore_errors=True)


def _absolute(reference: str) -> str:
    location, _, name = reference.rpartition(":")
    is_file = location.endswith(".py")
    return f"{Path(location).expanduser().resolve()}:{name}" if is_file else reference


def _move_in(arrived: RunFolder, path: Path) -> None:
    """In the order that training writes, so that a kill at any point leaves a run that resumes:
    the logs before the checkpoint that notes their lengths, and the result last."""
    (checkpoint,) = arrived.path.glob(_CHECKPOINTS)
    policies = set(arrived.path.glob("policies/*/*"))
    files = [file for file in arrived.path.rglob("*") if file.is_file() and file.name != "run.json"]
    home = RunFolder(path, dict(arrived.record))
    home.update_record(result=None)
    for file in sorted(files, key=lambda file: (file in policies, file == checkpoint)):
        with replacing(path / file.relative_to(arrived.path)) as partial:
            file.replace(partial)
    home.update_record(**arrived.record)
    # Any with a higher number was damaged, and has been fallen back from.
    present = sorted(path.glob(_CHECKPOINTS))
    kept = [file for file in present if file.name <= checkpoint.name][-KEPT:]
    with writing(path):
        for file in set(present) - set(kept):
            file.unlink()
