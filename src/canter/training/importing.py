"""`canter.import_model`: from another library's model to a run folder."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from canter.config.config import Config, build_config, import_settings, read_settings
from canter.config.seeds import Purpose
from canter.config.values import read_as
from canter.envs.contract import DEFAULT_BEHAVIOR
from canter.envs.source import Source
from canter.errors import CanterError
from canter.evaluation.scoring import Evaluation
from canter.importers.model import ImportOptions
from canter.importers.table import Imported, is_checkpoint, model_file, read_policy
from canter.planning.resolve import files_needed, find_source, with_source
from canter.runs import locking
from canter.runs.baselines import BaselineScore
from canter.runs.folder import RunFolder
from canter.runs.logs import RunLog
from canter.runs.policies import save_policy
from canter.system.console import Console
from canter.system.guard import Guard
from canter.training.api import Run, run_in
from canter.training.assemble import Setup, open_environments
from canter.training.ending.baselines import score_baselines
from canter.training.ending.finishing import conclude
from canter.training.trainers.environments import Environments

_CHECK_IT = "See that the environment, its wrappers and the normaliser are those that it had."


def import_model(
    model: str | os.PathLike[str],
    env: Any = None,
    *,
    normalizer: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Run:
    """Read a model of Stable-Baselines3 or mlagents-learn, and write a run folder.

    The files are read as data. Nothing in them is run, and PyTorch is not needed.

    Args:
        model: A .zip of Stable-Baselines3, or a behaviour's folder or .pt file of mlagents-learn.
        env: As for `canter.train`. The policy is scored in it. Without one, the spaces come from
            the model, and the run's `mean_return` is NaN.
        normalizer: The file that `VecNormalize.save` wrote, or "none". By default, it is the one
            beside the model.
        **settings: The flags of `canter import --help`, such as `out` and `frame_stack`.
    """
    started, chosen = time.perf_counter(), read_settings(settings)
    if foreign := [name for name in chosen if name not in import_settings()]:
        raise CanterError(f"An import has no use for {', '.join(foreign)}. Leave that out.")
    if env is None and (unused := chosen.keys() - {"out", "force", "quiet", "frame_stack"}):
        raise CanterError(f"{min(unused)} is about the environment. Give one with --env.")
    file = model_file(Path(read_as("model", str, model)).expanduser())
    named = None if normalizer is None else read_as("normalizer", str, normalizer)
    given = ImportOptions(normalizer=named, frame_stack=chosen.pop("frame_stack", None))
    source = None if env is None else find_source(env, chosen)
    config = _config(source, chosen)
    needed = [file, given.normalizer, *(files_needed(source, config.values()) if source else ())]
    if config.run.out is not None:
        locking.check_free(Path(config.run.out).expanduser(), config.run.force, needed)
    console, guard = Console(config.run.quiet), Guard(config.run.env_timeout)
    with guard.active(), ExitStack() as stack:
        name = file.resolve().parent.name if is_checkpoint(file) else DEFAULT_BEHAVIOR
        setup = Setup(config, source, console, explores=False)
        opened = source and open_environments(setup, guard, stack)
        if opened and source:
            name = _behavior_in(opened)
            given = given._replace(
                behavior=opened.behaviors[name],
                is_registered=source.id is not None,
                has_options=bool(source.options),
            )
        imported = read_policy(file, given, console)
        config = _config(source, imported.settings | chosen)
        library, steps = imported.model.library, imported.model.steps
        console.say(f"Read {file}, which {library} trained for {steps:,} steps.")
        if opened:  # Before anything is written, since an environment may fail.
            score = opened.score(
                {name: imported.policy}, config.run.final_episodes, Purpose.FINAL_SCORE
            )
            others = score_baselines(opened, config.run, score, console)
        folder = _write(imported, name, config, needed, console, stack)
        if opened:
            hints = list(_hints(imported, score, others.random_play))
            conclude(folder, console, score, others, hints, steps=0, steps_per_second=0.0)
    return run_in(folder, time.perf_counter() - started, None)


def _config(source: Source | None, settings: dict[str, Any]) -> Config:
    plain = {"preset": False, "eval_every": 0, "workers": 0, "env_backend": "gymnasium"}
    config = build_config({}, read_settings(settings) | plain)
    return with_source(source, config) if source else config


def _behavior_in(opened: Environments) -> str:
    if len(opened.behaviors) > 1:
        raise CanterError(
            f"The environment needs a policy for each of {', '.join(opened.behaviors)}, and a "
            "model is only one. Import it without --env."
        )
    return next(iter(opened.behaviors))


def _write(
    imported: Imported,
    name: str,
    config: Config,
    needed: list[Any],
    console: Console,
    stack: ExitStack,
) -> RunFolder:
    run, model = config.run, imported.model
    stem = name if name != DEFAULT_BEHAVIOR else imported.file.stem
    path = locking.claim(run.out, (stem, "import"), run.force, needed, stack)
    origin = {
        "file": str(imported.file.resolve()),
        "library": model.library,
        "steps": model.steps,
        "settings": list(imported.settings),
    }
    policies = {name: list(model.behavior.members)}
    try:
        folder = RunFolder.create(
            path, config.to_save(console.warn), policies=policies, encoder=False, imported=origin
        )
        RunLog(folder, ()).close()  # Empty, for the commands that read any run's logs.
        for which in ("best", "last"):
            save_policy(folder.policy_file(name, which), imported.policy)
    except BaseException:
        locking.discard(path)
        raise
    return folder


def _hints(imported: Imported, score: Evaluation, random: BaselineScore | None) -> Iterator[str]:
    """A model that lacks its wrapper or its normaliser still acts, but badly."""
    trained, reached = imported.model.training_return, score.mean_return
    floor = random.mean_return if random else min(0, 2 * (trained or 0))
    if trained is not None and trained > floor and reached - floor < 0.5 * (trained - floor):
        yield f"The model scored {trained:,.4g} at the end of its training. {_CHECK_IT}"
    elif random and random.difference <= 0:
        yield f"The policy is no better than random play, which scores {floor:,.4g}. {_CHECK_IT}"
