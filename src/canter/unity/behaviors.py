"""Sets up one behaviour's training: an ordinary Canter run, in a folder among the results."""

import dataclasses
from pathlib import Path
from typing import Any

from canter.config.config import tagged
from canter.config.declaration import Tag
from canter.config.seeds import Purpose
from canter.envs.contract import Behavior
from canter.envs.source import UNITY_REFERENCE
from canter.errors import CanterError
from canter.exporting.api import checked_model
from canter.hardware import jax_setup
from canter.importers.model import ImportOptions
from canter.importers.table import checkpoint_in, read_policy, shaping
from canter.learning.algorithm import Algorithm
from canter.planning.plan import plan_hardware
from canter.policy.departures import NO_DEPARTURES
from canter.runs.checkpoints import read_checkpoint
from canter.runs.folder import RunFolder
from canter.runs.tensor_files import Snapshot
from canter.system.console import Console, Warn
from canter.system.guard import Guard
from canter.system.machine import available_cores
from canter.training.assemble import Origins, Setup, assemble
from canter.training.recording.recorder import Recorder
from canter.training.restore import earlier_architecture
from canter.training.self_play.judge import SelfPlayJudge
from canter.training.self_play.league import League, LeagueHook, Rules
from canter.training.trainers.host import HostTrainer
from canter.unity.read_behavior import BehaviorConfig
from canter.unity.read_config import UnityConfig
from canter.unity.results import Results
from canter.unity.translate import config_for, objectives_for

_STEPS_FOR_A_CRITIC = 100_000  # That it learns alone, before an imported actor moves.


def add_behavior(
    name: str,
    trainer: HostTrainer,
    unity: UnityConfig,
    results: Results,
    guard: Guard,
    console: Console,
    league: League,
) -> Recorder:
    """Add the behaviour's policy to the trainer, resuming any checkpoint. Return its recorder."""
    behavior, folder = trainer.behaviors[name], results.folder(name)
    section = unity.behavior(name)
    saved = read_checkpoint(folder, console.warn) if folder else None
    behaviors = {name: behavior}
    earlier = folder.read_config() if folder else {}
    kept = {key: earlier[key] for key in tagged(Tag.ARITHMETIC) if key in earlier}
    origins = _origins(name, behavior, unity, console, is_new=not saved)
    if folder and saved:
        kept |= _kept_from_import(name, folder, saved)
    else:
        kept |= _for_an_import(name, section, origins, console.warn)
    config = config_for(section, **_run_settings(unity) | kept | dict(unity.arithmetic))
    planned = plan_hardware(config, behaviors, available_cores())
    setup = Setup(config, None, console, resumed=folder, saved=saved)
    with unity.device.starting_jax():
        config, algorithms, starts = assemble(setup, planned, behaviors, origins=origins)
    algorithm, start = algorithms[name], starts[name]
    with jax_setup.using(config.run.device):
        trainer.add(name, algorithm, Purpose.WEIGHTS.rng(config.run.seed, 0), start)
    # An export that fails must fail now, and not after hours.
    checked_model(trainer.policy(name)._forced(section.network.deterministic or None))
    folder = RunFolder.create(
        results.folder_path(name),
        config.to_save(console.warn),
        policies={name: []},
        unity=True,
        has_parameters=bool(unity.parameters),
        most_steps=setup.most_steps,
    )
    recorder = Recorder(config.run, trainer, folder, saved, guard, console.warn)
    recorder.add_policy(name)
    if given := section.self_play:
        pool = given.window, given.save_steps, given.play_against_latest_model_ratio
        rules = Rules(*pool, given.initial_elo, given.swap_steps, given.team_change or 0)
        earlier_league = (saved or {}).get("league", {})
        league.enter(name, rules, earlier_league, recorder.has_ended)
        recorder.hooks.append(LeagueHook(league, recorder, earlier_league))
        recorder.judge = SelfPlayJudge(league, None)
        if not (section.network.deterministic or algorithm.architecture.output.is_deterministic):
            recorder.always_sample(name)  # As its model does. Rivals could exploit anything else.
    return recorder


def _origins(
    name: str, behavior: Behavior, unity: UnityConfig, console: Console, is_new: bool
) -> Origins:
    section = unity.behavior(name)

    def adapt(algorithm: Algorithm) -> Algorithm:
        objectives = objectives_for(section, algorithm.architecture)
        return dataclasses.replace(algorithm, extra_metrics=True, objectives=objectives)

    if location := _earlier_run(name, unity, console.warn) if is_new else None:
        console.say(f"{name} starts from the policy in {location}.")
    shown = {str(index): path for index, path in enumerate(section.teaching.demo_paths)}
    if location and (file := checkpoint_in(Path(location).expanduser())):
        policy, model, _ = read_policy(file, ImportOptions(behavior), console)
        theirs, ours = model.settings["algo"], section.settings.trainer_type
        if ours not in (("sac",) if theirs == "sac" else ("ppo", "poca", "a2c")):
            raise CanterError(
                f"{file} is from {theirs}, whose outputs {ours} cannot use. Give the same "
                "trainer_type."
            )
        return Origins(None, "last", shown, adapt, policy)
    return Origins(location, "last", shown, adapt)


def _kept_from_import(name: str, folder: RunFolder, saved: Snapshot) -> dict[str, Any]:
    """For a resumed run: what `_for_an_import` once gave it."""
    if not saved["trainer"]["learners"].get(name, {}).get("departures"):
        return {}
    earlier = folder.read_config()
    return {
        key: earlier[key] for key in (*tagged(Tag.SHAPES_POLICY), "critic_warmup") if key in earlier
    }


def _for_an_import(
    name: str, section: BehaviorConfig, origins: Origins, warn: Warn
) -> dict[str, Any]:
    """The settings of a network that mlagents-learn began, which Canter builds in another way."""
    architecture = origins.policy._architecture if origins.policy else None
    if origins.init_from:
        architecture = earlier_architecture(origins.init_from, name, origins.which)
    if architecture is None or architecture.departures == NO_DEPARTURES:
        return {}
    network, memory = section.network, section.memory and section.memory.memory_size
    widths = architecture.departures.memory_layers or architecture.hidden
    if (widths, architecture.memory and architecture.memory_size) != (
        (network.hidden_units,) * max(1, network.num_layers),
        memory,
    ):
        warn(f"{name} keeps the network that it starts from, whatever network_settings says.")
    settings = shaping(architecture, section.settings.trainer_type) | {"critic_hidden": None}
    if not origins.init_from or "imported" in RunFolder.open(origins.init_from).record:
        # Its critic may be missing, lack some rewards' values, or be in other units.
        settings["critic_warmup"] = min(0.1, _STEPS_FOR_A_CRITIC / section.settings.max_steps)
    return settings


def _run_settings(unity: UnityConfig) -> dict[str, Any]:
    """Return the run's settings, which are enough for `canter eval` to start the game again."""
    env = unity.env
    game = {
        "path": env.env_path and str(Path(env.env_path).expanduser().absolute()),
        "base_port": None if env.env_path else env.editor_port,
        "time_scale": unity.engine.time_scale,
        "no_graphics": bool(env.env_path) and unity.engine.no_graphics,
        "timeout_wait": env.timeout_wait,
        "env_args": (env.env_path and env.env_args) or [],
        "num_areas": env.num_areas,
        "float_image_order": env.float_image_order,
    }
    return {
        "env": UNITY_REFERENCE,
        "env_option": game,
        "seed": env.seed,
        "device": unity.device.kind,
    }


def _earlier_run(name: str, unity: UnityConfig, warn: Warn) -> str | None:
    """The folder whose policy the behaviour starts from, if there is one."""
    location = unity.behavior(name).settings.init_path
    if not unity.earlier_path:
        return location
    path = Results(unity.earlier_path).folder_path(name)
    if location:  # As in mlagents-learn, a checkpoint's bare name is within the earlier run.
        is_bare = Path(location).name == location and checkpoint_in(Path(location))
        return str(path / location) if is_bare else location
    if path.exists():
        return str(path)
    warn(f"{unity.earlier_path} has no {name}, so it starts anew.")
    return None
