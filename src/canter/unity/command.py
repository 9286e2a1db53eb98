"""`canter unity`: checks a config, trains on it, or plays its run."""

import time
from typing import Any

from canter.envs.unity.description import require_unity_extra
from canter.envs.unity.player import find_executable
from canter.errors import CanterError
from canter.runs.folder import RunFolder
from canter.shell import command_line
from canter.training.display import Display
from canter.training.guard import Guard
from canter.unity import conventions
from canter.unity.configuration import Configuration, read_configuration
from canter.unity.results import claimed
from canter.unity.wording import RewordingDisplay, rewording_errors

Answer = tuple[dict[str, Any], str]  # As data, and in words.


@rewording_errors()
def run(
    config: str | None = None,
    *,
    check: bool = False,
    deterministic: bool = False,
    quiet: bool = False,
    obsolete: list[str] | None = None,
    **flags: Any,
) -> Answer:
    display = RewordingDisplay(quiet)
    configuration = read_configuration(config, flags, deterministic)
    for note in (*(f"{flag} has no effect." for flag in obsolete or ()), *configuration.notes):
        display.warn(note)
    if not (configuration.checkpoints.resume or configuration.checkpoints.inference):
        _check_init_paths(configuration)
    if check:
        return _describe(configuration)
    require_unity_extra()
    if configuration.env.env_path is not None:
        find_executable(configuration.env.env_path)
    guard = Guard(timeout=None)  # A game keeps its own time, and the Editor may pause for long.
    with guard.active():
        if configuration.checkpoints.inference:
            from canter.unity.inference import play

            return {"run_dir": str(play(configuration, display, guard))}, "Inference has ended."
        return _train(configuration, display, guard)


def _describe(configuration: Configuration) -> Answer:
    trainers = dict(configuration.behaviors)
    if configuration.default:
        trainers["Any other behaviour" if trainers else "Each behaviour"] = configuration.default
    lines = [conventions.describe(name, trainer, None) for name, trainer in trainers.items()]
    for name, lessons in configuration.parameters.items():
        lines.append(
            f"The parameter {name}: {', then '.join(str(each.sampler) for each in lessons)}."
        )
    return configuration.to_data(), "\n".join([*lines, "Canter can train this config."])


def _train(configuration: Configuration, display: Display, guard: Guard) -> Answer:
    from canter.unity.session import Session

    started, path = time.perf_counter(), configuration.run_path
    with claimed(configuration) as results:
        display.say(f"Writing to {path}, with the seed {configuration.env.seed}.")
        session = Session(configuration, results, display, guard)
        try:
            session.run()
        except BaseException as error:
            models = map(results.model_file, session.runs)
            if saved := ", ".join(str(model) for model in models if model.exists()):
                command = command_line("unity", path.absolute() / "configuration.yaml", "--resume")
                error.add_note(f"Saved: {saved}. To carry on: {command}")
            raise
    behaviors = {name: run.result() for name, run in session.runs.items()}
    seconds = round(time.perf_counter() - started, 3)
    lines = [
        f"{name}: {own['steps']:,} steps. The model is {own['model']}"
        for name, own in behaviors.items()
    ]
    return {"run_dir": str(path), "seconds": seconds, "behaviors": behaviors}, "\n".join(lines)


def _check_init_paths(configuration: Configuration) -> None:
    for trainer in configuration.trainers:
        if (location := trainer.settings.init_path) and location.endswith(".pt"):
            raise CanterError(
                f"init_path is {location}, but Canter cannot read mlagents-learn's checkpoints. "
                "Give a behaviour's folder from canter unity, such as results/first/3DBall."
            )
        if location:
            RunFolder.open_all(location)
