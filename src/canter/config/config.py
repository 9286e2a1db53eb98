"""A run's settings, merged from their sources in order of precedence."""

import dataclasses
import functools
from collections.abc import Container, Mapping
from typing import Any

from canter.config.algorithms import ALGORITHMS, ALL_SETTINGS, OFFLINE_ALGORITHM, algorithm_in
from canter.config.common import AlgorithmSettings
from canter.config.declaration import Declaration, Tag, declarations
from canter.config.settings import RunSettings
from canter.config.stable_baselines import refuse_foreign_settings
from canter.config.values import is_object, read_value
from canter.config.yaml_files import can_write
from canter.errors import CanterError, suggest
from canter.system.console import Warn

# Each setting that holds an environment's options, and the setting that names that environment.
OPTIONS = {"env_option": "env", "eval_env_option": "eval_env"}


@dataclasses.dataclass(frozen=True)
class Config:
    """The settings of one run."""

    run: RunSettings
    algorithm: AlgorithmSettings
    from_user: frozenset[str] = frozenset()  # The names of the settings that the user gave.
    from_preset: bool = False
    explicit: frozenset[str] = frozenset()  # Those, and any from a preset or an earlier run.
    preset_copies: int | None = None  # The num_envs that the user's would override.

    def replace(self, **changes: Any) -> "Config":
        run = {key: changes.pop(key) for key in declarations(RunSettings) if key in changes}
        return dataclasses.replace(
            self,
            run=dataclasses.replace(self.run, **run),
            algorithm=dataclasses.replace(self.algorithm, **changes),
        )

    def values(self) -> dict[str, Any]:
        """Every setting by name."""
        return {**vars(self.run), **vars(self.algorithm)}

    def reconciled(self, warn: Warn) -> "Config":
        """Raise if settings conflict, and warn of chosen settings that have no effect."""
        self.warn_of_no_effect(self.from_user, warn)
        return dataclasses.replace(self, algorithm=self.algorithm.reconciled(self.from_user, warn))

    def warn_of_no_effect(self, names: Container[str], warn: Warn) -> None:
        """Warn of each of these settings that has no effect here."""
        for name, condition in self.without_effect().items():
            if name in names:
                warn(f"{name} has no effect here: it applies only where {condition}.")

    def to_save(self, warn: Warn) -> dict[str, Any]:
        """The content of config.yaml: the settings that define the run."""
        values = {name: self.values()[name] for name in self.saved_names()}
        for name, env in OPTIONS.items():
            options = values[name]
            if unwritable := [key for key, value in options.items() if not can_write(value)]:
                warn(
                    f"config.yaml cannot hold the env option {', '.join(unwritable)}, so it names "
                    "no environment. To evaluate or resume, pass a function that makes the "
                    "environment."
                )
                values[env] = None
                values[name] = {key: options[key] for key in options if key not in unwritable}
        return values | dict.fromkeys(self.unsaved_code())

    def unsaved_code(self) -> list[str]:
        """The settings that hold an object from Python, which a resumed run must be given again."""
        names = [name for name in tagged(Tag.CODE) if is_object(getattr(self.run, name))]
        is_whole = all(map(can_write, self.run.eval_env_option.values()))
        return names if is_whole or "eval_env" in names else [*names, "eval_env"]

    def saved_names(self, by_agent: bool = False) -> list[str]:
        """The names of the settings that go into config.yaml."""
        left_out = [*tagged(Tag.NOT_SAVED), *self.without_effect()]
        if by_agent:
            left_out += not_for_agents()
        return [name for name in self.values() if name not in left_out]

    def without_effect(self) -> dict[str, str]:
        """The settings that have no effect here, each with the condition that it needs."""
        return {
            name: declaration.only.wording
            for settings in (self.run, self.algorithm)
            for name, declaration in declarations(type(settings)).items()
            if declaration.only and not declaration.only.holds(settings)
        }


def saved_names(values: Mapping[str, Any], by_agent: bool) -> list[str]:
    """The names of the settings that go into config.yaml, for a run with these values."""
    kinds: Any = RunSettings, ALL_SETTINGS[algorithm_in(values)]
    config = Config(
        *(
            kind(**{key: values[key] for key in declarations(kind) if key in values})
            for kind in kinds
        )
    )
    return config.saved_names(by_agent)


@functools.cache
def all_declarations() -> dict[str, Declaration]:
    """The settings of the run and of every algorithm."""
    known = dict(declarations(RunSettings))
    for settings in ALL_SETTINGS.values():
        known = known | declarations(settings) | known
    return known


def tagged(tags: Tag) -> list[str]:
    """The names of the settings that have all these tags."""
    return [name for name, declared in all_declarations().items() if tags in declared.tags]


def not_for_agents() -> list[str]:
    """The names of the settings that `canter.train` takes and `canter.Agent` does not."""
    run = [name for name in declarations(RunSettings) if name not in tagged(Tag.FOR_AGENT)]
    return [*run, *tagged(Tag.OFFLINE), "overlap", "her", "action_repeat"]


def imitation_settings() -> list[str]:
    """The names of the settings that `canter.imitate` takes."""
    own = "env demonstrations algo out force seed env_option max_episode_steps ignore_observations"
    own += " final_episodes random_play baseline max_entities"
    own += " device threads quiet learning_rate batch_size sequence_length"
    return [
        *own.split(),
        *(name for name in tagged(Tag.SHAPES_POLICY) if name != "action_repeat"),
        "state_dependent_std",
        *tagged(Tag.ARITHMETIC),
    ]


def import_settings() -> list[str]:
    """The names of the settings that `canter.import_model` takes."""
    own = "out force quiet frame_stack env_option max_episode_steps ignore_observations seed"
    return f"{own} final_episodes random_play baseline".split()


def offline_settings() -> list[str]:
    """The names of the settings that `canter.offline` takes."""
    own = "out force seed steps env env_option max_episode_steps ignore_observations final_episodes"
    own += " random_play baseline checkpoint_every device threads quiet gamma learning_rate"
    own += " batch_size hidden activation layer_norm frame_stack memory memory_size sequence_length"
    own += " image_layout image_encoder"
    return [*own.split(), *tagged(Tag.OFFLINE), *tagged(Tag.ARITHMETIC)]


def unity_settings() -> list[str]:
    """The names of Canter's own settings that `canter unity` takes, beside those of ML-Agents."""
    return ["threads", *tagged(Tag.ARITHMETIC)]


def algorithms_with(name: str) -> list[str]:
    return [algo for algo, settings in ALGORITHMS.items() if name in declarations(settings)]


def read_settings(
    given: Mapping[Any, Any], source: str | None = None, limited: bool = True
) -> dict[str, Any]:
    """Check the names and the values from one source. Errors name `source`.

    `limited=False` lifts the upper limits on counts, for the settings of a saved run.
    """
    known = all_declarations()
    values: dict[str, Any] = {}
    refuse_foreign_settings({key: given[key] for key in given if key not in known}, source)
    try:
        for key, value in given.items():
            name = str(key).replace("-", "_")
            if name not in known:
                raise CanterError(
                    f"There is no setting called {key}.{suggest(name, known)} "
                    "`canter train --help-all` lists them all."
                )
            if name in values:
                raise CanterError(f"{name} is given twice; keep one.")
            values[name] = read_value(known[name], value, limited)
    except CanterError as error:
        line = getattr(given, "lines", {}).get(str(key))
        place = f"{source}, line {line}" if line else source
        raise CanterError(f"{place}: {error}" if source else str(error)) from None
    return values


def merge(lower: Mapping[str, Any], higher: Mapping[str, Any]) -> dict[str, Any]:
    """Merge settings, with `higher` winning. Env options are merged key by key."""
    merged = {**lower, **higher}
    for name in OPTIONS.keys() & lower.keys() & higher.keys():
        merged[name] = {**lower[name], **higher[name]}
    return merged


def build_config(
    preset: Mapping[str, Any], chosen: Mapping[str, Any], from_preset: bool = False
) -> Config:
    """Lay the user's settings over the preset's, and those over the defaults."""
    values = merge(preset, chosen)
    if chosen.get("episodes") is not None and "steps" not in chosen:
        values["steps"] = None
    run = RunSettings(
        **{key: values.pop(key) for key in declarations(RunSettings) if key in values}
    )
    settings = ALL_SETTINGS[run.algo]
    if foreign := [name for name in values if name not in declarations(settings)]:
        owners = ", ".join(
            f"{name} (for {' and '.join(algorithms_with(name)) or OFFLINE_ALGORITHM})"
            for name in foreign
        )
        raise CanterError(f"{run.algo} has no use for {owners}. Leave that out, or change algo.")
    if run.steps is None and run.episodes is None:
        raise CanterError("The run would have no end. Give steps or episodes.")
    names = frozenset(chosen), from_preset, frozenset({*preset, *chosen})
    return Config(run, settings(**values), *names, preset.get("num_envs"))
