"""`canter.train` and `canter.resume`: from a user's settings to a finished run folder."""

import os
import shlex
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from canter.config.config import Config, build_config, merge, read_settings
from canter.config.files import read_file
from canter.config.settings import RESUME_SETTINGS
from canter.envs.source import Source, find
from canter.envs.unity.description import UnityEnv
from canter.errors import CanterError
from canter.policy.policy import Policy
from canter.runs import claiming
from canter.runs.archive import Snapshot
from canter.runs.checkpoints import read_checkpoint
from canter.runs.folder import RunFolder, load
from canter.runs.policies import check_encoder_given
from canter.training.display import Display
from canter.training.garbage import paused_to_import
from canter.training.presets import starting_settings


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
    # Each policy's own mean_return, std_return and success_rate.
    by_policy: Mapping[str, Mapping[str, Any]] = field(repr=False, hash=False)
    _folder: RunFolder = field(repr=False, compare=False)
    _encoder: Any = field(repr=False, compare=False)

    @property
    def policy(self) -> Policy:
        """The best policy, as `canter.load(run_dir)` gives it."""
        return load(self._folder.path, encoder=self._encoder)

    @property
    def policies(self) -> dict[str, Policy]:
        """The best of each policy, by name."""
        folder, encoder = self._folder, self._encoder
        return {name: load(folder.path, name=name, encoder=encoder) for name in folder.policy_names}


def train(
    env: Any = None,
    *,
    config: str | os.PathLike[str] | None = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
    encoder: Any = None,
    **settings: Any,
) -> Run:
    """Train a policy, and write a run folder.

    Args:
        env: A Gymnasium id, "module:Id", "my_env.py:make", "package.module:make", any callable
            that returns an environment, a ready VectorEnv, or a UnityEnv. It may be left to the
            config file.
        config: A YAML file of settings. It overrides the preset, and keywords override it.
        callback: Gets each row of metrics.csv as a dict, and returns True to stop the run.
        encoder: Your own init/apply pair, in place of Canter's way of reading observations.
        **settings: Those of `canter train --help`, with underscores: algo, steps, seed, out,
            learning_rate and so on.
    """
    started = time.perf_counter()
    _check_callback(callback)
    chosen = gather_settings(env, config, settings)
    source = find_source(env, chosen)
    resolved = resolve(source, chosen, encoder is not None)
    if resolved.run.out is not None:
        needed = [*source.files, resolved.run.init_from]
        claiming.check_free(Path(resolved.run.out).expanduser(), resolved.run.force, needed)
    folder = run_session(resolved, source, Display(resolved.run.quiet), encoder, callback)
    return run_in(folder, time.perf_counter() - started, encoder)


def find_source(env: Any, chosen: Mapping[str, Any]) -> Source:
    env = chosen.get("env") if env is None else env
    if env is None:
        raise CanterError("Name an environment to train on, such as: canter train CartPole-v1")
    return find(env, chosen.get("env_option"), chosen.get("max_episode_steps"))


def resolve(source: Source, chosen: Mapping[str, Any], has_encoder: bool) -> Config:
    """The user's settings over the preset's."""
    beneath, from_preset = starting_settings(source.id, chosen, has_encoder)
    resolved = _on(source, build_config(beneath, chosen, from_preset))
    if resolved.run.init_from is not None:
        resolved = resolved.replace(init_from=str(RunFolder.open(resolved.run.init_from).path))
    return resolved


def resume(
    run_dir: str | os.PathLike[str],
    *,
    steps: int | str | None = None,
    env: Any = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
    encoder: Any = None,
    **settings: Any,
) -> Run:
    """Carry on a run from its last checkpoint.

    Args:
        run_dir: The run folder.
        steps: A new total, counted from the start of the run.
        env: The environment again, for a run that began from a callable.
        callback: As for `train`.
        encoder: Your own encoder again, for a run that had one.
        **settings: Only those of `canter resume --help`, such as quiet or env_timeout.
    """
    started = time.perf_counter()
    _check_callback(callback)
    changes = _resumable_changes(settings | ({} if steps is None else {"steps": steps}))
    display = Display(changes.get("quiet", False))
    folder = carry_on(run_dir, changes, env, display, encoder, callback)
    return run_in(folder, time.perf_counter() - started, encoder)


def carry_on(
    run_dir: str | os.PathLike[str],
    changes: dict[str, Any],
    env: Any,
    display: Display,
    encoder: Any,
    callback: Callable[[dict[str, Any]], Any] | None = None,
) -> RunFolder:
    first, *_ = RunFolder.open_all(run_dir)
    path = first.given_path
    if first.record.get("unity"):
        configuration = shlex.quote(str(first.path.parent / "configuration.yaml"))
        raise CanterError(f"That run is a Unity one. Use: canter unity {configuration} --resume")
    with claiming.locked(path):
        folder = RunFolder.open(path)  # Again, now that nothing else can change it.
        if folder.record.get("agent"):
            raise CanterError(f"{path} was saved by an Agent. Use canter.Agent.load to carry on.")
        earlier = folder.read_config()
        total: Any = changes.get("steps") or earlier.get("steps")
        result = folder.record.get("result")
        if result and total in (earlier.get("steps"), result["steps"]):
            display.say(f"{path} has already finished. To train for longer, give a higher --steps.")
            return folder

        check_encoder_given(path, bool(folder.record.get("encoder")), encoder)
        saved = read_checkpoint(folder, display.warn)
        if saved is None and result:
            raise CanterError(f"{path} has lost its checkpoints. Start anew with --init-from.")
        if total != earlier.get("steps"):
            changes |= _extend(saved, earlier, total, display)
        source = _find_again(path, env, earlier)
        config = _on(source, build_config({}, earlier | changes))
        run_session(config, source, display, encoder, callback, folder, saved)
    return folder


def _on(source: Source, config: Config) -> Config:
    return config.replace(env=source.reference, env_option=dict(source.options))


def _resumable_changes(settings: Mapping[str, Any]) -> dict[str, Any]:
    changes = read_settings(settings)
    if fixed := [name for name in changes if name not in RESUME_SETTINGS]:
        raise CanterError(
            f"A resumed run keeps its {', '.join(fixed)}; only {', '.join(RESUME_SETTINGS)} "
            "can change. For other settings, start a new run from this one with init_from."
        )
    return changes


def _extend(
    saved: Snapshot | None, earlier: Mapping[str, Any], total: int, display: Display
) -> dict[str, Any]:
    """Give the run a new total. Returns the settings that change with it."""
    position = saved["position"] if saved else {"steps": 0}
    if total <= position["steps"]:
        raise CanterError(
            f"steps is the total for the whole run, which has already taken {position['steps']:,}. "
            "Give a higher number."
        )
    display.say(f"The total is now {total:,} steps. Schedules are recomputed for it.")
    if earlier.get("episodes"):
        display.say("The limit on episodes is lifted.")
    changes: dict[str, Any] = {"episodes": None}
    if position.get("stopped_by") == "target":  # It would stop again at the next evaluation.
        display.say("The target return was reached, and is lifted.")
        changes["target_return"] = None
    position["stopped_by"] = None
    return changes


def _find_again(path: Path, env: Any, earlier: Mapping[str, Any]) -> Source:
    if isinstance(env, Source):
        return env
    env = earlier.get("env") if env is None else env
    if env is None:
        raise CanterError(
            f"{path} began from a Python callable, which cannot be found by name. Pass it again: "
            "canter.resume(run_dir, env=...), or --env my_env.py:make."
        )
    options = None if isinstance(env, UnityEnv) else earlier.get("env_option")  # It has its own.
    return find(env, options, earlier.get("max_episode_steps"))


def gather_settings(
    env: Any, file: str | os.PathLike[str] | None, settings: Mapping[str, Any]
) -> dict[str, Any]:
    given = read_settings(settings)
    if file is None:
        return given
    from_file = read_settings(read_file(Path(file)), os.fspath(file))
    # A run's config.yaml holds Canter's own choices, which lapse with what they followed from.
    other_task = env not in (None, from_file.get("env")) or given.keys() & {"env_option", "workers"}
    if other_task and from_file.get("env_backend") == "compiled" and "env" in from_file:
        del from_file["env_backend"]
    if "eval_every" in given:
        from_file.pop("eval_budget", None)
        if given["eval_every"] == 0:
            from_file.pop("eval_episodes", None)
    return merge(from_file, given)


def _check_callback(callback: Any) -> None:
    if callback is not None and not callable(callback):
        raise CanterError(f"callback must be a function of one dict of metrics, not {callback!r}.")


def run_session(config: Config, source: Source, *others: Any) -> RunFolder:
    # Imported here, so that a mistake in the settings is reported without waiting for JAX.
    with paused_to_import("canter.training.session"):
        from canter.training.session import Session

    return Session(config, source, *others).run()


def run_in(folder: RunFolder, seconds: float, encoder: Any) -> Run:
    result = folder.record["result"]
    return Run(folder.given_path, seconds=seconds, **result, _folder=folder, _encoder=encoder)
