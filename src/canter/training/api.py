"""`canter.train`: from a user's settings to a finished run folder."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np

from canter.config.config import Config, build_config, merge, read_settings, tagged
from canter.config.declaration import Tag
from canter.config.keywords import TrainSettings
from canter.config.signatures import listing_keywords
from canter.config.stable_baselines import PAGE, is_from_stable_baselines
from canter.config.values import read_as
from canter.config.yaml_files import read_file
from canter.demonstrations.reading import files_in, located
from canter.envs.held_out import find_held_out
from canter.envs.source import Source, find
from canter.errors import CanterError
from canter.evaluation.opponents import find_opponent
from canter.planning.presets import starting_settings
from canter.policy.by_agent import PolicyByAgent
from canter.policy.policy import Policy
from canter.runs import locking
from canter.runs.folder import RunFolder, load
from canter.runs.kept import kept_steps
from canter.runs.logs import read_table
from canter.runs.settings import refuse_command_settings
from canter.runs.upgrade import upgraded_settings
from canter.system.console import Console
from canter.training.hooks.trackers import check_installed
from canter.training.hooks.user import find_hook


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
    # An earlier Canter did not record the rest.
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
        **settings: The flags of `canter train --help`, with underscores: algo, steps, seed, out,
            learning_rate and so on. `eval_env` takes all that `env` does, and `hook` a function
            of one `canter.Training`.
    """
    started = time.perf_counter()
    check_callback(callback)
    chosen = gather_settings(env, config, settings)
    source = find_source(env, chosen)
    resolved = resolve(source, chosen, encoder is not None)
    if resolved.run.out is not None:
        needed = files_needed(source, resolved.values())
        locking.check_free(Path(resolved.run.out).expanduser(), resolved.run.force, needed)
    folder = start_run(resolved, source, Console(resolved.run.quiet), encoder, callback)
    return run_in(folder, time.perf_counter() - started, encoder)


def find_source(env: Any, chosen: Mapping[str, Any]) -> Source:
    env = chosen.get("env") if env is None else env
    if env is None:
        raise CanterError("Name an environment to train on, such as: canter train CartPole-v1")
    return find(env, chosen.get("env_option"), chosen.get("max_episode_steps"))


def resolve(source: Source, chosen: Mapping[str, Any], has_encoder: bool) -> Config:
    """Build the config: the defaults, then the preset, then the user's `chosen` settings."""
    base, from_preset = starting_settings(source.id, chosen, has_encoder)
    resolved = with_source(source, build_config(base, chosen, from_preset))
    if resolved.run.init_from is not None:
        resolved = resolved.replace(init_from=str(RunFolder.open(resolved.run.init_from).path))
    if (location := resolved.run.demonstrations) is not None:
        files_in(location)  # A mistake in the path shows at once.
        resolved = resolved.replace(demonstrations=str(located(location).resolve()))
    return resolved


def with_source(source: Source, config: Config) -> Config:
    """Name the environments and the hook in a way that finds them again from any folder."""
    run = config.run
    check_installed(run.tracker)
    held_out = find_held_out(source, run.eval_env, run.eval_env_option)
    if held_out and run.eval_env is not None:
        config = config.replace(eval_env=held_out.reference or run.eval_env)
    if run.hook is not None:
        config = config.replace(hook=find_hook(run.hook)[1])
    if run.opponent is not None:
        config = config.replace(opponent=find_opponent(run.opponent)[1])
    return config.replace(env=source.reference, env_option=dict(source.options))


def gather_settings(
    env: Any, file: str | os.PathLike[str] | None, settings: Mapping[str, Any]
) -> dict[str, Any]:
    given = read_settings(settings)
    if file is None:
        return given
    file = read_as("config", str, file)
    from_file = read_settings(read_file(Path(file)), os.fspath(file))
    if Path(file).name == "config.yaml" and locking.is_run(Path(file).expanduser().parent):
        refuse_command_settings(from_file, Path(file))
        # An older run is repeated without the features that came after it, but with the kernels.
        former = upgraded_settings(from_file, by_agent=False)
        from_file |= {name: former[name] for name in former.keys() - tagged(Tag.ARITHMETIC)}
    # A run's config.yaml also has values that Canter derived. Drop those whose basis is overridden.
    other_task = env not in (None, from_file.get("env")) or given.keys() & {"env_option", "workers"}
    if other_task and from_file.get("env_backend") == "compiled" and "env" in from_file:
        del from_file["env_backend"]
    if "eval_every" in given:
        from_file.pop("eval_budget", None)
        if given["eval_every"] == 0:
            from_file.pop("eval_episodes", None)
    return merge(from_file, given)


def files_needed(source: Source, settings: Mapping[str, Any]) -> list[Any]:
    """The paths that a run reads, which --force must not delete."""
    named = [settings.get(name) for name in tagged(Tag.CODE)]
    files = [name.rpartition(":")[0] for name in named if isinstance(name, str) and ".py:" in name]
    folders = [name for name in named if isinstance(name, str) and Path(name).is_absolute()]
    return [
        *source.files,
        *files,
        *folders,
        settings.get("init_from"),
        settings.get("demonstrations"),
    ]


def check_callback(callback: Any) -> None:
    if is_from_stable_baselines(callback, "BaseCallback") or isinstance(callback, list):
        raise CanterError(
            f"callback is one plain function here, and hook= can do more. See {PAGE}."
        )
    if callback is not None and not callable(callback):
        raise CanterError(f"callback must be a function of one dict of metrics, not {callback!r}.")


def start_run(config: Config, source: Source, *others: Any) -> RunFolder:
    # Imported here, so that a mistake in the settings is reported without waiting for JAX.
    from canter.training.run import Setup, train_run

    return train_run(Setup(config, source, *others))


def run_in(folder: RunFolder, seconds: float, encoder: Any) -> Run:
    result = folder.record["result"]
    result = result | {"hints": tuple(result.get("hints", ()))}
    return Run(folder.given_path, seconds=seconds, **result, _folder=folder, _encoder=encoder)
