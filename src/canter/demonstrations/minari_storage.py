"""Opens a Minari dataset without running its code, and measures it without reading its steps."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium import spaces

from canter.demonstrations.locating import HDF5_FILE
from canter.errors import CanterError, missing_extra


class Stored(NamedTuple):
    """An episode, as its file describes it."""

    steps: int
    size: int  # In bytes, unpacked and with its infos.
    seen: int  # The part of that which is observations.


def metadata_in(folder: Path) -> dict[str, Any]:
    """With the two spaces as Gymnasium's."""
    try:
        from minari.serialization import deserialize_space
    except ImportError:
        raise missing_extra("Reading a Minari dataset", "minari") from None
    metadata = json.loads((folder / "metadata.json").read_bytes())
    if not (names := {"observation_space", "action_space"}) <= metadata.keys():
        raise CanterError(  # Minari would import the module that the dataset names.
            "The dataset does not state its spaces, and finding them would run its code. Save it "
            "again with a newer Minari."
        )
    return metadata | {name: deserialize_space(metadata[name]) for name in names}


def episodes_in(folder: Path, metadata: dict[str, Any], ignored: tuple[str, ...]) -> Iterator[Any]:
    """No picture is decoded. Pillow would take any format, and it runs PostScript."""
    from minari import MinariDataset
    from minari.dataset._storages import get_minari_storage

    observed, form = metadata["observation_space"], metadata["data_format"]
    if ignored and form != "hdf5":  # HDF5 cannot skip a key, and reads any without harm.
        observed = spaces.Dict({key: own for key, own in observed.items() if key not in ignored})
    storage = get_minari_storage(form)(
        folder, observed, metadata["action_space"], jpeg_encoding=False
    )
    return MinariDataset(storage).iterate_episodes()


def measure(folder: Path, metadata: dict[str, Any]) -> list[Stored]:
    """Minari reads as many episodes as the metadata counts, whatever the files hold."""
    form = metadata["data_format"]
    try:
        found = _measure_hdf5(folder) if form == "hdf5" else _measure_arrow(folder, form)
    except ImportError:
        if form == "hdf5":
            raise missing_extra("Reading a Minari dataset", "minari") from None
        raise CanterError(f"Reading {form} files needs pyarrow. Run: pip install pyarrow") from None
    counted = metadata["total_episodes"], metadata["total_steps"]
    if counted != (held := (len(found), sum(episode.steps for episode in found))):
        raise CanterError(
            f"The dataset counts {counted[0]} episodes and {counted[1]} steps, but holds {held[0]} "
            f"and {held[1]}, as when saving or copying breaks off. Copy or record it again."
        )
    return found


def _measure_hdf5(folder: Path) -> list[Stored]:
    import h5py  # type: ignore[import-untyped]

    def size(part: Any) -> int:
        return sum(map(size, part.values())) if isinstance(part, h5py.Group) else int(part.nbytes)

    with h5py.File(folder / HDF5_FILE, "r") as file:
        return [
            Stored(len(episode["rewards"]), size(episode), size(episode["observations"]))
            for episode in file.values()
        ]


def _measure_arrow(folder: Path, form: str) -> list[Stored]:
    found = []
    for episode in (own for own in folder.iterdir() if own.name.isdigit()):
        table = _arrow_table(episode, form)
        rows, size = table.count_rows(), sum(Path(file).stat().st_size for file in table.files)
        unpacked = rows * sum(_row_bytes(field.type) for field in table.schema)
        seen = rows * _row_bytes(table.schema.field("observations").type)
        found.append(Stored(rows - 1, max(size, unpacked), seen))  # The last row has no step.
    return found


def _arrow_table(episode: Path, form: str) -> Any:
    from pyarrow.dataset import dataset  # type: ignore[import-not-found, import-untyped, unused-ignore]

    return dataset(episode, format=form, ignore_prefixes=["_", ".", "metadata.json"])


def _row_bytes(kind: Any) -> int:
    if kind.num_fields:
        parts = sum(_row_bytes(kind.field(index).type) for index in range(kind.num_fields))
        return parts * getattr(kind, "list_size", 1)
    try:
        return max(1, kind.bit_width // 8)
    except ValueError:  # Text or bytes, of any length.
        return 8


def is_jpeg(folder: Path, metadata: dict[str, Any], column: str, path: tuple) -> bool:
    """The files decide, since older datasets of either kind have no jpeg_encoding to say so."""
    if metadata["data_format"] == "hdf5":
        import h5py

        keys = (key if isinstance(key, str) else f"_index_{key}" for key in path)
        with h5py.File(folder / HDF5_FILE, "r") as file:
            return file["/".join(["episode_0", column, *keys])].ndim < 3
    kind = _arrow_table(folder / "0", metadata["data_format"]).schema.field(column).type
    for key in path:
        kind = kind.field(str(key)).type
    return str(kind).endswith("binary")
