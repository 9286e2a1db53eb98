"""Each command calls the library, and returns its result as data and as a sentence.

Imports wait until a command runs, so that `canter --help` is instant.
"""

import time
from pathlib import Path
from typing import Any, NamedTuple

from canter.config.config import merge, read_settings
from canter.config.files import read_option
from canter.config.values import read_as
from canter.errors import CanterError

_STARTED = time.perf_counter()


class Answer(NamedTuple):
    data: dict[str, Any]
    text: str


def train(**flags: Any) -> Answer:
    from canter.training.train import train

    run = train(**_with_options_read(flags))
    seconds = time.perf_counter() - _STARTED
    score = _score(run)
    speed = {"seconds": round(seconds, 3), "steps_per_second": round(run.steps_per_second, 1)}
    return Answer(
        {"run_dir": str(run.run_dir), "steps": run.steps, **score.data, **speed},
        f"{score.text} on fresh episodes, after {run.steps:,} steps in {seconds:.1f} s.\n"
        f"The run is in {run.run_dir}",
    )


def evaluate(run: str, which: Any, stochastic: bool, env: str | None, **flags: Any) -> Answer:
    from canter.runs.folder import RunFolder, load
    from canter.training.evaluation import evaluate

    policy = load(run, which)
    flags = _with_options_read(flags)
    if env is None:
        folder = RunFolder.open(run)
        config = folder.read_config()
        kept = {key: config.get(key) for key in ("env", "env_option", "max_episode_steps")}
        flags = merge(read_settings(kept, str(folder.config_file)), flags)
        env = flags.pop("env")
    if env is None:
        raise CanterError(
            f"{run} was trained from Python, on an environment that cannot be found by name. "
            "Give it with --env, such as --env my_env.py:make."
        )
    evaluation = evaluate(policy, env, deterministic=not stochastic, **flags)
    score = _score(evaluation)
    text = f"{score.text} over {evaluation.episodes} episode{'s' * (evaluation.episodes != 1)}."
    text += f"\nThe video is in {flags['video']}" if flags["video"] else ""
    return Answer({**score.data, "episodes": evaluation.episodes}, text)


def plot(runs: list[str], out: str | None, x: str) -> Answer:
    from canter.runs.folder import RunFolder
    from canter.runs.plots import Axis, plot_runs

    folders = [RunFolder.open(run) for run in runs]
    default = folders[0].curve_file if len(folders) == 1 else Path("curves.png")
    path = Path(out) if out else default
    plot_runs(folders, path, read_as("x", Axis, x))
    return Answer({}, f"The plot is in {path}")


def _with_options_read(flags: dict[str, Any]) -> dict[str, Any]:
    if "env_option" not in flags:
        return flags
    return flags | {"env_option": dict(map(read_option, flags["env_option"]))}


def _score(result: Any) -> Answer:
    data = {"mean_return": result.mean_return, "std_return": result.std_return}
    text = f"Mean return {result.mean_return:,.2f} ± {result.std_return:,.2f}"
    if result.success_rate is not None:
        data["success_rate"] = result.success_rate
        text += f" and success rate {result.success_rate:.0%}"
    return Answer(data, text)


COMMANDS: dict[str, Any] = {"train": train, "eval": evaluate, "plot": plot}
