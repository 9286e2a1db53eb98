"""`canter.train`: from a user's settings to a finished run folder."""

import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np

from canter.config.config import Config
from canter.config.keywords import TrainSettings
from canter.config.signatures import listing_keywords
from canter.config.stable_baselines import PAGE, is_from_stable_baselines
from canter.envs.source import Source
from canter.errors import CanterError
from canter.planning.resolve import (
    check_out,
    find_source,
    gather_settings,
    resolve,
)
from canter.policy.by_agent import PolicyByAgent
from canter.policy.policy import Policy
from canter.runs.baselines import BaselineScore
from canter.runs.folder import RunFolder, load
from canter.runs.kept import kept_steps
from canter.runs.limits import LimitScore
from canter.runs.logs import read_table
from canter.runs.results import baselines_in
from canter.system.console import Console

_UNSCORED: dict[str, Any] = {
    "mean_return": math.nan,
    "std_return": math.nan,
    "success_rate": None,
    "by_policy": {},
}


@dataclass(frozen=True)
class Run:
    """A finished run. The score is the best policy's, on fresh episodes of the real environment."""

    run_dir: Path
    steps: int
    mean_return: float
    std_return: float
    success_rate: float | None
    seconds: float  # The whole call.
    steps_per_second: float  # Collecting and learning, without start-up, compiling and evaluation.
    # The mean_return, std_return and success_rate of each policy, by name.
    by_policy: Mapping[str, Mapping[str, Any]] = field(repr=False, hash=False)
    _folder: RunFolder = field(repr=False, compare=False)
    _encoder: Any = field(repr=False, compare=False)
    hints: tuple[str, ...] = field(default=(), repr=False)  # What held the run back, if anything.
    # The rest have defaults, since a run's record may lack them.
    episodes: int | None = None  # How many the score has.
    standard_error: float | None = None  # Of mean_return. None after a single episode.
    info: Mapping[str, float] = field(default_factory=dict, hash=False)  # As in an Evaluation.
    stopped_by: str | None = None  # "steps", "episodes", "target_return", "callback" or "hook".
    # The shares of games against the opponent, in a run with one or with self-play.
    win_rate: float | None = field(default=None, repr=False)
    draw_rate: float | None = field(default=None, repr=False)
    loss_rate: float | None = field(default=None, repr=False)
    deterministic: bool = field(default=True, repr=False)  # False if the policy samples.
    cut_episodes: int = 0  # As in an Evaluation.
    # How others did on the episodes of the score. None if they did not play.
    random_play: BaselineScore | None = field(default=None, repr=False)
    baseline: BaselineScore | None = field(default=None, repr=False)
    limits: LimitScore | None = field(default=None, repr=False)  # As in an Evaluation.
    # After `canter.offline`. Without an environment, its `mean_return` is NaN.
    logged_return: float | None = field(default=None, repr=False)
    estimate: float | None = field(default=None, repr=False)
    estimate_low: float | None = field(default=None, repr=False)
    estimate_high: float | None = field(default=None, repr=False)
    action_distance: float | None = field(default=None, repr=False)
    is_clearly_better: bool = field(default=False, repr=False)
    is_clone: bool = field(default=False, repr=False)
    _loaded: dict[Any, Policy] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        """metrics.csv, with an array for each column. `pandas.DataFrame` takes it as it is."""
        return read_table(self._folder.metrics_file)

    @property
    def kept_steps(self) -> list[int]:
        """The steps of the policies that `keep_policies` has kept, for `canter.load`."""
        return kept_steps(self._folder.policy_folder(self._folder.policy_names[0]))

    @property
    def policy(self) -> Policy:
        """The best policy, as `canter.load(run_dir)` gives it."""
        if self._folder.record.get("by_agent"):
            return cast(Policy, PolicyByAgent(self.policies, self._folder.record["policies"]))
        return self._policy(self._folder.choose_policy(None))

    @property
    def policies(self) -> dict[str, Policy]:
        """The best version of each policy, by name."""
        return {name: self._policy(name) for name in self._folder.policy_names}

    def _policy(self, name: str) -> Policy:
        """The same object until its file changes, so that `run.policy.act` keeps its memory."""
        file = self._folder.policy_file(name, "best")
        key = name, file.stat().st_mtime_ns if file.exists() else None
        if key not in self._loaded:
            self._loaded[key] = load(self._folder.path, name=name, encoder=self._encoder)
        return self._loaded[key]


@listing_keywords(TrainSettings)
def train(
    env: Any = None,
    *,
    config: str | os.PathLike[str] | None = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
    encoder: Any = None,
    **settings: Unpack[TrainSettings],
) -> Run:
    """Train a policy, and write a run folder.

    Args:
        env: A Gymnasium id, "module:Id", "my_env.py:make", "package.module:make", any callable
            that returns an environment, an environment itself, or a UnityEnv. It may be left to
            the config file.
        config: A YAML file of settings. It overrides the preset, and keywords override it.
        callback: Gets each row of metrics.csv as a dict, and returns True to stop the run.
        encoder: Your own init/apply pair, in place of Canter's way of reading observations.
        **settings: The flags of `canter train --help-all`, with underscores: algo, steps, seed,
            out, learning_rate and so on. `eval_env` takes all that `env` does, and `hook` a
            function of one `canter.Training`.
    """
    started = time.perf_counter()
    check_callback(callback)
    chosen = gather_settings(env, config, settings)
    source = find_source(env, chosen)
    resolved = resolve(source, chosen, encoder is not None)
    check_out(source, resolved)
    folder = start_run(resolved, source, Console(resolved.run.quiet), encoder, callback)
    return run_in(folder, time.perf_counter() - started, encoder)


def check_callback(callback: Any) -> None:
    if is_from_stable_baselines(callback, "BaseCallback") or isinstance(callback, list):
        raise CanterError(
            f"callback is one plain function here, and hook= can do more. See {PAGE}."
        )
    if callback is not None and not callable(callback):
        raise CanterError(f"callback must be a function of one dict of metrics, not {callback!r}.")


def start_run(config: Config, source: Source, *others: Any, **named: Any) -> RunFolder:
    # Imported here, so that a mistake in the settings is reported without waiting for JAX.
    from canter.training.assemble import Setup
    from canter.training.run import train_run

    return train_run(Setup(config, source, *others, **named))


def run_in(folder: RunFolder, seconds: float, encoder: Any) -> Run:
    """A run that had no environment has no result."""
    result = {**(folder.record.get("estimate") or {}), **(folder.record.get("result") or _UNSCORED)}
    result = {"steps": 0, "steps_per_second": 0.0} | result
    result = result | {"hints": tuple(result.get("hints", ()))} | baselines_in(folder)
    if limits := LimitScore.from_data(result):
        result = {key: result[key] for key in result.keys() - limits.to_data()} | {"limits": limits}
    return Run(folder.given_path, seconds=seconds, **result, _folder=folder, _encoder=encoder)
