"""From what a user typed to the files of demonstrations."""

import os
import re
from pathlib import Path

from canter.errors import CanterError

HDF5_FILE = "main_data.hdf5"
_DATASET_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")


def located(location: str) -> Path:
    """The path, or else the folder of the Minari dataset with this id. Nothing is downloaded."""
    try:
        return _located(location)
    except (OSError, RuntimeError) as error:  # A name that is too long, or an unknown user's home.
        raise CanterError(f"Cannot look for demonstrations at {location} ({error}).") from None


def _located(location: str) -> Path:
    if (path := Path(location).expanduser()).exists():
        return path
    if not _DATASET_ID.fullmatch(location):
        raise CanterError(
            f"There are no demonstrations at {path}. Give an .npz or .demo file, a folder of "
            "those, or the id or the folder of a Minari dataset."
        )
    root = os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets"
    if not (path := Path(root, location)).exists():
        raise CanterError(
            f"There are no demonstrations at {location}, nor at {path}. If that is a published "
            f"Minari dataset, run: minari download {location}"
        )
    return path


def files_in(location: str) -> list[Path]:
    """The files to read, or the one Minari dataset."""
    path = located(location)
    try:
        return _files_in_folder(path) if path.is_dir() else [path]
    except OSError as error:
        raise CanterError(f"Cannot read {path}: {error.strerror}.") from None


def unread_folders(location: str) -> list[Path]:
    """The folders within a folder of files that hold demonstrations too, at any depth."""
    path = located(location)
    if not path.is_dir() or data_folder(path):
        return []
    return [
        own
        for own in _shown_in(path)
        if own.is_dir() and any(map(_is_recording, own.rglob("[!.]*")))
    ]


def _shown_in(folder: Path) -> list[Path]:
    return sorted(own for own in folder.iterdir() if not own.name.startswith("."))


def _is_recording(file: Path) -> bool:
    return file.suffix.lower() in (".demo", ".npz")


def _files_in_folder(path: Path) -> list[Path]:
    shown = _shown_in(path)
    files = list(filter(_is_recording, shown))
    if data_folder(path):
        if files:
            raise CanterError(
                f"{path} has both a Minari dataset and {files[0].name}. Keep them in separate "
                "folders, and give the one that you mean."
            )
        return [path]
    if files:
        return files
    if datasets := [own.name for own in shown if own.is_dir() and data_folder(own)]:
        raise CanterError(  # A namespace, whose datasets are of other tasks or of other players.
            f"{path} is a folder of Minari datasets. Give one of them: {', '.join(datasets)}."
        )
    raise CanterError(f"{path} has no .npz or .demo files, and no Minari dataset with episodes.")


def data_folder(path: Path) -> Path | None:
    """The folder that Minari opens, if `path` is a dataset. Its episodes show that, since anybody
    may keep a metadata.json."""
    for folder in [path.parent] if path.name == HDF5_FILE else [path / "data", path]:
        parts = (folder / "0" / f"part-0.{suffix}" for suffix in ("arrow", "parquet"))
        if any(file.is_file() for file in (folder / HDF5_FILE, *parts)):
            return folder
    return None
