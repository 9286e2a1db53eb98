"""Looks at an environment before a run is planned, to check Canter's guesses against real data."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple, get_args

import numpy as np

from canter.config.config import Config
from canter.config.seeds import Purpose
from canter.config.settings import RunSettings
from canter.demonstrations.reading import read_recording
from canter.envs.contract import DEFAULT_BEHAVIOR, Behavior, Environment, Step, Traits
from canter.envs.opponents.survey import Survey
from canter.envs.reading import Reading, teams_from
from canter.envs.user_code.isolation import Isolation
from canter.errors import CanterError
from canter.logs.saved import holds_logs
from canter.planning.pointing import cautious_mover, check_padding, with_pointer_settled
from canter.policy.architecture import Architecture
from canter.policy.arrays import concatenate
from canter.policy.evidence import SAMPLES, Questions
from canter.policy.set_settings import SetSettings
from canter.policy.spaces import (
    Leaves,
    Space,
    field_name,
    leaves_of,
    map_leaves,
    space_from_data,
    walk,
)
from canter.runs.folder import RunFolder, Which
from canter.runs.policies import read_architecture

_STEPS_BETWEEN_RESETS = 16  # Some numbers change only from one episode to the next.
_RESETS_WITHOUT_MOVES = 16
_SAME_OFFSET = 0.01  # As a share of it.


class Found(NamedTuple):
    reading: Reading
    behaviors: dict[str, Behavior]
    teams: list[str]  # Those known so far.
    hides_nothing: bool = False  # Whether it is a game in which every player sees everything.
    turns: float = 0.0  # That a player has in such a game, on average.

    def settled(self, config: Config) -> Config:
        """The config with what was found of the teams and the sets, so that it repeats the run."""
        teams = {name: list(members) for name, members in self.reading.teams}
        separate = self.reading.separate_policies or config.run.separate_policies
        return config.replace(
            teams=teams, separate_policies=separate, **self.reading.sets._asdict()
        )


def record_of(behaviors: Mapping[str, Behavior], run: RunSettings) -> dict[str, Any]:
    """What run.json keeps of it. A resumed run needs that even if its policies are damaged."""
    spaces = [own.observation_space for own in behaviors.values()]
    has_evidence = Reading().with_evidence_in(spaces).evidence
    is_by_agent = run.separate_policies and len({own[:2] for own in behaviors.values()}) < len(
        spaces
    )
    record = {"evidence": has_evidence and list(map(asdict, spaces)), "by_agent": is_by_agent}
    return {key: value for key, value in record.items() if value}


def first_reading(config: Config, resumed: RunFolder | None) -> Reading:
    """What the settings say, and what an earlier run found if this one goes on with its weights."""
    run = config.run
    reading = Reading(
        run.ignore_observations,
        teams=teams_from(run.teams),
        separate_policies=bool(run.separate_policies),
        keeps_info=config.algorithm.rows_per_step > 1,
        reads_costs=config.algorithm.cost_limit is not None,
        max_entities=config.algorithm.max_entities,
        sets=SetSettings.of(config.algorithm),
    )
    if resumed and (evidence := resumed.record.get("evidence")):
        return reading.with_evidence_in(map(space_from_data, evidence))
    if not (folder := resumed or (run.init_from and RunFolder.open(run.init_from))):
        return reading
    reading = with_earlier_evidence(reading, folder)
    is_separate = run.separate_policies is None and folder.record.get("by_agent")
    return reading._replace(separate_policies=True) if is_separate else reading


def with_earlier_evidence(reading: Reading, folder: RunFolder) -> Reading:
    earlier = (_saved_architecture(folder, name) for name in folder.policy_names)
    return reading.with_evidence_in(own.observation_space for own in earlier if own)


def with_declared_sets(
    reading: Reading, config: Config, traits: Traits, has_encoder: bool
) -> Reading:
    """An environment's own sets apply, unless the settings name others."""
    given, declared = reading.sets, traits.sets
    is_unsaid = "entities" not in config.explicit and not has_encoder
    if declared is None or not (is_unsaid or given.entities == declared.entities):
        return reading
    pointer = declared.pointer if given.pointer == "auto" else given.pointer
    return reading._replace(
        sets=SetSettings(declared.entities, given.presence or declared.presence, pointer)
    )


def _saved_architecture(folder: RunFolder, name: str) -> Architecture | None:
    """The last policy's file is read only if the best one's is missing or damaged."""
    files = (folder.policy_file(name, which) for which in get_args(Which))
    return next(filter(None, map(read_architecture, files)), None)


def questions_for(config: Config, is_resumed: bool, has_encoder: bool) -> Questions:
    """A user's encoder gets observations as they are, and saved weights as they always did."""
    settings, earlier = config.algorithm, config.run.init_from
    if is_resumed or has_encoder:
        return Questions(images=False, offsets=False)
    if earlier:  # Its offsets are only checked. A run from before format 3 has no id, and had none.
        return Questions(False, "id" in RunFolder.open(earlier).record)
    return Questions(settings.image_layout == "auto", True)


def look_at(
    open_with: Callable[[Reading], Environment],
    reading: Reading,
    questions: Questions,
    config: Config,
    traits: Traits,
    is_resumed: bool,
    may_move: bool,
    on_step: Callable[[], None],
) -> Found:
    """`open_with` reads the same one copy in a new way. It is stepped only where there is doubt,
    and if it `may_move`."""
    run, seed = config.run, Purpose.FIRST_LOOK.env_seeds(0, 1)
    with Isolation().active(seed[0]):
        environment: Any = open_with(reading._replace(is_exact=any(questions)))
        first = environment.reset(seed * environment.copies)
        if may_move or run.demonstrations is None or holds_logs(run.demonstrations):
            observe = partial(_observed, environment, first, may_move, on_step)
        else:
            observe = partial(_demonstrated, environment, first, run.demonstrations)
        if spaces := _spaces_with_evidence(environment, first, questions, observe):
            if run.init_from:
                _check_offsets_fit(spaces, reading, run.init_from)
            else:
                reading = reading.with_evidence_in(spaces)
        if not (is_resumed or run.init_from or traits.has_teams):
            only = environment.behaviors[DEFAULT_BEHAVIOR]
            check_padding(only, first[DEFAULT_BEHAVIOR])
            reading = with_pointer_settled(open_with, reading, only, may_move, on_step)
        hides_nothing, turns = False, 0.0
        if traits.names_agents and run.has_opponents:
            survey, before = Survey(environment, traits.takes_turns, on_step), reading
            said, turns = traits.hides_nothing, survey.turns()
            hides_nothing = survey.hides_nothing() if said is None else said
            if not (is_resumed or reading.teams):
                reading = reading._replace(teams=survey.partners())
            is_open = run.separate_policies is None and not is_resumed
            if is_open and survey.needs_separate_policies(reading.teams):
                reading = reading._replace(separate_policies=True)
            if reading != before:
                environment = open_with(reading)
                environment.reset(seed)
    behaviors = {
        name: own._replace(
            observation_space=reading.applied_to(own.observation_space), sets=reading.sets
        )
        for name, own in environment.behaviors.items()
    }
    teams = list(environment.roster.teams) if traits.names_agents else []
    return Found(reading, behaviors, teams, hides_nothing, turns)


def _spaces_with_evidence(
    environment: Environment,
    latest: Mapping[str, Step],
    questions: Questions,
    observe: Callable[[], Iterable[tuple[str, Leaves]]],
) -> list[Space]:
    """`observe` gives batches of observations, each with its behaviour's name. It is called only
    if the latest observations leave a question open."""
    spaces = {name: own.observation_space for name, own in environment.behaviors.items()}
    firsts = {name: step.requests[1] if step.requests else () for name, step in latest.items()}
    layouts = {
        spaces[name]: own.sets.layout(spaces[name]) for name, own in environment.behaviors.items()
    }
    if not any(
        questions.are_open(spaces[name], own, layouts[spaces[name]]) for name, own in firsts.items()
    ):
        return []
    seen = dict[Space, list[Leaves]]()
    for name, observation in observe():  # Behaviours with one space get one reading of it.
        seen.setdefault(spaces[name], []).append(observation[: len(leaves_of(spaces[name]))])
    return [questions.answered(own, concatenate(seen[own]), layouts[own]) for own in seen]


def _observed(
    environment: Environment,
    latest: Mapping[str, Step],
    may_move: bool,
    on_step: Callable[[], None],
) -> Iterator[tuple[str, Leaves]]:
    """What random play shows, or else what a few resets do."""
    rng, count = Purpose.FIRST_LOOK.rng(0), SAMPLES if may_move else _RESETS_WITHOUT_MOVES
    movers = {name: cautious_mover(own, rng) for name, own in environment.behaviors.items()}
    for step, seed in enumerate(Purpose.FIRST_LOOK.env_seeds(1, count), 1):
        asked = {name: own.requests for name, own in latest.items() if own.requests}
        yield from ((name, requests.observation) for name, requests in asked.items())
        if may_move and step % _STEPS_BETWEEN_RESETS:
            latest = environment.step({name: movers[name].act(*own) for name, own in asked.items()})
        elif step < count:
            latest = environment.reset([seed] * environment.copies)
        on_step()


def _demonstrated(
    environment: Environment, first: Mapping[str, Step], location: str
) -> Iterator[tuple[str, Leaves]]:
    """With a real observation, which shows if the demonstrations have lost digits."""
    yield from ((name, own.requests.observation) for name, own in first.items() if own.requests)
    for name, behavior in environment.behaviors.items():
        observation = read_recording(location, behavior, 1, lambda _: None).observation
        pairs = zip(leaves_of(behavior.observation_space), observation, strict=True)
        stride = max(len(observation[0]) // SAMPLES, 1)
        yield name, tuple(own[::stride].astype(leaf.stored_dtype) for leaf, own in pairs)


def _check_offsets_fit(shown: Iterable[Space], reading: Reading, earlier: str) -> None:
    """Weights go with the offsets that they were learned with."""
    for space in shown:
        had = reading.applied_to(map_leaves(lambda _, leaf: replace(leaf, offset=()), space))
        for (path, leaf), own in zip(walk(space), leaves_of(had), strict=True):
            is_other = np.abs(leaf.offsets - own.offsets) > _SAME_OFFSET * np.abs(leaf.offsets)
            if (is_other := is_other & (leaf.offsets != 0)).any():
                raise CanterError(
                    f"The {field_name(path)} stays near {leaf.offsets[is_other][0]:.10g}, which is "
                    f"not where it was in {earlier}, so float32 would round its changes away. "
                    "Subtract that offset in the environment, or train without init_from."
                )
