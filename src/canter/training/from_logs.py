"""Starts a run in an environment from an offline run's policy and logs."""

from dataclasses import replace
from itertools import islice

import numpy as np

from canter.algorithms.cloning import fit, validation_rows
from canter.collect.transitions import Demonstrations
from canter.config.seeds import Purpose
from canter.demonstrations.reading import for_policy
from canter.demonstrations.recording import Recording, fitted
from canter.demonstrations.units import check_units
from canter.envs.contract import Behavior
from canter.envs.translation import Translation
from canter.errors import CanterError
from canter.learning.algorithm import Algorithm
from canter.learning.auxiliary.examples import Examples
from canter.learning.offline.passes import along, likeliest
from canter.learning.states import WarmStart
from canter.logs.log import Log
from canter.logs.saved import read_saved_log
from canter.policy.architecture import Architecture
from canter.policy.arrays import take
from canter.policy.columns import Columns
from canter.policy.masks import mask_size
from canter.runs.folder import load

_MOST_EXAMPLES, _STRETCH, _MOST_EPOCHS = 30_000, 500, 100
_COPYING_RATE = 1e-3


def logs_for(location: str, behavior: Behavior, architecture: Architecture) -> Demonstrations:
    """The logged steps, in the environment's spaces. What they advise is the run's policy's
    action."""
    log, teacher = read_saved_log(location), load(location)
    theirs, rows = teacher._architecture, np.arange(len(log.steps.ended))
    samples = along(
        lambda now, _: likeliest(theirs.for_acting(), teacher._weights, now),
        theirs,
        teacher._weights,
        for_policy(log.steps, theirs).steps,
        rows,
    )
    try:
        translation = Translation(log.behavior, log.columns or Columns(), behavior)
        steps = _translated(log, translation, behavior)
    except CanterError as error:
        raise CanterError(f"Cannot use the logs of {location}. {error}") from None
    advice = architecture.actions.samples_of(translation.action(theirs.actions.write(samples)))
    return for_policy(steps, architecture)._replace(advice=advice)


def _translated(log: Log, translation: Translation, behavior: Behavior) -> Recording:
    steps, count, space = log.steps, len(log.steps.ended), behavior.observation_space
    now, after = (
        fitted(space, "observation", translation.observations.to_real(own), count)
        for own in (steps.observation, steps.next_observation)
    )
    masks: list[np.ndarray | None] = [None, None]
    if behavior.separate_mask:  # Logs without masks are taken to have allowed everything.
        for place, logged in enumerate((steps.mask, steps.next_mask)):
            mask = masks[place] = np.ones((count, mask_size(behavior.action_space)), bool)
            mask[:, translation.mask_places] = True if logged is None else logged
    action = translation.action(steps.action)
    steps = steps._replace(
        reward=steps.reward.astype(np.float32),
        observation=now,
        next_observation=after,
        action=action,
        mask=masks[0],
        next_mask=masks[1],
    )
    check_units(steps, behavior)
    return steps


def taught(algorithm: Algorithm, shown: Demonstrations, seed: int) -> WarmStart:
    """The algorithm's own kind of policy, fitted to the advice. It may have other bounds, another
    head and other layers than the offline one, so the weights themselves would not serve."""
    examples, rng = Examples.of(shown.steps, shown.advice), Purpose.WEIGHTS.rng(seed, 1)
    stretch = np.arange(len(examples.sample)) // _STRETCH
    rows = np.flatnonzero(
        np.isin(stretch, rng.permutation(stretch[-1] + 1)[: _MOST_EXAMPLES // _STRETCH])
    )
    examples = take(examples, rows)
    examples = examples._replace(is_first=examples.is_first | (np.diff(rows, prepend=-2) != 1))
    # The run's own rate may be tiny, to fine-tune gently, and this network starts from nothing.
    copier = replace(algorithm, settings=replace(algorithm.settings, learning_rate=_COPYING_RATE))
    epochs = islice(
        fit(copier, examples, validation_rows(examples.is_first, 0.1, rng), rng), _MOST_EPOCHS
    )
    if not (found := [epoch.weights for epoch in epochs if epoch.weights]):
        raise CanterError("Copying the policy of init_from diverged. Train without init_from.")
    return WarmStart(found[-1], {})
