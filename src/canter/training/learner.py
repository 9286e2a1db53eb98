"""One policy's algorithm, with its state, fed with experience from outside JAX."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from canter.collect.episodes import EpisodeTracker, count_steps, last_rows, unplayed_episodes
from canter.collect.hindsight import Hindsight
from canter.collect.rollouts import RolloutQueue, blank_experience, rollout_shape
from canter.collect.transitions import Acting, Experience, Transitions
from canter.diagnostics.outlier_warnings import OutlierWarnings
from canter.hardware import jax_setup
from canter.learning.algorithm import Algorithm, Metrics, all_finite
from canter.learning.averaging import Average
from canter.learning.outliers import with_ranges
from canter.learning.states import (
    WarmStart,
    critic_weights,
    filled_from,
    named_arrays,
    on_device,
    starting_state,
    to_numpy,
)
from canter.policy.arrays import Array, concatenate
from canter.policy.policy import Policy
from canter.runs.tensor_files import Snapshot
from canter.system.console import Warn
from canter.training.trainers.base import Learned


@partial(jax.jit, donate_argnums=1)
def _update(
    algorithm: Algorithm, state: Any, rollout: Transitions, progress: Array
) -> tuple[Any, Metrics, Acting, Array]:
    state, metrics = algorithm.update(state, rollout, progress)
    return state, metrics, algorithm.acting(state), all_finite(state, metrics)


class Learner:
    def __init__(
        self,
        algorithm: Algorithm,
        rng: np.random.Generator,
        start: Snapshot | WarmStart | None,
        warn: Warn,
        name_of: Callable[[int], str],
        averaging: float = 0.0,
        hindsight: Hindsight | None = None,
    ) -> None:
        """`start` is a `snapshot` or another run's policy. `name_of` names an agent in messages."""
        self.algorithm, self._hindsight = algorithm, hindsight
        settings, architecture = algorithm.settings, algorithm.architecture
        self._outliers, self._name_of = OutlierWarnings(algorithm, warn), name_of
        self._steps_learned = np.zeros(0, np.int64)  # Indexed by agent.
        shape = rollout_shape(settings.rollout_steps, settings.num_envs, algorithm.dense)
        self._queue, self.tracker = RolloutQueue(shape, algorithm.dense), EpisodeTracker()
        blank = blank_experience(architecture, settings.rollout_size, settings.learns_in_groups)
        (example,) = self._queue.emptied().add(blank)

        state = starting_state(algorithm, rng, shape[1], start, same_episodes=False)
        saved = start if isinstance(start, dict) else {}
        if saved.get("overflow"):
            self._queue.hold(_cut_off(filled_from(saved["overflow"], blank)))
        self._average = Average(averaging, saved.get("average", {})) if averaging else None
        self.acting = algorithm.acting(state)
        self._ranges = jax.tree.map(np.array, state.normalizer.ranges)  # Screening is in NumPy.
        self._on_device, self._state = on_device(algorithm), jax.device_put(state)
        lowered = _update.lower(self._on_device, self._state, example, np.float32(0))
        self._compile = partial(
            jax_setup.compile_lowered, architecture=architecture, is_update=True
        )
        # By the room for mates in a rollout, which only the first rollout shows.
        self._updates = {} if settings.learns_in_groups else {0: self._compile(lowered)}
        self._metrics = saved.get("metrics") or dict.fromkeys(lowered.out_info[1], math.nan)

    @property
    def waiting(self) -> int:
        """The number of queued transitions, which do not fill a rollout yet."""
        return self._queue.waiting

    @property
    def steps_until_update(self) -> int:
        return self.algorithm.settings.rollout_size - self._queue.waiting

    def learn(self, experience: Experience, progress: float) -> Learned:
        """Takes any number of transitions, and updates once for each rollout that they complete."""
        agents, transitions, info, _, unplayed = experience
        episodes = self.tracker.add(agents, transitions.reward, transitions.ended, info)
        if unplayed:
            episodes = concatenate([episodes, unplayed_episodes(len(agents) - 1, unplayed)])
        updates, steps = 0, Experience(agents, transitions)
        for rollout in self._queue.add(
            self._hindsight.extended(experience) if self._hindsight else steps
        ):
            screened = self._screen(rollout)
            arguments = self._on_device, self._state, screened, np.float32(progress)
            mates = rollout.teamwork.rows.shape[-1] if rollout.teamwork else 0
            if mates not in self._updates:
                self._updates[mates] = self._compile(_update.lower(*arguments))
            self._state, metrics, acting, is_finite = self._updates[mates](*arguments)
            if not is_finite:
                raise self._outliers.diverged()
            self._steps_learned = count_steps(self._steps_learned, _agents_of(rollout))
            self._metrics, updates = metrics, updates + 1
            self.acting = Acting(to_numpy(acting.weights), bool(acting.warming_up))
            if self._average:
                self._average.add(self.acting.weights)
        return Learned(len(agents), episodes, updates, transitions.distribution)

    def break_episodes(self, agents: np.ndarray) -> None:
        """Drop the episodes of these lost agents, and link no earlier step to a later one."""
        self.tracker.unfinished[agents] = 0
        if self._hindsight:
            self._hindsight.forget(agents)
        state = to_numpy(self._state)
        self._state = jax.device_put(state.resumed(state, same_episodes=False))
        overflow, self._queue = self._queue.overflow, self._queue.emptied()
        if overflow is not None:
            self._queue.hold(_cut_off(overflow))

    def policy(self) -> Policy:
        critic = critic_weights(self.algorithm, self._state)
        weights = (self._average and self._average.weights) or self.acting.weights
        return Policy(self.algorithm.architecture, weights, critic)

    def metrics(self) -> dict[str, float]:
        """Return the metrics of the latest update."""
        return {name: float(value) for name, value in self._metrics.items()}

    def snapshot(self) -> Snapshot:
        return {
            "state": named_arrays(self._state),
            "overflow": named_arrays(self._queue.overflow),
            "metrics": self.metrics(),
            **({"average": self._average.snapshot()} if self._average else {}),
        }

    def _screen(self, rollout: Transitions) -> Transitions:
        reader, settings = self.algorithm.architecture.observations, self.algorithm.settings
        # The first rollout is always screened, so that a resumed run warns of huge values again.
        if self._steps_learned.size and self._ranges.hold(reader, rollout):
            self._ranges = self._ranges.after(rollout.reward.size)
            return rollout
        with np.errstate(over="ignore", under="ignore"):
            self._ranges, screened = self._ranges.screen(reader, settings, rollout)
        self._outliers.report(self._ranges.latest, partial(self._locate, rollout))
        # A copy, since the update may write into the state that it is given.
        self._state = with_ranges(self._state, jax.tree.map(np.array, self._ranges))
        return screened

    def _locate(self, rollout: Transitions, row: int) -> tuple[str, int]:
        """Return the agent behind a row, and its step number since the command started."""
        agents = _agents_of(rollout)
        agent = agents[row]
        in_rollout = int((agents[: row + 1] == agent).sum())
        step = int(self._steps_learned[agent : agent + 1].sum()) + in_rollout
        return self._name_of(int(agent)), step


def _agents_of(rollout: Transitions) -> np.ndarray:
    """Return the agent of each row of the flattened rollout."""
    if rollout.agent is None:
        return np.arange(rollout.reward.size) % rollout.reward.shape[1]
    return rollout.agent.reshape(-1)


def _cut_off(experience: Experience) -> Experience:
    """Mark each agent's last transition as truncated, since a restart begins new episodes."""
    truncated = experience.transitions.truncated.copy()
    truncated[last_rows(experience.agents)] = True
    return experience._replace(transitions=experience.transitions._replace(truncated=truncated))
