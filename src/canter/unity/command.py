"""`canter unity`: checks a config, trains on it, or plays its run."""

import time
from collections.abc import Container
from dataclasses import replace
from pathlib import Path
from typing import Any

from canter.demonstrations.locating import files_in
from canter.envs.source import UNITY_REFERENCE
from canter.envs.unity.api import require_unity_extra
from canter.envs.unity.process import find_executable
from canter.errors import CanterError
from canter.importers.table import checkpoint_in, model_file
from canter.runs.folder import RunFolder
from canter.runs.trust import Identity, check_trust
from canter.system.console import Console, Warn
from canter.system.guard import Guard
from canter.system.shell import command_line
from canter.unity import translate
from canter.unity.read_config import UnityConfig, read_unity_config
from canter.unity.results import claimed
from canter.unity.wording import RewordingConsole, rewording_errors

Answer = tuple[dict[str, Any], str]  # The result as data for --json, and as text.


@rewording_errors()
def run(
    config: str | None = None,
    *,
    check: bool = False,
    deterministic: bool = False,
    quiet: bool = False,
    trust: bool = False,
    obsolete: list[str] | None = None,
    **flags: Any,
) -> Answer:
    console = RewordingConsole(quiet)
    configuration = read_unity_config(config, flags, deterministic)
    if config and (configuration.checkpoints.resume or configuration.checkpoints.inference):
        configuration = _at_home(configuration, Path(config).expanduser().parent, flags)
    for note in (*(f"{flag} has no effect." for flag in obsolete or ()), *configuration.notes):
        console.warn(note)
    if not (configuration.checkpoints.resume or configuration.checkpoints.inference):
        _check_init_paths(configuration)
        _check_demo_paths(configuration, console.warn if check else None)
    if check:
        return _describe(configuration)
    require_unity_extra()
    if configuration.env.env_path is not None:
        _check_game(configuration, config, flags, trust)
    guard = Guard(timeout=None)  # A game has timeout_wait, and the Editor may pause for long.
    with guard.active():
        if configuration.checkpoints.inference:
            from canter.unity.inference import infer

            return {"run_dir": str(infer(configuration, console, guard))}, "Inference has ended."
        return _train(configuration, console, guard)


def _describe(configuration: UnityConfig) -> Answer:
    behaviors = dict(configuration.behaviors)
    if configuration.default:
        behaviors["Any other behaviour" if behaviors else "Each behaviour"] = configuration.default
    lines = [translate.describe(name, behavior, None) for name, behavior in behaviors.items()]
    for name, lessons in configuration.parameters.items():
        samplers = ", then ".join(str(lesson.sampler) for lesson in lessons)
        lines.append(f"The parameter {name}: {samplers}.")
    return configuration.to_data(), "\n".join([*lines, "Canter can train this config."])


def _train(configuration: UnityConfig, console: Console, guard: Guard) -> Answer:
    from canter.unity.training import GameTraining

    started, path = time.perf_counter(), configuration.run_path
    with claimed(configuration) as results:
        console.say(f"Writing to {path}, with the seed {configuration.env.seed}.")
        training = GameTraining(configuration, results, console, guard)
        try:
            training.run()
        except BaseException as error:
            models = map(results.model_file, training.recorders)
            if saved := ", ".join(str(model) for model in models if model.exists()):
                command = command_line("unity", path.absolute() / "configuration.yaml", "--resume")
                error.add_note(f"Saved: {saved}. To carry on: {command}")
            raise
    behaviors = {name: training.result(name) for name in training.recorders}
    seconds = round(time.perf_counter() - started, 3)
    lines = [
        f"{name}: {result['steps']:,} steps. The model is {result['model']}"
        for name, result in behaviors.items()
    ]
    return {"run_dir": str(path), "seconds": seconds, "behaviors": behaviors}, "\n".join(lines)


def _check_game(
    configuration: UnityConfig, file: str | None, flags: Container[str], is_trusted: bool
) -> None:
    """A game that a run's saved config names is code that the run's folder names."""
    home = Path(file or "").expanduser().parent
    is_own = "env_path" in flags or not (file and (home / "run.json").is_file())
    game = {"path": str(find_executable(str(configuration.env.env_path)).resolve())}
    for options, is_typed in (
        (game | {"env_args": configuration.env.env_args or []}, "env_args" in flags),
        (game, False),
    ):
        settings = {"env": UNITY_REFERENCE, "env_option": options}
        check_trust(Identity("", home.resolve(), home), settings, is_trusted or is_own or is_typed)


def _at_home(configuration: UnityConfig, home: Path, flags: Container[str]) -> UnityConfig:
    """A run's saved config names the run's first place, even in a copy of its folder. It stands
    for the run that it lies in, unless a flag names another."""
    is_named, home = "run_id" in flags or "results_dir" in flags, home.resolve()
    if is_named or not (home / "run.json").is_file() or home == configuration.run_path.resolve():
        return configuration
    moved = replace(configuration.checkpoints, results_dir=str(home.parent), run_id=home.name)
    return replace(configuration, checkpoints=moved)


def _check_init_paths(configuration: UnityConfig) -> None:
    for behavior in configuration.all_behaviors:
        if not (location := behavior.settings.init_path):
            continue
        if not checkpoint_in(Path(location).expanduser()):
            RunFolder.open_all(location)
        elif Path(location).name != location or not configuration.earlier_path:
            model_file(Path(location).expanduser())


def _check_demo_paths(configuration: UnityConfig, warn: Warn | None) -> None:
    """With `warn`, a missing file is no error: a config may be checked outside its project."""
    paths = (
        path for behavior in configuration.all_behaviors for path in behavior.teaching.demo_paths
    )
    for path in dict.fromkeys(paths):
        try:
            files_in(path)
        except CanterError as error:
            if warn is None:
                raise CanterError(f"demo_path: {error}") from None
            warn(f"demo_path: {error}")
