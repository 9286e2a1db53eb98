"""From what a user gave, in keywords, flags and a file, to a config that is ready to plan."""

import importlib.util
import inspect
import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from canter.config.algorithms import refuse_offline
from canter.config.config import (
    OPTIONS,
    Config,
    build_config,
    imitation_settings,
    merge,
    read_settings,
    tagged,
)
from canter.config.declaration import Tag
from canter.config.values import read_as
from canter.config.yaml_files import read_file
from canter.demonstrations.locating import files_in, located
from canter.envs.held_out import find_held_out
from canter.envs.source import Source, find
from canter.envs.user_code.importing import find_function
from canter.errors import CanterError, missing_extra
from canter.evaluation.players import find_player
from canter.logs.saved import holds_logs
from canter.planning.features import FEATURES, why_not
from canter.planning.game_algorithm import with_algorithm as with_algorithm
from canter.planning.presets import starting_settings
from canter.runs import locking
from canter.runs.folder import RunFolder
from canter.runs.migrations import drop_removed_settings
from canter.runs.settings import refuse_command_settings
from canter.runs.trust import check_trust


def find_source(env: Any, chosen: Mapping[str, Any]) -> Source:
    env = chosen.get("env") if env is None else env
    if env is None:
        raise CanterError("Name an environment to train on, such as: canter train CartPole-v1")
    return find(env, chosen.get("env_option"), chosen.get("max_episode_steps"))


def resolve(source: Source, chosen: Mapping[str, Any], has_encoder: bool) -> Config:
    """Build the config: the defaults, then the preset, then the user's `chosen` settings."""
    refuse_offline(chosen)
    chosen = with_algorithm(source, chosen)
    base, from_preset = starting_settings(source.id, chosen, has_encoder)
    resolved = with_source(source, build_config(base, chosen, from_preset))
    if resolved.run.init_from is not None:
        resolved = resolved.replace(init_from=str(RunFolder.open(resolved.run.init_from).path))
    if (location := resolved.run.demonstrations) is not None:
        if not holds_logs(location):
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
        config = config.replace(opponent=find_player(run.opponent, "opponent")[1])
    if run.baseline is not None:
        with suppress(CanterError):  # That shows when the environments open.
            config = config.replace(baseline=find_player(run.baseline, "baseline")[1])
    return config.replace(env=source.reference, env_option=dict(source.options))


def gather_settings(
    env: Any,
    file: str | os.PathLike[str] | None,
    settings: Mapping[str, Any],
    imitates: bool = False,
) -> dict[str, Any]:
    given = read_settings(settings)
    if file is None:
        return given
    file = read_as("config", str, file)
    document, saved_by = read_file(Path(file)), run_of(file)
    for name, value in drop_removed_settings(document).items() if saved_by else ():
        if value != "auto":
            warnings.warn(f"{file} has {name}, which a new run no longer takes.", stacklevel=1)
    from_file = read_settings(document, os.fspath(file))
    if saved_by:
        refuse_command_settings(from_file, Path(file))
        _check_repeats(saved_by, imitates)
        # Code that the user names in this command needs no trust.
        typed = {"env": env, **given}
        untyped = (name for name in from_file if name in OPTIONS or typed.get(name) is None)
        check_trust(saved_by.identity, {name: from_file[name] for name in untyped}, False)
        if saved_by.record.get("imitation"):  # It has all of its algorithm's settings.
            from_file = {key: from_file[key] for key in from_file if key in imitation_settings()}
    # A run's config.yaml also has values that Canter derived. Drop those whose basis is overridden.
    need_python = {
        "env_option",
        "workers",
        *(name for name in FEATURES if why_not(name, "compiled")),
    }
    other_task = env not in (None, from_file.get("env")) or given.keys() & need_python
    if other_task and from_file.get("env_backend") == "compiled" and "env" in from_file:
        del from_file["env_backend"]
    if "eval_every" in given:
        from_file.pop("eval_budget", None)
        if given["eval_every"] == 0:
            from_file.pop("eval_episodes", None)
    return merge(from_file, given)


def run_of(file: str | os.PathLike[str]) -> RunFolder | None:
    """The run whose config.yaml this is."""
    path = Path(file).expanduser()
    is_saved = path.name == "config.yaml" and locking.is_run(path.parent)
    return RunFolder.open(path.parent) if is_saved else None


def _check_repeats(folder: RunFolder, imitates: bool) -> None:
    """Another command would make another run of the same settings."""
    if folder.record.get("imitation") and not imitates:
        raise CanterError(
            f"{folder.given_path} is a clone. Repeat it with `canter imitate --config`, or train "
            "on from it with --init-from."
        )
    if folder.record.get("imported"):
        raise CanterError(
            f"{folder.given_path} is an import, and its config.yaml did not train it. To train on "
            "from it, give the folder with --init-from."
        )
    if "offline" in folder.record:
        raise CanterError(
            f"{folder.given_path} learned from logs. To train on from it, give the folder with "
            "--init-from."
        )
    if folder.record.get("unity"):
        raise CanterError(
            f"{folder.given_path} is from a Unity config, which says more than its config.yaml. "
            "To repeat it, give `canter unity` the run's configuration.yaml."
        )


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


def check_out(source: Source, config: Config) -> None:
    """Raise if the run may not write to the folder that it was given."""
    if config.run.out is not None:
        path = Path(config.run.out).expanduser()
        locking.check_free(path, config.run.force, files_needed(source, config.values()))
        if file := next(filter(os.path.isfile, path.parents), None):
            raise CanterError(f"Cannot write {path}: {file} is a file. Choose another --out.")


def find_hook(hook: Any) -> tuple[Callable[..., Any], Any]:
    function, reference = find_function(hook, "hook", "curriculum.py:advance")
    try:
        with suppress(ValueError):  # Some built-in callables have no signature.
            inspect.signature(function).bind(None)
    except TypeError as error:
        raise CanterError(f"hook must take one argument, a canter.Training: {error}.") from None
    return function, reference


def check_installed(kind: str | None) -> None:
    if kind and importlib.util.find_spec(kind) is None:
        raise missing_extra(f"--tracker {kind}", kind)
