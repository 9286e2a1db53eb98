"""Renames the entries of a checkpoint."""

from collections.abc import Mapping

from canter.runs.tensor_files import Snapshot


def renamed(saved: Snapshot, names: Mapping[str, str]) -> Snapshot:
    """A name also matches as a prefix that ends at a dot."""

    def new_name(key: str) -> str:
        for former, present in names.items():
            if key == former or key.startswith(f"{former}."):
                return present + key.removeprefix(former)
        return key

    return {new_name(key): value for key, value in saved.items()}
