"""A learner that is fed with experience from outside JAX, and updates once for each rollout."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import jax
import numpy as np

from canter.collect.episodes import EpisodeTracker, count_steps, last_rows, unplayed_episodes
from canter.collect.groups import TEAMWORK, MateFinder, blank_teamwork
from canter.collect.hindsight import Hindsight
from canter.collect.rollouts import RolloutQueue, blank_experience, blank_extras, rollout_shape
from canter.collect.transitions import Acting, Experience, Transitions
from canter.hardware import jax_setup
from canter.hardware.updating import updating
from canter.learning.algorithm import DATA, Algorithm, all_finite
from canter.learning.multipliers import Multipliers
from canter.learning.optimization import Metrics
from canter.learning.outliers import with_ranges
from canter.learning.replay.update import empty_replay
from canter.learning.states import filled_from, named_arrays, to_numpy
from canter.policy.arrays import Array, concatenate
from canter.runs.tensor_files import Snapshot
from canter.system.console import Warn
from canter.system.machine import release_freed_memory
from canter.training.learner import Learner, Start
from canter.training.trainers.base import Learned


def _update(
    algorithm: Algorithm, learned: Any, data: dict[str, Any], rollout: Transitions, progress: Array
) -> tuple[Any, Metrics, Acting, Array]:
    state, metrics = algorithm.update(learned._replace(**data), rollout, progress)
    return state, metrics, algorithm.acting(state), all_finite(state, metrics)


# An update writes into what it is given, which is then lost if the update fails.
_update_in_place = jax.jit(_update, donate_argnums=(1, 2))
_update_sparing_the_learned = jax.jit(_update, donate_argnums=2)


class QueuedLearner(Learner):
    def __init__(
        self,
        algorithm: Algorithm,
        rng: np.random.Generator,
        start: Start,
        warn: Warn,
        name_of: Callable[[int], str],
        averaging: float = 0.0,
        hindsight: Hindsight | None = None,
        has_checkpoints: bool = True,
    ) -> None:
        """`name_of` names an agent in messages. Unless it `has_checkpoints` to go back to, it
        keeps all that it has learned when an update fails."""
        settings, size = algorithm.settings, algorithm.settings.rollout_size
        shape = rollout_shape(settings.rollout_steps, settings.num_envs, algorithm.dense)
        super().__init__(algorithm, rng, start, warn, shape[1], averaging=averaging)
        self._hindsight, self._name_of = hindsight, name_of
        self._update = _update_in_place if has_checkpoints else _update_sparing_the_learned
        self._steps_learned = np.zeros(0, np.int64)  # Indexed by agent.
        self._ranges = jax.tree.map(np.array, self.state.normalizer.ranges)  # For NumPy to screen.
        self._updates: dict[Any, Future] = {}  # Compiled, by the shapes of a rollout's extras.

        self.multipliers = None
        if settings.has_limits:
            saved = start.get("multipliers", {}) if isinstance(start, dict) else {}
            self.multipliers = Multipliers(algorithm, saved, self.state.auxiliary)

        extras, arrange = blank_extras(algorithm.extras, size), None
        if settings.learns_in_groups:
            extras, arrange = {**(extras or {}), TEAMWORK: blank_teamwork(size)}, MateFinder()
        self._queue, self.tracker = RolloutQueue(shape, algorithm.dense, arrange), EpisodeTracker()
        blank = blank_experience(algorithm.architecture, size, extras)
        (example,) = self._queue.emptied().add(blank)
        if isinstance(start, dict) and start.get("overflow"):
            self._queue.hold(_cut_off(filled_from(start["overflow"], blank)))
        lowered = self._lowered(example)
        self.expect_metrics(lowered.out_info[1])
        if not arrange:  # Otherwise only a real rollout shows the shapes.
            self._compile(example, lowered)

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
        if self.multipliers:
            episodes = self.multipliers.add(experience, episodes, progress)
            prices = self.state.auxiliary | self.multipliers.prices
            self.state = self.state._replace(auxiliary=prices)
        if unplayed:
            episodes = concatenate([episodes, unplayed_episodes(len(agents) - 1, unplayed)])
        self.reviewer.add(agents, transitions.reward, transitions.terminated, transitions.ended)
        updates, steps = 0, Experience(agents, transitions)
        for rollout in self._queue.add(
            self._hindsight.extended(experience) if self._hindsight else steps
        ):
            screened = self._screen(rollout)
            update = self._updates.get(_shapes_of_extras(rollout)) or self._compile(screened)
            with updating(self.algorithm):
                self._run(update.result(), screened, progress)
            self._steps_learned = count_steps(self._steps_learned, _agents_of(rollout))
            updates += 1
        if updates:
            self.review(progress)
        return Learned(len(agents), episodes, updates, transitions.distribution)

    def break_episodes(self, agents: np.ndarray) -> None:
        """Drop the episodes of these lost agents, and link no earlier step to a later one."""
        self.tracker.unfinished[agents] = 0
        if self._hindsight:
            self._hindsight.forget(agents)
        if self.multipliers:
            self.multipliers.meter.forget(agents)
        self.reviewer.forget(agents)
        state = to_numpy(self.state)
        self.state = jax.device_put(state.resumed(state, same_episodes=False), self._device)
        overflow, self._queue = self._queue.overflow, self._queue.emptied()
        if overflow is not None:
            self._queue.hold(_cut_off(overflow))

    def metrics(self) -> dict[str, float]:
        return super().metrics() | (self.multipliers.metrics() if self.multipliers else {})

    def snapshot(self) -> Snapshot:
        limits = {"multipliers": self.multipliers.snapshot()} if self.multipliers else {}
        return super().snapshot() | {"overflow": named_arrays(self._queue.overflow)} | limits

    def _run(self, update: Callable[..., Any], rollout: Transitions, progress: float) -> None:
        learned, data = _apart(self.state)
        try:
            state, *results = update(self.on_device, learned, data, rollout, np.float32(progress))
            results[-1].block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            if self._update is _update_sparing_the_learned and "replay" in data:
                replay = empty_replay(self.algorithm, self.algorithm.settings.num_envs)
                self.state = learned._replace(replay=jax.device_put(replay, self._device))
                error.add_note("What was learned is kept, and the replay buffer starts empty.")
            raise
        self.state = state
        self.accept(*results)

    def _lowered(self, rollout: Transitions) -> Any:
        with jax.default_device(self._device):
            return self._update.lower(self.on_device, *_apart(self.state), rollout, np.float32(0))

    def _compile(self, rollout: Transitions, lowered: Any = None) -> Future:
        """In the background, so that the first rollout is collected meanwhile."""
        lowered, architecture = lowered or self._lowered(rollout), self.algorithm.architecture

        def compile_() -> Any:
            compiled = jax_setup.compile_lowered(lowered, architecture, self.algorithm.most_rows)
            release_freed_memory()
            return compiled

        with jax.default_device(self._device):
            update = jax_setup.in_background(compile_)
        self._updates[_shapes_of_extras(rollout)] = update
        return update

    def _screen(self, rollout: Transitions) -> Transitions:
        reader, settings = self.algorithm.architecture.observations, self.algorithm.settings
        # The first rollout is always screened, so that a resumed run warns of huge values again.
        if self._steps_learned.size and self._ranges.hold(reader, rollout):
            self._ranges = self._ranges.after(rollout.reward.size)
            return rollout
        with np.errstate(over="ignore", under="ignore"):
            self._ranges, screened = self._ranges.screen(reader, settings, rollout)
        self.outliers.report(self._ranges.latest, partial(self._locate, rollout))
        # A copy, since the update may write into the state that it is given.
        self.state = with_ranges(self.state, jax.tree.map(np.array, self._ranges))
        return screened

    def _locate(self, rollout: Transitions, row: int) -> tuple[str, int]:
        """Return the agent behind a row, and its step number since the command started."""
        agents = _agents_of(rollout)
        agent = agents[row]
        in_rollout = int((agents[: row + 1] == agent).sum())
        step = int(self._steps_learned[agent : agent + 1].sum()) + in_rollout
        return self._name_of(int(agent)), step


def _apart(state: Any) -> tuple[Any, dict[str, Any]]:
    """The state without its large data, and that data."""
    data = {name: getattr(state, name) for name in DATA if name in state._fields}
    return state._replace(**dict.fromkeys(data)), data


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


def _shapes_of_extras(rollout: Transitions) -> Any:
    return rollout.extras and tuple(leaf.shape for leaf in jax.tree.leaves(rollout.extras))
