"""`canter.imitate`: from demonstrations to a run folder, without learning in the environment."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, cast

import numpy as np

from canter.algorithms.cloning import fit, validation_rows
from canter.config.algorithms import GAME_ALGORITHM
from canter.config.config import Config, imitation_settings
from canter.config.declaration import Range
from canter.config.seeds import Purpose
from canter.config.values import read_as
from canter.envs.source import Source
from canter.errors import CanterError
from canter.evaluation.scoring import Evaluation
from canter.hardware import jax_setup
from canter.learning.auxiliary.base import SOURCE
from canter.learning.auxiliary.examples import Examples
from canter.learning.states import WarmStart
from canter.planning.resolve import check_out, find_source, gather_settings, resolve, run_of
from canter.policy.policy import Policy
from canter.runs import locking
from canter.runs.folder import RunFolder
from canter.runs.policies import save_policy
from canter.system.console import Console
from canter.system.guard import Guard
from canter.training.announcing import demonstrations_in_words
from canter.training.api import Run, run_in
from canter.training.assemble import Setup, assemble, create_folder, open_environments, plan_in
from canter.training.driver import drive
from canter.training.ending.baselines import score_baselines
from canter.training.ending.finishing import conclude
from canter.training.ending.handing_over import Chooser
from canter.training.recording.hook import Hook
from canter.training.recording.recorder import Recorder
from canter.training.trainers.dataset import DatasetTrainer

_SHARE = Range("above 0 and at most 0.5", lambda value: 0 < value <= 0.5)
_FEWEST_STEPS = 10


def imitate(
    env: Any = None,
    demonstrations: str | os.PathLike[str] | None = None,
    *,
    held_out: float | None = None,
    config: str | os.PathLike[str] | None = None,
    encoder: Any = None,
    **settings: Any,
) -> Run:
    """Clone demonstrations, score the policy, and write a run folder.

    Args:
        env: As for `canter.train`. It gives the spaces and the score, and nothing is learned in it.
        demonstrations: An .npz or .demo file, a folder of those, or a Minari dataset.
        held_out: The share of the demonstrations that is kept back, to tell when to stop. By
            default it is 0.1, or that of the clone whose config.yaml is given.
        config: A YAML file of settings.
        encoder: As for `canter.train`.
        **settings: The flags of `canter imitate --help-all`. Give the `algo` that you will go
            on with.
    """
    started = time.perf_counter()
    given = {} if demonstrations is None else {"demonstrations": demonstrations}
    chosen = gather_settings(env, config, settings | given, imitates=True)
    if held_out is None:
        earlier = run_of(config) if config is not None else None
        held_out = (earlier.record if earlier else {}).get("validation_share", 0.1)
    share = read_as("held_out", float, held_out, _SHARE)
    if foreign := [name for name in chosen if name not in imitation_settings()]:
        raise CanterError(f"Imitation has no use for {', '.join(foreign)}. Leave that out.")
    if chosen.get("demonstrations") is None:
        raise CanterError("Name the episodes to imitate, with --demonstrations PATH.")
    if chosen.get("algo") == GAME_ALGORITHM:
        raise CanterError("klent learns from its own games alone, so it cannot imitate. Use ppo.")
    source = find_source(env, chosen)
    resolved = resolve(source, chosen | {"preset": False}, encoder is not None)
    check_out(source, resolved)
    resolved = resolved.replace(
        eval_every=0,
        env_backend="gymnasium",
        workers=0,
        learning_rate=chosen.get("learning_rate", 1e-3),
    )
    guard = Guard(resolved.run.env_timeout)
    with guard.active(), ExitStack() as stack:
        folder = _clone(resolved, source, share, encoder, guard, stack)
    return run_in(folder, time.perf_counter() - started, encoder)


class _UntilFinished(Hook):
    def __init__(self, trainer: DatasetTrainer) -> None:
        self._trainer = trainer

    def review(self, evaluation: Evaluation | None, is_row_due: bool) -> str | None:
        return "validation" if self._trainer.has_finished else None


def _clone(
    config: Config, source: Source, share: float, encoder: Any, guard: Guard, stack: ExitStack
) -> RunFolder:
    console, run = Console(config.run.quiet), config.run
    setup = Setup(config, source, console, encoder, explores=False)
    opened = open_environments(setup, guard, stack)
    config, algorithms, starts = assemble(
        setup, plan_in(setup, opened), opened.behaviors, spec=opened.spec, most_steps=1_000
    )
    ((name, algorithm),), (behavior,) = algorithms.items(), opened.behaviors.values()
    shown = cast(WarmStart, starts[name]).demonstrations[SOURCE]
    console.say(demonstrations_in_words(shown, None))
    examples, rng = Examples.of(shown.steps, shown.advice), Purpose.WEIGHTS.rng(run.seed, 0)
    if len(examples.sample) < _FEWEST_STEPS:
        raise CanterError(f"Imitation needs at least {_FEWEST_STEPS} steps. Record more.")
    stack.enter_context(jax_setup.using(config.run.device))
    epochs = fit(algorithm, examples, validation_rows(examples.is_first, share, rng), rng)
    trainer = DatasetTrainer(name, behavior, algorithm, epochs)
    record = {"policies": {name: list(behavior.members)}, "validation_share": share}
    folder = create_folder(setup, config, "imitation", stack, imitation=True, **record)
    # No checkpoint until the end, since the first one lets --force delete the run that it replaces.
    every_epoch = replace(config.run, steps=sys.maxsize, log_every=1, checkpoint_every=sys.maxsize)
    recorder = Recorder(every_epoch, trainer, folder, None, guard, console.warn)
    recorder.hooks.append(_UntilFinished(trainer))
    recorder.add_policy(name)
    try:
        drive(trainer, lambda _: recorder, guard)
    except BaseException:  # Half a clone is not worth the run that --force would replace.
        locking.discard(folder.path)
        raise
    best = trainer.best
    for line in _in_words(best.metrics):
        console.say(line)
    if _is_worse_than_a_constant(best.metrics):
        console.warn(
            "The clone does worse on held-out steps than a constant guess. Record more steps, add "
            "--memory gru if the actions depend on the past, or give large actions their bounds."
        )

    longest = np.diff(np.flatnonzero(shown.steps.ended), prepend=-1).max()
    clone = trainer.policy(name)
    _save(folder, policies := {name: clone._with(longest_episode=int(longest))})
    _save(folder, policies := Chooser(opened, run, console).in_better_form(policies))
    score = opened.score(policies, run.final_episodes, Purpose.FINAL_SCORE)
    others = score_baselines(opened, run, score, console)
    hints = list(others.hints("Then record more demonstrations."))
    conclude(folder, console, score, others, hints, steps=0, steps_per_second=0.0)
    return folder


def _save(folder: RunFolder, policies: Mapping[str, Policy]) -> None:
    for name, policy in policies.items():
        save_policy(folder.policy_file(name, "last"), policy)
        save_policy(folder.policy_file(name, "best"), policy)


def _is_worse_than_a_constant(metrics: Mapping[str, float]) -> bool:
    if "held_out_error" in metrics:
        return metrics["held_out_error"] > metrics["constant_error"] > 0
    return metrics["held_out_accuracy"] < metrics["constant_accuracy"]


def _in_words(metrics: Mapping[str, float]) -> Iterator[str]:
    if "held_out_accuracy" in metrics:
        yield (
            f"It makes {metrics['held_out_accuracy']:.0%} of the held-out choices, where the best "
            f"constant guess makes {metrics['constant_accuracy']:.0%}."
        )
    if "held_out_error" in metrics:
        yield (
            f"It misses held-out actions by {metrics['held_out_error']:.3f}, where the best "
            f"constant guess misses by {metrics['constant_error']:.3f} (any bounds are at ±1)."
        )
