"""What makes two runs' tasks differ, so that their scores are never averaged or confused."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from canter.config.config import OPTIONS, tagged
from canter.config.declaration import Tag
from canter.experiments.fingerprints import SUFFIX, only_fingerprints
from canter.reports.listing import Listed
from canter.runs.folder import RunFolder, environment_name
from canter.runs.results import unsaved_in

_SHOWN_DIGITS = 6  # Of each fingerprint.


def defines_task(name: str) -> bool:
    """Whether a name of `identity` is one that scores can be compared only within."""
    names = {*tagged(Tag.DEFINES_SCORE), *tagged(Tag.CODE), *OPTIONS, "env", "self_play", "policy"}
    return name.partition(".")[0] in names or name.endswith("_version")


def titles(runs: Sequence[Listed]) -> list[str]:
    """The heading that each run goes under. Files of one name are told apart by their folders."""
    names = [environment_name(run.config) for run in runs]
    distinct = {(name, run.config.get("env")) for name, run in zip(names, runs, strict=True)}
    counts = Counter(name for name, _ in distinct)
    return [
        (run.config["env"] if counts[name] > 1 else name)
        if name
        else f"The environment of {_home(run)}"
        for name, run in zip(names, runs, strict=True)
    ]


def identity(run: Listed, template: RunFolder | None) -> dict[str, Any]:
    """A run's settings, without those that matter no more than its seed, and with what config.yaml
    cannot say. `template` is its folder, or if it has none, that of a run beside it."""
    ignored = {"env", "seed", "preset", "log_every", *OPTIONS, *tagged(Tag.INCIDENTAL)}
    settings = {name: value for name, value in run.config.items() if name not in ignored}
    for name in OPTIONS:
        settings |= {f"{name}.{key}": value for key, value in run.config.get(name, {}).items()}
    objects = [] if run.config.get("env") else ["env"]
    if template:
        objects += [*unsaved_in(template), *["encoder"] * bool(template.record.get("encoder"))]
        settings |= {"imitation": True} if template.record.get("imitation") else {}
        if origin := template.record.get("imported"):
            settings |= {"imported": origin["file"], "steps": origin["steps"]}
    # Only a sweep can know that two runs had the same object from Python.
    for name in (name for name in objects if name not in tagged(Tag.INCIDENTAL)):
        described = f" {run.asked[name]}" if run.asked and name in run.asked else ""
        settings[name] = f"Python's{described} in {_home(run)}"
    return settings


def _home(run: Listed) -> str:
    """The folder of its sweep, or else its own."""
    if run.asked is None:
        return str(run.path)
    is_direct = run.path.parent.resolve() == run.path.resolve().parent
    return str(run.path.parent if is_direct else run.path.resolve().parent)


def versions(runs: Sequence[Listed], titles: Sequence[str]) -> list[dict[str, str]]:
    """For each run, the fingerprints of any code that another run had in a different version."""
    by_run = _digests(runs, titles)
    seen: dict[str, set[str]] = defaultdict(set)

    def code(run: Listed, title: str, name: str) -> str:
        return repr((title, name, run.config.get(name)))

    for run, title, digests in zip(runs, titles, by_run, strict=True):
        for name, digest in digests.items():
            seen[code(run, title, name)].add(digest)
    return [
        {
            f"{name}_version": _short(digest)
            for name, digest in digests.items()
            if len(seen[code(run, title, name)]) > 1
        }
        for run, title, digests in zip(runs, titles, by_run, strict=True)
    ]


def _digests(runs: Sequence[Listed], titles: Sequence[str]) -> list[dict[str, str]]:
    """Each run's digests of its code, by setting.

    A run's folder has digests that cover imports too, and its sweep has others, of each file alone.
    The two never match. So a run without a folder takes the first kind from a run that was asked
    for with the same file.
    """
    asked = [
        {key.removesuffix(SUFFIX): own for key, own in only_fingerprints(run.asked or {}).items()}
        for run in runs
    ]
    saved = [
        {"env_file" if name == "env" else name: own for name, own in run.folder.versions.items()}
        if run.folder
        else {}
        for run in runs
    ]
    with_imports = {
        (title, name, of_sweep[name]): of_run[name]
        for title, of_sweep, of_run in zip(titles, asked, saved, strict=True)
        for name in of_sweep.keys() & of_run.keys()
    }
    found = []
    for run, title, of_sweep, of_run in zip(runs, titles, asked, saved, strict=True):
        digests = of_sweep | of_run
        if run.folder is None:
            digests = {
                name: with_imports.get((title, name, own), own) for name, own in digests.items()
            }
        found.append(
            {name: digests[name] for name in digests if name not in tagged(Tag.INCIDENTAL)}
        )
    return found


def _short(digests: str) -> str:
    """A run that went on after an edit has the fingerprint of each version, joined by "+"."""
    return "+".join(digest[:_SHOWN_DIGITS] for digest in digests.split("+"))
