"""Finds the normaliser that belongs to a model. Without it, the model acts wrongly in silence."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from canter.errors import CanterError
from canter.importers.stable_baselines.attributes import Attributes
from canter.importers.stable_baselines.normalizer import Normalizer, read_normalizer
from canter.importers.stable_baselines.zoo import Zoo
from canter.policy.spaces import Space, walk
from canter.system.console import Console

_NONE = "If it was trained without normalised observations, give --normalizer none."
_STEPS = r"_\d+_steps$"  # How CheckpointCallback ends the names of a model and its normaliser.
# The misfit of statistics that were saved with a model, and of those from later in its run.
_ITS_OWN, _OF_ITS_RUN = 0.05, 1.0


class Traces:
    """What a model's last step shows of its normaliser."""

    def __init__(self, data: Attributes, space: Space) -> None:
        self._seen, self._raw = map(data.observation, ("_last_obs", "_last_original_obs"))
        self._is_on_policy, self._leaves = "gae_lambda" in data, dict(walk(space))

    @property
    def had_one(self) -> bool | None:
        if self._is_on_policy:  # It keeps a raw observation only if it has a VecNormalize.
            return True if self._raw else False if self._seen else None
        # The others always keep one. Without a normaliser, it is the step's before.
        for path in self._seen.keys() & self._raw.keys() & self._leaves.keys():
            seen, raw, (low, high) = self._seen[path], self._raw[path], self._leaves[path].bounds
            if seen.dtype != raw.dtype:
                return True
            if seen.shape == raw.shape and seen.size % len(low) == 0:
                rows = (own.reshape(-1, len(low)) for own in (seen, raw))
                is_seen_inside, is_raw_inside = (
                    ((low <= own) & (own <= high)).all() for own in rows
                )
                if is_raw_inside and not is_seen_inside:
                    return True
        return None

    def misfit(self, normalizer: Normalizer) -> float | None:
        """By how many deviations it misses what the model saw, or None if that cannot be told."""
        if self.had_one is False:
            return np.inf
        # The raw observation of PPO and A2C is from another step. The normaliser has this one.
        errors, raws = [0.0], normalizer.last_raw if self._is_on_policy else self._raw
        for path, (mean, scale) in normalizer.statistics.items():
            seen, raw = self._seen.get(path), raws.get(path)
            if (
                seen is None
                or raw is None
                or not seen.shape == raw.shape == (len(raw), *mean.shape)
            ):
                return None
            standardized = np.clip((raw - mean) * scale, -normalizer.limit, normalizer.limit)
            errors.append(np.abs(standardized - seen).mean())
        return max(errors)


def normalizer_for(
    model: Path, named: str | None, zoo: Zoo, traces: Traces, console: Console
) -> Normalizer:
    """`named` is the user's choice: a path, or "none"."""
    if named is not None and named.lower() == "none":
        if traces.had_one:
            console.warn(f"{model} was trained with VecNormalize, which you have left out.")
        return Normalizer({})
    if named is not None:
        return read_normalizer(Path(named).expanduser())
    if file := _beside(model, zoo, traces):
        console.warn(f"Using the normaliser {file}. --normalizer names another file, or none.")
        return read_normalizer(file)
    if zoo.normalizes or traces.had_one:
        raise CanterError(
            f"{zoo.file if zoo.normalizes else model} shows that the model was trained with "
            "VecNormalize, and without those statistics it would act wrongly. Name the file that "
            f"VecNormalize.save wrote, with --normalizer. {_NONE}"
        )
    if traces.had_one is None:  # EvalCallback's best model is often one folder further down.
        above = _normalizers_in([model.resolve().parent.parent])
        if above := [file for file in above if _may_suit(file, traces)]:
            raise _in_doubt(above, model)
        console.say("No normaliser lies beside the model. If it had one, give --normalizer.")
    return Normalizer({})


def _beside(model: Path, zoo: Zoo, traces: Traces) -> Path | None:
    found = _normalizers_in({model.parent, (zoo.file or model).parent})
    paired = re.sub(f"({_STEPS})", r"_vecnormalize\1", model.stem)
    if named := [file for file in found if file.stem == paired]:
        return named[0]
    if len(found) == 1 and not re.search(_STEPS, found[0].stem):
        is_alone = len(list(model.parent.glob("*.zip"))) <= 1
        if zoo.normalizes or (
            is_alone and (traces.misfit(read_normalizer(found[0])) or 0) < _ITS_OWN
        ):
            return found[0]
    if found:
        raise _in_doubt(found, model)
    return None


def _may_suit(file: Path, traces: Traces) -> bool:
    with suppress(CanterError):
        normalizer = read_normalizer(file)
        misfit = traces.misfit(normalizer)
        return bool(normalizer.statistics) and misfit is not None and misfit < _OF_ITS_RUN
    return False


def _in_doubt(files: list[Path], model: Path) -> CanterError:
    return CanterError(
        f"{', '.join(map(str, files[:5]))} may hold the statistics of {model}. Name the right "
        f"file with --normalizer. {_NONE}"
    )


def _normalizers_in(folders: Iterable[Path]) -> list[Path]:
    """People give one any name. Its pickle begins by naming its class."""
    found = []
    for file in sorted(file for folder in folders for file in folder.glob("*") if file.is_file()):
        with suppress(OSError), file.open("rb") as stream:
            start = stream.read(200)
            is_named = re.fullmatch(r"(?i).*vec_?normalize.*\.pkl", file.name)  # Even if damaged.
            if is_named or (start[:1] == b"\x80" and b"VecNormalize" in start):
                found.append(file)
    return found
