"""Each command calls the library, and returns its result as data and as a sentence.

Imports wait until a command runs, so that `canter --help` is instant.
"""

import time
from pathlib import Path
from typing import Any, NamedTuple

from canter.cli.wording import (
    baseline_in_words,
    check_in_words,
    decimal,
    estimate_in_words,
    info_in_words,
)
from canter.config.config import OPTIONS
from canter.config.yaml_files import read_option
from canter.errors import CanterError
from canter.runs.baselines import KINDS
from canter.system.shell import command_line

_STARTED = time.perf_counter()
_OF_AN_ESTIMATE = (
    "logged_return",
    "estimate",
    "estimate_low",
    "estimate_high",
    "action_distance",
    "is_clearly_better",
    "is_clone",
)


class Answer(NamedTuple):
    data: Any
    text: str
    failure: CanterError | None = None  # Set if part of the command failed, such as one run.


def train(**flags: Any) -> Answer:
    from canter.training.api import train

    return _finished(train(**_with_options_read(flags)))


def imitate(**flags: Any) -> Answer:
    from canter.training.imitate import imitate

    return _finished(imitate(**_with_options_read(flags)))


def offline(bounds: list[str], masks: list[str], **flags: Any) -> Answer:
    from canter.training.offline.api import offline

    for flag, given, form in (("bounds", bounds, "NAME=LOW:HIGH"), ("masks", masks, "VALUE=NAME")):
        for word in (word for word in given if "=" not in word):
            raise CanterError(f"--{flag} takes {form}, not {word}.")
    ranges: dict[str, Any] = {
        name: sides.split(":") for name, sides in (word.rsplit("=", 1) for word in bounds)
    }
    allowing = dict(word.split("=", 1) for word in masks)
    return _finished(offline(bounds=ranges, masks=allowing, **_with_options_read(flags)))


def import_model(**flags: Any) -> Answer:
    from canter.training.importing import import_model

    run = import_model(**_with_options_read(flags))
    if run.episodes:
        return _finished(run)
    text = f"Its observations are {run.policy._architecture.observation_space}.\n"
    text += f"The run is in {run.run_dir}"
    return Answer({"run_dir": str(run.run_dir), "steps": run.steps}, text)


def resume(**flags: Any) -> Answer:
    from canter.training.resume import resume

    return _finished(resume(**flags))


def check(**flags: Any) -> Answer:
    from canter.training.check import check

    found = check(**_with_options_read(flags))
    failure = CanterError("Training would fail, for the reasons above.") if found.errors else None
    return Answer({"can_train": found.can_train, **vars(found)}, check_in_words(found), failure)


def export(
    run: str,
    out: str | None,
    which: Any,
    name: str | None,
    deterministic: bool | None,
    outputs: list[Any],
    max_entities: Any,
) -> Answer:
    from canter.exporting.api import write
    from canter.runs.folder import load
    from canter.system.files import file_name

    path = Path(out) if out else Path(run) / f"{file_name(name or 'policy')}.onnx"
    return Answer(
        {}, write(load(run, which, name=name), path, deterministic, outputs, max_entities)[1]
    )


def unity(**flags: Any) -> Answer:
    from canter.unity.command import run

    return Answer(*run(**flags))


def sweep(grid: list[str] | None, **flags: Any) -> Answer:
    from canter.experiments.grids import read_grid_flags
    from canter.experiments.sweep import SweepError, sweep

    try:
        runs, failure = sweep(grid=read_grid_flags(grid or ()), **_with_options_read(flags)), None
    except SweepError as error:
        runs, failure = error.runs, error
    from canter.reports.groups import as_table, compare
    from canter.reports.listing import runs_of_sweep

    paths = [*(run.run_dir for run in runs), *(failure.failures if failure else ())]
    names, folder = {path.name for path in paths}, paths[0].parent
    table = as_table(compare([run for run in runs_of_sweep(folder) if run.path.name in names]))
    if not runs:
        return Answer([], f"{table}\nNo run finished.", failure)
    hint = command_line("report", folder)
    data = [_finished(run, run.seconds).data for run in runs]
    return Answer(data, f"{table}\nFor curves and diagnostics: {hint}", failure)


def tune(**flags: Any) -> Answer:
    from canter.experiments.tuning import tune

    found = tune(**_with_options_read(flags))
    start = found.start_return
    before = "fail" if start is None else f"{start:,.2f}"
    text = f"On fresh seeds the best settings score {found.mean_return:,.2f}, and the starting ones"
    hint = command_line("train", "--config", found.config)
    data = vars(found) | {"config": str(found.config)}
    return Answer(data, f"{text} {before}.\nTo train with them: {hint}")


def report(folders: list[str], out: str | None, baseline: str | None, trust: bool) -> Answer:
    from canter.cli.evaluating import compare_runs
    from canter.reports.groups import as_data, as_table, compare
    from canter.reports.html import write_report
    from canter.reports.listing import find_runs

    runs = find_runs(folders)
    saved = [run.folder for run in runs if run.folder]
    groups = compare(runs, {} if baseline is None else compare_runs(saved, baseline, trust))
    path = Path(out or Path(folders[0] if len(folders) == 1 else "", "report.html")).expanduser()
    if not out:
        _check_is_ours(path, b"<title>Canter: ")
    write_report(groups, path, ", ".join(folders))
    return Answer(as_data(groups), f"{as_table(groups)}\nThe report is in {path}")


def _finished(run: Any, seconds: float | None = None) -> Answer:
    seconds = time.perf_counter() - _STARTED if seconds is None else seconds
    work = f"{run.steps:,} steps in " * bool(run.steps)
    score = (
        _score(run, "on", "fresh ", f", after {work}{seconds:.1f} s.")
        if run.by_policy
        else Answer({}, "")
    )
    if run.estimate is not None:
        data = {name: getattr(run, name) for name in _OF_AN_ESTIMATE} | score.data
        score = Answer(data, f"{estimate_in_words(run)}\n{score.text}".rstrip())
    speed = {"seconds": round(seconds, 3), "steps_per_second": round(run.steps_per_second, 1)}
    notes: dict[str, Any] = {"stopped_by": run.stopped_by}
    notes |= {"hints": list(run.hints)} if run.hints else {}
    return Answer(
        {"run_dir": str(run.run_dir), "steps": run.steps, **score.data, **speed, **notes},
        f"{score.text}\nThe run is in {run.run_dir}",
    )


def evaluate(**flags: Any) -> Answer:
    from canter.cli.evaluating import evaluate_run
    from canter.search.api import LEVELS, USUAL_SIMULATIONS

    search, level = flags["search"], flags["level"]
    form = f"guides a search at level {level or LEVELS[-1]}, where level {LEVELS[-1]} has "
    form += f"{search or USUAL_SIMULATIONS} simulations"
    found = evaluate_run(**_with_options_read(flags))
    score = _score(found, "over", "", ".", form if search or level else "")
    text = score.text + (f"\nThe video is in {flags['video']}" if flags["video"] else "")
    text += f"\nThe demonstrations are in {flags['record']}" if flags["record"] else ""
    return Answer(score.data, text)


def rate(**flags: Any) -> Answer:
    from canter.cli.evaluating import rate_run

    ratings = sorted(rate_run(**_with_options_read(flags)), key=lambda own: -own.rating)
    width = max(len(own.player) for own in ratings)
    lines = [
        f"{own.player:<{width}}  {own.rating:6.0f}  "
        f"{own.low:4.0f} to {own.high:4.0f}  {own.score:6.0%}"
        for own in ratings
    ]
    header = f"{'Player':<{width}}  Rating  95% interval  Points"
    return Answer([own._asdict() for own in ratings], "\n".join([header, *lines]))


def plot(runs: list[str], out: str | None, x: Any, info: list[str] | None) -> Answer:
    from canter.reports.plotting import plot
    from canter.runs.plots import SIGNATURE

    default = Path(runs[0], "curve.png") if len(runs) == 1 else Path("curves.png")
    if not out and len(runs) > 1:
        _check_is_ours(default, SIGNATURE.encode())
    plot(runs, path := Path(out) if out else default, x=x, info=info)
    return Answer({}, f"The plot is in {path}")


def _check_is_ours(path: Path, signature: bytes) -> None:
    """For an output that the user has not named, and so does not expect to be replaced."""
    if path.is_file() and signature not in path.read_bytes():
        raise CanterError(f"{path} exists, and Canter did not write it. Name a file with --out.")


def _with_options_read(flags: dict[str, Any]) -> dict[str, Any]:
    return flags | {name: dict(map(read_option, flags[name])) for name in OPTIONS if name in flags}


def _score(result: Any, preposition: str, kind: str, ending: str, form: str = "") -> Answer:
    """Describe the score of a Run or an Evaluation, with a line for each of several policies."""
    data, count, error = _figures(result), result.episodes, result.standard_error
    episodes = f"{count or ''} {kind}episode{'s' * (count != 1)}".strip()
    precision = "" if error is None else f" (standard error {decimal(error)})"
    lines = [f"Mean return {_in_words(data)} {preposition} {episodes}{precision}{ending}"]
    data |= {"episodes": count, "standard_error": error, "deterministic": result.deterministic}
    if cut := result.cut_episodes:
        data["cut_episodes"] = cut
        lines = [
            f"This is no whole score: {cut} of the episodes would not end, and were cut off.",
            f"Up to there: {lines[0][0].lower()}{lines[0][1:]}",
        ]
    if limits := result.limits:
        lines += [
            *limits.in_words(),
            *["The policy is OVER its limit."] * (limits.within_limits is False),
        ]
        data |= limits.to_data()
    for kind in KINDS:
        if own := getattr(result, kind, None):
            lines.append(baseline_in_words(own, count))
            data[kind] = own.to_data()
    usual = "takes its likeliest action" if result.deterministic else "samples its actions"
    lines.append(f"The policy {form or usual}.")
    if result.win_rate is not None:
        data |= {name: getattr(result, name) for name in ("win_rate", "draw_rate", "loss_rate")}
        lines.append(
            f"Against the opponent it won {result.win_rate:.1%}, drew {result.draw_rate:.1%} and "
            f"lost {result.loss_rate:.1%}."
        )
    if result.info:
        lines.append(f"Means of info: {info_in_words(result.info)}")
        data["info"] = dict(result.info)
    if len(result.by_policy) > 1:
        data["by_policy"] = {name: _figures(score) for name, score in result.by_policy.items()}
        lines += [f"  {name}: {_in_words(own)}" for name, own in data["by_policy"].items()]
    return Answer(data, "\n".join(lines))


def _figures(result: Any) -> dict[str, Any]:
    values = result if isinstance(result, dict) else vars(result)
    names = ("mean_return", "std_return", "success_rate")
    return {name: values[name] for name in names if values[name] is not None}


def _in_words(figures: dict[str, Any]) -> str:
    text = f"{figures['mean_return']:,.2f} ± {figures['std_return']:,.2f}"
    rate = figures.get("success_rate")
    return text if rate is None else f"{text} and success rate {rate:.0%}"


COMMANDS: dict[str, Any] = {
    "train": train,
    "check": check,
    "imitate": imitate,
    "offline": offline,
    "import": import_model,
    "resume": resume,
    "eval": evaluate,
    "rate": rate,
    "plot": plot,
    "export": export,
    "unity": unity,
    "sweep": sweep,
    "tune": tune,
    "report": report,
}
