"""One policy's algorithm, fed with experience from outside JAX."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from canter.algorithms.algorithm import Algorithm, Metrics
from canter.algorithms.outliers import with_ranges
from canter.collect.episodes import count_steps, last_rows
from canter.collect.rollouts import RolloutQueue, blank_experience, rollout_shape
from canter.collect.transitions import Acting, Experience, Transitions
from canter.policy.arrays import Array
from canter.policy.policy import Policy
from canter.runs.tensor_files import Snapshot
from canter.system.console import Warn
from canter.training import jax_setup
from canter.training.outlier_warnings import OutlierWarnings
from canter.training.states import (
    WarmStart,
    filled_from,
    first_state,
    named_arrays,
    on_device,
    to_numpy,
)


def _update_and_act(
    algorithm: Algorithm, state: Any, rollout: Transitions, progress: Array
) -> tuple[Any, Metrics, Acting, Array]:
    state, metrics = algorithm.update(state, rollout, progress)
    return state, metrics, algorithm.acting(state), algorithm.is_finite(state, metrics)


_update = jax_setup.jit(_update_and_act, donate_argnums=1)


class HostLearner:
    def __init__(
        self,
        algorithm: Algorithm,
        rng: np.random.Generator,
        warn: Warn,
        name_of: Callable[[int], str],
        warm_start: WarmStart | None = None,
        saved: Snapshot | None = None,
    ) -> None:
        """`name_of` names an agent in a warning."""
        settings, self.architecture = algorithm.settings, algorithm.architecture
        self._outliers, self._name_of = OutlierWarnings(algorithm, warn), name_of
        self._steps_learned = np.zeros(0, np.int64)  # From each agent.
        dense = algorithm.dense
        shape = rollout_shape(settings.rollout_steps, settings.num_envs, dense)
        self._queue = RolloutQueue(shape, dense)
        blank = blank_experience(self.architecture, settings.rollout_size)
        (example,) = self._queue.emptied().add(blank)

        state = first_state(algorithm, rng, shape[1], warm_start)
        if saved is not None:
            state = algorithm.resumed(
                filled_from(saved["state"], state), state, same_episodes=False
            )
            if saved["overflow"]:
                self._queue.hold(_cut_off(filled_from(saved["overflow"], blank)))
        self.acting = algorithm.acting(state)
        self._settings, self._ranges = settings, jax.tree.map(np.array, state.normalizer.ranges)
        self._algorithm, self._state = on_device(algorithm), jax.device_put(state)
        lowered = _update.lower(self._algorithm, self._state, example, np.float32(0))
        self._update = jax_setup.compile_update(
            lowered, bool(self.architecture.observations.images)
        )
        self._metrics = saved["metrics"] if saved else dict.fromkeys(lowered.out_info[1], math.nan)

    @property
    def waiting(self) -> int:
        """Transitions that do not fill a rollout yet."""
        return self._queue.waiting

    def learn(self, experience: Experience, progress: float) -> None:
        for rollout in self._queue.add(experience):
            screened = self._screen(rollout)
            self._state, metrics, acting, is_finite = self._update(
                self._algorithm, self._state, screened, np.float32(progress)
            )
            if not is_finite:
                raise self._outliers.diverged()
            self._steps_learned = count_steps(self._steps_learned, _agents_of(rollout))
            self._metrics = metrics
            self.acting = Acting(to_numpy(acting.weights), bool(acting.warming_up))

    def break_episodes(self) -> None:
        """Nothing that it has seen so far leads on to what comes next."""
        state = to_numpy(self._state)
        self._state = jax.device_put(self._algorithm.resumed(state, state, same_episodes=False))
        overflow, self._queue = self._queue.overflow, self._queue.emptied()
        if overflow is not None:
            self._queue.hold(_cut_off(overflow))

    def policy(self) -> Policy:
        return Policy(self.architecture, self.acting.weights)

    def metrics(self) -> dict[str, float]:
        """Those of the latest update."""
        return {name: float(value) for name, value in self._metrics.items()}

    def snapshot(self) -> Snapshot:
        return {
            "state": named_arrays(self._state),
            "overflow": named_arrays(self._queue.overflow),
            "metrics": self.metrics(),
        }

    def _screen(self, rollout: Transitions) -> Transitions:
        reader = self.architecture.observations
        # The first is always screened, so that a resumed run is warned of huge values again.
        if self._steps_learned.size and self._ranges.hold(reader, rollout):
            return rollout
        with np.errstate(over="ignore", under="ignore"):
            self._ranges, screened = self._ranges.screen(reader, self._settings, rollout)
        self._outliers.report(self._ranges.latest, partial(self._locate, rollout))
        # A copy, since the update may write into the state that it is given.
        self._state = with_ranges(self._state, jax.tree.map(np.array, self._ranges))
        return screened

    def _locate(self, rollout: Transitions, row: int) -> tuple[str, int]:
        """Who made a transition, and which of its steps since the command started that was."""
        agents = _agents_of(rollout)
        agent = agents[row]
        in_rollout = int((agents[: row + 1] == agent).sum())
        step = int(self._steps_learned[agent : agent + 1].sum()) + in_rollout
        return self._name_of(int(agent)), step


def _agents_of(rollout: Transitions) -> np.ndarray:
    """For each row of the flattened rollout."""
    if rollout.agent is None:
        return np.arange(rollout.reward.size) % rollout.reward.shape[1]
    return rollout.agent.reshape(-1)


def _cut_off(experience: Experience) -> Experience:
    """Episodes start anew after a restart, so each agent's last transition leads to no other."""
    truncated = experience.transitions.truncated.copy()
    truncated[last_rows(experience.agents)] = True
    return experience._replace(transitions=experience.transitions._replace(truncated=truncated))
