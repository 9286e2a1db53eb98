"""One policy's algorithm, fed with experience from outside JAX."""

import math
from typing import Any

import jax
import numpy as np

from canter.algorithms.algorithm import Algorithm, Metrics
from canter.collect.episodes import last_rows
from canter.collect.rollouts import RolloutQueue, blank_experience, rollout_shape
from canter.collect.transitions import Acting, Experience, Transitions
from canter.policy.arrays import Array
from canter.policy.policy import Policy
from canter.runs.archive import Snapshot
from canter.training import runtime
from canter.training.states import (
    HeadStart,
    diverged,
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


_update = runtime.jit(_update_and_act, donate_argnums=1)


class HostLearner:
    def __init__(
        self,
        algorithm: Algorithm,
        dense: bool,
        rng: np.random.Generator,
        head_start: HeadStart | None = None,
        saved: Snapshot | None = None,
    ) -> None:
        settings, self.architecture = algorithm.settings, algorithm.architecture
        shape = rollout_shape(settings.rollout_steps, settings.num_envs, dense)
        self._queue = RolloutQueue(shape, dense)
        blank = blank_experience(self.architecture, settings.rollout_size)
        (example,) = self._queue.add(blank)

        state = first_state(algorithm, rng, shape[1], head_start)
        if saved is not None:
            state = algorithm.resumed(
                filled_from(saved["state"], state), state, same_episodes=False
            )
            if saved["overflow"]:
                self._queue.hold(_cut_off(filled_from(saved["overflow"], blank)))
        self.acting = algorithm.acting(state)
        self._algorithm, self._state = on_device(algorithm), jax.device_put(state)
        lowered = _update.lower(self._algorithm, self._state, example, np.float32(0))
        self._update = runtime.compile_update(lowered, bool(self.architecture.observations.images))
        self._metrics = saved["metrics"] if saved else dict.fromkeys(lowered.out_info[1], math.nan)

    @property
    def waiting(self) -> int:
        """Transitions that do not fill a rollout yet."""
        return self._queue.waiting

    def learn(self, experience: Experience, progress: float) -> None:
        for rollout in self._queue.add(experience):
            self._state, metrics, acting, is_finite = self._update(
                self._algorithm, self._state, rollout, np.float32(progress)
            )
            if not is_finite:
                raise diverged()
            self._metrics = metrics
            self.acting = Acting(to_numpy(acting.weights), bool(acting.warming_up))

    def break_episodes(self) -> None:
        """Nothing that it has seen so far leads on to what comes next."""
        state = to_numpy(self._state)
        zeros = np.zeros_like(state.normalizer.running_return)
        fresh = state._replace(normalizer=state.normalizer._replace(running_return=zeros))
        self._state = jax.device_put(self._algorithm.resumed(state, fresh, same_episodes=False))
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


def _cut_off(experience: Experience) -> Experience:
    """Episodes start anew after a restart, so each agent's last transition leads to no other."""
    truncated = experience.transitions.truncated.copy()
    truncated[last_rows(experience.agents)] = True
    return experience._replace(transitions=experience.transitions._replace(truncated=truncated))
