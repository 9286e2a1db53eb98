"""`canter.tune`: a search for settings, a second look at the best of them, and a fair score."""

import importlib.util
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Unpack

from canter.config.algorithms import ALGORITHMS, algorithm_in
from canter.config.config import Config, merge, read_settings, tagged
from canter.config.declaration import POSITIVE, Tag, up_to
from canter.config.keywords import TrainSettings
from canter.config.signatures import listing_keywords
from canter.config.values import read_as
from canter.config.yaml_files import to_yaml
from canter.envs.source import Source
from canter.errors import CanterError, missing_extra
from canter.experiments import fingerprints, folder, study_folder
from canter.experiments.jobs import JobPlan
from canter.experiments.needs import needed_by
from canter.experiments.run_requests import difference, request
from canter.experiments.scheduler import WITHOUT_FORCE, Scheduler, open_scheduler
from canter.experiments.sweep import SweepError, run_all
from canter.planning.features import excluded_settings
from canter.planning.presets import starting_settings
from canter.planning.resolve import find_source, gather_settings, resolve, with_algorithm
from canter.runs.folder import RunFolder
from canter.system.console import Console
from canter.system.files import write_atomically

# Trial n trains on the run's seed + n. The checks' seeds begin this far beyond the run's, and those
# of the score as far again.
_SEEDS_APART = 1_000_000
_COUNT = up_to(_SEEDS_APART // 10, POSITIVE)
_START, _STUDY = "start", "a study"
_ALL_FIXED = "Every setting of the search space is held fixed. Give fewer flags."


@dataclass(frozen=True)
class Tuning:
    """The result of `canter.tune`. Returns are means over fresh seeds, which chose nothing."""

    config: Path  # best.yaml
    settings: Mapping[str, Any]  # What is in it.
    mean_return: float
    start_return: float | None  # Of the settings that the search began with. None if they fail.


@listing_keywords(TrainSettings)
def tune(
    env: Any = None,
    *,
    trials: int = 50,
    space: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    finalists: int = 3,
    check_seeds: int = 3,
    config: str | os.PathLike[str] | None = None,
    encoder: Any = None,
    **settings: Unpack[TrainSettings],
) -> Tuning:
    """Search for good settings with Optuna, and write best.yaml. The same call again carries on.

    Args:
        env: As for `train`, and so is `encoder`.
        trials: How many in all, pruned ones and those of earlier calls included.
        space: A YAML file or a mapping, in place of the built-in search space. Each setting has a
            list of choices, or a mapping of `low`, `high` and perhaps `log`.
        finalists: How many of the best trials are trained again, beside the starting settings.
        check_seeds: The fresh seeds for each of those. The best mean wins. The winner and the
            starting settings are then scored on as many further seeds.
        config: A YAML file of starting settings. Those that are in the search space are searched.
        **settings: As for `train`, and held fixed. `ray` spreads the trials over a cluster.
    """
    counts = {"trials": trials, "finalists": finalists, "check_seeds": check_seeds}
    counts = {name: read_as(name, int, value, _COUNT) for name, value in counts.items()}
    if importlib.util.find_spec("optuna") is None:
        raise missing_extra("Tuning", "tune")
    began_in = Path.cwd()
    start = gather_settings(env, config, settings)
    if start.get("tracker"):
        raise CanterError(
            "A tracker follows run folders, and a trial keeps none. Give --tracker none, and "
            "track the run that you train from best.yaml."
        )
    out, ray, force = start.pop("out", None), start.pop("ray", None), start.pop("force", False)
    console, source = Console(start.pop("quiet", False)), find_source(env, start)
    start = dict(with_algorithm(source, start))
    resolved = resolve(source, start, encoder is not None)
    algo = resolved.run.algo
    path = folder.choose_folder(out, began_in, source, algo, "tuning")
    if isinstance(space, str | os.PathLike) and Path.cwd() != began_in:
        space = began_in / Path(space).expanduser()
    tuner = _Tuner(env, start, path, encoder, console)
    tuner.choose_space(space, resolved, fixed=read_settings(settings))
    files = [name for name in (config, space) if isinstance(name, str | os.PathLike)]
    needed = needed_by([(source, start), *tuner.choices()], *files, *map(began_in.joinpath, files))
    with open_scheduler(ray, console, encoder, source) as scheduler, _optuna_quiet():
        plan = tuner.plan(scheduler, source)
        with folder.claimed(path, "tune"):
            study_folder.settle(path)
            is_replacing = tuner.choose_study(scheduler, source, force, needed)
            try:
                candidates = tuner.search(scheduler, plan, counts["trials"], counts["finalists"])
                found = tuner.check(scheduler, source, candidates, counts["check_seeds"])
            except BaseException as error:
                if is_replacing:
                    error.add_note(f"The old study in {path} is as it was.")
                raise
            if is_replacing:
                study_folder.adopt(path)
            return replace(found, config=path / study_folder.BEST)


class _Tuner:
    def __init__(
        self, env: Any, start: dict[str, Any], path: Path, encoder: Any, console: Console
    ) -> None:
        self._env, self._start, self._path = env, start, path
        self._encoder, self._console = encoder, console
        self._seed: int = start.get("seed", 0)

    def choose_space(self, given: Any, config: Config, fixed: Mapping[str, Any]) -> None:
        from canter.experiments.search_space import read_space

        self.space, self._is_built_in = read_space(given, config.run.algo), given is None
        held = [*fixed, *(f"env_option.{name}" for name in fixed.get("env_option", ()))]
        self._leave_out(
            dict.fromkeys(held, "is also given as a setting, which would hold it fixed")
        )
        if self._is_built_in:
            self._leave_out(config.without_effect())
            self._leave_out(dict.fromkeys(excluded_settings(config), ""))
            if config.run.init_from:  # Its weights go with its network.
                self._leave_out(dict.fromkeys(tagged(Tag.INHERITED), ""))

    def plan(self, scheduler: Scheduler, source: Source) -> JobPlan:
        """Opens the environment once, so that a mistake does not cost many trials."""
        scheduler.submit("the plan", "plan", source, self._start)
        result: Any = dict(scheduler.events())["the plan"]
        if result.status != "finished":
            raise CanterError(result.value or "The process that plans was asked to stop.")
        self._leave_out(
            dict.fromkeys(result.value.unused_settings, "has no effect on these spaces")
        )
        return result.value

    def choices(self) -> list[tuple[Source, dict[str, Any]]]:
        """A run for each choice in the search space, since any of them may name a file."""
        from canter.experiments.search_space import as_settings

        source = find_source(self._env, self._start)
        return [
            (source, as_settings({name: choice}, self.space))
            for name, values in self.space.items()
            for choice in getattr(values, "choices", ())
        ]

    def choose_study(
        self, scheduler: Scheduler, source: Source, force: bool, needed: list[Path]
    ) -> bool:
        """Settle the folder that the search runs in, and record the request there. Returns whether
        the search is to replace the study that the user's folder holds."""
        path = self._path

        def read(place: Path) -> tuple[folder.ExperimentRecord, dict[str, Any], dict[str, Any]]:
            record = folder.ExperimentRecord(place / study_folder.RECORD, "tune")
            space = self._space_for(record.entries.get(_STUDY, {}).get("space", {}))
            searched = {name: repr(values) for name, values in space.items()}
            asked = request(source, self._start | {"space": searched}, self._encoder)
            return record, space, asked

        def holds_this_search(place: Path) -> bool:
            with suppress(CanterError):  # Its record is damaged.
                record, _, asked = read(place)
                earlier = record.entries.get(_STUDY, {})
                return not (difference(earlier, asked) or fingerprints.changed(earlier, asked))
            return False

        is_lost, new = study_folder.has_lost_database(path), study_folder.unfinished(path)
        is_same = holds_this_search(path) and not is_lost
        if new and not force and not is_same and holds_this_search(new):
            study_folder.check_replaceable(path, needed)
            self._path = new
        elif (force and (path / study_folder.RECORD).exists()) or is_lost:
            if not force:
                record, _, asked = read(path)
                record.check(_STUDY, record.earlier(_STUDY, asked), asked, self._console.warn)
            study_folder.check_replaceable(path, needed)
            self._path = study_folder.begin(path, needed)
        if force:
            is_undone = is_same and self._path != path
            scheduler.way_on = "The same command starts again." if is_undone else WITHOUT_FORCE
        record, self.space, asked = read(self._path)
        # Not even steps may change, since trials of two lengths cannot be ranked.
        record.check(_STUDY, record.earlier(_STUDY, asked), asked, self._console.warn)
        if self._path == path:
            study_folder.discard_unfinished(path, needed)
        record.record({_STUDY: asked})
        return self._path != path

    def _space_for(self, begun: Mapping[str, Any]) -> dict[str, Any]:
        """A study that has begun keeps to the built-in settings that it began with."""
        is_narrowed = self._is_built_in and begun and begun.keys() < self.space.keys()
        space = {name: own for name, own in self.space.items() if name in begun or not is_narrowed}
        if not space:
            raise CanterError(_ALL_FIXED)
        return space

    def search(
        self, scheduler: Scheduler, plan: JobPlan, trials: int, finalists: int
    ) -> dict[str, dict[str, Any]]:
        from canter.experiments.search import Search

        # One core for each gets through the most trials.
        alone = {"threads": 1, "workers": 0}
        cores = max(self._start.get("threads") or 1, self._start.get("workers") or 0)

        def prepare(trial: Any) -> tuple[Source, dict[str, Any]]:
            own = self._settings_for(trial.params, plan) | {"seed": self._seed + trial.number}
            own |= {name: own.get(name) or default for name, default in alone.items()}
            return find_source(self._env, own), own

        self._console.say(f"Searching {', '.join(self.space)}. The study is in {self._path}")
        database = self._path / study_folder.DATABASE
        with closing(Search(database, self.space, self._seed, scheduler)) as search:
            search.run(trials, max(1, scheduler.cores // cores), prepare, plan)
            if not (best := search.ranking()[:finalists]):
                raise search.nothing_finished()
        return {f"trial{each.number}": self._settings_for(each.params, plan) for each in best}

    def check(
        self,
        scheduler: Scheduler,
        source: Source,
        candidates: dict[str, dict[str, Any]],
        seed_count: int,
    ) -> Tuning:
        """A trial's own score is partly luck, and the best trials are the luckiest. So is the best
        of the checks, which is why the winner is scored on yet other seeds."""
        candidates = {_START: self._start} | candidates
        self._console.say(f"Checking {', '.join(candidates)} on {seed_count} fresh seeds.")
        means, failure = self._means(scheduler, study_folder.CHECKS, candidates, 1, seed_count)
        # Of equals, the first wins: the starting settings, and then the best trial.
        ranking = sorted(means, key=means.__getitem__, reverse=True)
        # If a winner fails, its seeds have had a say, so the runner-up gets others.
        for block, winner in enumerate(ranking, 2):
            pair = {name: candidates[name] for name in (_START, winner) if name in means}
            self._console.say(f"Scoring {' and '.join(pair)} on {seed_count} further seeds.")
            scores, failure = self._means(scheduler, study_folder.SCORES, pair, block, seed_count)
            if winner in scores:
                seed = self._seed + block * _SEEDS_APART
                trained = self._path / study_folder.SCORES / f"{winner},seed={seed}"
                best = self._write_best(source, candidates[winner], RunFolder.open(trained))
                config = self._path / study_folder.BEST
                return Tuning(config, best, scores[winner], scores.get(_START))
        cause = failure or "Each was over a limit there. Train for longer, or check the limit."
        raise CanterError(f"Every candidate failed on a fresh seed. {cause}")

    def _means(
        self,
        scheduler: Scheduler,
        place: str,
        candidates: dict[str, dict[str, Any]],
        block: int,
        seed_count: int,
    ) -> tuple[dict[str, float], SweepError | None]:
        """Train each on the same seeds. Those that fail or pass a limit on any have no mean."""
        seeds = [self._seed + block * _SEEDS_APART + index for index in range(seed_count)]
        runs = {
            f"{name},seed={seed}": (find_source(self._env, own), own | {"seed": seed})
            for name, own in candidates.items()
            for seed in seeds
        }
        failure = None
        try:
            finished = run_all(scheduler, self._path / place, runs, self._encoder, renews=True)
        except SweepError as error:
            finished, failure = error.runs, error
        finished = [
            run for run in finished if not (run.limits and run.limits.within_limits is False)
        ]
        scores, means = {run.run_dir.name: run.mean_return for run in finished}, {}
        for name in candidates:
            own = [scores[key] for seed in seeds if (key := f"{name},seed={seed}") in scores]
            if len(own) == len(seeds):
                means[name] = fmean(own)
                self._console.say(f"  {name}: {means[name]:,.2f}")
        return means, failure

    def _settings_for(self, parameters: Mapping[str, Any], plan: JobPlan) -> dict[str, Any]:
        from canter.experiments.search_space import as_settings

        settings = merge(self._start, as_settings(parameters, self.space))
        if "batch_size" in settings and not ALGORITHMS[algorithm_in(settings)].learns_from_replay:
            copies = settings.get("num_envs", plan.num_envs)
            rollout_size = copies * settings.get("rollout_steps", plan.rollout_steps)
            if settings["batch_size"] > rollout_size and "batch_size" in parameters:
                settings["batch_size"] = rollout_size
        return settings

    def _leave_out(self, reasons: Mapping[str, str]) -> None:
        """The built-in space gives way. The user's own is never changed without a word."""
        for name in [name for name in self.space if name in reasons]:
            if not self._is_built_in:
                raise CanterError(f"{name} is in the search space, but {reasons[name]}. Drop it.")
            del self.space[name]
        if not self.space:
            raise CanterError(_ALL_FIXED)

    def _write_best(
        self, source: Source, settings: Mapping[str, Any], trained: RunFolder
    ) -> dict[str, Any]:
        """With the values that the winner was trained with. The preset's are among them, so that
        a later preset cannot change it."""
        beneath, _ = starting_settings(source.id, settings, bool(self._encoder))
        wanted = {"env", "algo", "steps", *beneath, *settings} - {"seed"}
        if source.options:
            wanted.add("env_option")
        saved = trained.read_config(self._console.warn)
        best = {name: saved[name] for name in saved if name in wanted} | {"preset": False}
        write_atomically(self._path / study_folder.BEST, to_yaml(best).encode())
        return best


@contextmanager
def _optuna_quiet() -> Iterator[None]:
    from optuna import logging

    before = logging.get_verbosity()
    logging.set_verbosity(logging.ERROR)
    try:
        yield
    finally:
        logging.set_verbosity(before)
