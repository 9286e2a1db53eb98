"""Reads the file that `VecNormalize.save` wrote."""

import io
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from canter.importers.files.opening import parsing, read_bytes
from canter.importers.files.pickles import as_array, read_pickle
from canter.importers.stable_baselines.attributes import as_leaves
from canter.importers.stable_baselines.spaces import SPACE_NAMES

_NAMES = (
    "stable_baselines3.common.vec_env.vec_normalize.VecNormalize",
    "stable_baselines3.common.running_mean_std.RunningMeanStd",
    *SPACE_NAMES,
)


class Normalizer(NamedTuple):
    # The mean and the scale of each leaf that it normalises, by its path.
    statistics: dict[tuple, tuple[np.ndarray, np.ndarray]]
    limit: float = np.inf
    reward_unit: float = 1.0  # What it divided rewards by, or NaN if that is unknown.
    last_raw: Mapping[tuple, np.ndarray] = MappingProxyType({})  # Its latest observations.


def read_normalizer(path: Path) -> Normalizer:
    with parsing(path, "a file that VecNormalize saved"):
        state = read_pickle(io.BytesIO(read_bytes(path)), _NAMES, path).state
        epsilon, statistics = float(as_array(state["epsilon"])), {}

        def deviation(moments: dict) -> np.ndarray:
            return np.sqrt(as_array(moments["var"]).astype(np.float64) + epsilon)

        saved = state["obs_rms"] if state["norm_obs"] else {}
        for key, own in saved.items() if isinstance(saved, dict) else [(None, saved)]:
            with np.errstate(all="raise"):
                pair = as_array(own.state["mean"]).astype(np.float64), 1 / deviation(own.state)
            if not np.isfinite(pair).all():
                raise ValueError("Its statistics are not finite.")
            statistics[() if key is None else (key,)] = pair
        # For evaluation, people turn off both flags. It then hides what training had.
        unscaled = 1.0 if state["training"] else np.nan
        unit = float(deviation(state["ret_rms"].state)) if state["norm_reward"] else unscaled
        return Normalizer(
            statistics, float(as_array(state["clip_obs"])), unit, as_leaves(state.get("old_obs"))
        )
