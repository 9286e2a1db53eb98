"""A run's folder on its way from a node to the machine where the command runs."""

import shutil
from collections.abc import Callable
from pathlib import Path

from canter.experiments.jobs import Job
from canter.remote.shipping import Files, read_files, write_files
from canter.runs import locking
from canter.runs.checkpoints import KEPT
from canter.runs.folder import RunFolder
from canter.system.files import replacing, writing

_CHECKPOINTS = "checkpoints/step-*.safetensors"
_ARRIVING = ".arriving"


class Sender:
    """On the node. It is called between updates, when nothing is being written."""

    def __init__(self, path: Path, send: Callable[[Files], None]) -> None:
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
