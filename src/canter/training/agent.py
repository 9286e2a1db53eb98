"""`canter.Agent`: learning inside the user's own loop."""

import dataclasses
import math
import os
import time
import warnings
from collections.abc import Hashable
from contextlib import closing
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from canter.collect.episodes import Episodes
from canter.collect.host import Stream
from canter.config.algorithms import ALGORITHMS, algorithm_in, refuse_offline
from canter.config.config import build_config, read_settings
from canter.config.keywords import AgentSettings
from canter.config.seeds import Purpose
from canter.envs import results
from canter.envs.contract import DEFAULT_BEHAVIOR, Behavior, Outcomes, Requests, Traits
from canter.envs.opponents.players import checked_action
from canter.envs.reading import Reading
from canter.envs.spaces import describe
from canter.envs.wrapping import Wrapping
from canter.errors import CanterError
from canter.hardware import jax_setup
from canter.planning.first_look import with_earlier_evidence
from canter.policy.architecture import Architecture
from canter.policy.batching import check_observation, stack
from canter.policy.evidence import Questions
from canter.policy.masks import flatten_mask, mask_size
from canter.policy.packing import USUAL_ROWS
from canter.policy.policy import Policy
from canter.policy.set_settings import SetSettings
from canter.policy.spaces import Leaves, Space, unstack
from canter.runs import locking
from canter.runs.checkpoints import read_checkpoint, save_checkpoint
from canter.runs.folder import RunFolder
from canter.runs.logs import RunLog
from canter.runs.policies import check_encoder_given
from canter.runs.tensor_files import Snapshot
from canter.system.console import QuietConsole
from canter.system.files import RefusedError
from canter.training.agent_settings import agent_defaults, with_inherited_settings
from canter.training.agent_watch import ObservationWatch
from canter.training.assemble import Setup, assemble, plan_for
from canter.training.recording.scores import Scores
from canter.training.trainers.queued import QueuedLearner


class Agent:
    """Call `act`, apply the action, and call `observe` with what came of it.

    Args:
        observation_space: A Gymnasium space.
        action_space: A Gymnasium space.
        encoder: Your own init/apply pair, as for `canter.train`.
        **settings: algo, seed, device, threads, kernels, instruction_set, precision,
            ignore_observations and the algorithm's settings. An update is due every
            `rollout_steps` steps. Schedules end at `steps`, and without it they are constant.
    """

    _policy: Policy | None = None
    _watch: ObservationWatch | None = None

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        encoder: Any = None,
        **settings: Unpack[AgentSettings],
    ) -> None:
        chosen = read_settings(settings)
        observed = describe(observation_space, "observation", chosen.get("ignore_observations", ()))
        refuse_offline(chosen)
        if ALGORITHMS[algorithm_in(chosen)].compiles_games:
            raise CanterError("klent plays its game itself, so an Agent cannot use it. Use ppo.")
        reading = Reading(max_entities=chosen.get("max_entities", USUAL_ROWS))
        if (earlier := chosen.get("init_from")) is not None:  # It reads observations as that did.
            chosen = with_inherited_settings(chosen, encoder)
            reading = with_earlier_evidence(reading, RunFolder.open(earlier))
        self._build(
            reading.applied_to(observed),
            describe(action_space, "action"),
            dict(chosen),
            encoder,
            None,
        )
        layout = chosen.get("image_layout", "auto") == "auto"
        if encoder is None and earlier is None:
            self._watch = ObservationWatch(Questions(layout, True), observed, chosen)

    @classmethod
    def load(
        cls, run_dir: str | os.PathLike[str], *, steps: int | None = None, encoder: Any = None
    ) -> "Agent":
        """Carry on learning from what `save` wrote. Episodes start anew.

        `steps` is a new end for the schedules, counted from the agent's first step.
        """
        folder = RunFolder.open(run_dir)
        saved = read_checkpoint(folder, _warn) if folder.record.get("agent") else None
        if saved is None:
            raise CanterError(
                f"{folder.given_path} holds no saved Agent. For a run from canter.train, use "
                "canter.resume or canter.load."
            )
        check_encoder_given(folder.given_path, saved["architecture"]["encoder"], encoder)
        architecture = Architecture.from_data(saved["architecture"])
        agent = cls.__new__(cls)
        spaces = architecture.observation_space, architecture.action_space
        given = {} if steps is None else {"steps": steps}
        chosen = {**folder.read_config(_warn), **read_settings(given)}
        agent._build(*spaces, dict(chosen), encoder, saved)
        if questions := saved.get("questions"):
            agent._watch = ObservationWatch(Questions(*questions), spaces[0], chosen)
        agent._save_ids.add(folder.record["agent"])
        return agent

    @property
    def policy(self) -> Policy:
        """The current policy. It stays as it is when the agent learns more."""
        architecture = dataclasses.replace(self._architecture, separate_mask=self._has_seen_mask)
        # The same object between updates, so that `agent.policy.act` keeps its memory.
        kept, weights = self._policy, self._learner.acting.weights
        if kept is None or kept._weights is not weights or kept._architecture != architecture:
            critic, handover = self._learner.policy()._critic, self._scores.handover
            kept = self._policy = Policy(architecture, weights, critic, handover)
        return kept

    @property
    def steps(self) -> int:
        """The number of steps observed so far."""
        return self._steps

    def act(self, observation: Any, *, mask: Any = None, agent_id: Hashable = 0) -> Any:
        """Return an action with exploration. For the likeliest action, use `policy.act`."""
        if agent_id in self._awaiting:
            raise CanterError(
                f"act was called twice in a row for agent {agent_id!r}. Call observe in between, "
                "with truncated=True if you abandoned the episode."
            )
        leaves = self._read(observation, self._next_masks.get(agent_id) if mask is None else mask)
        number = self._numbers.get(agent_id)
        if number is None:
            number = min(set(range(len(self._numbers) + 1)) - set(self._numbers.values()))
        action = self._stream.decide(self._learner.acting, Requests(np.array([number]), leaves))
        self._numbers[agent_id], self._awaiting[agent_id] = number, mask is not None
        if self._watch and not self._watch.add(observation):
            self._watch = None
        return unstack(self._architecture.action_space, action)[0]

    def observe(
        self,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool,
        *,
        next_mask: Any = None,
        action: Any = None,
        cost: float | None = None,
        agent_id: Hashable = 0,
    ) -> None:
        """Report what came of the last action, and learn if an update is due.

        At the end of an episode, `next_observation` is its last one, not the next episode's first.
        `action` is what was really done, if something overrode `act`. A `cost_limit` needs `cost`.
        """
        if agent_id not in self._awaiting:
            raise CanterError(f"observe was called for agent {agent_id!r} before act. Act first.")
        rewards = results.rewards([reward])
        ends = results.flags([terminated], "terminated"), results.flags([truncated], "truncated")
        if not abs(rewards[0]) < np.finfo(np.float32).max:
            raise CanterError(f"The reward is {reward}, and must be finite. Nothing was recorded.")
        leaves, number = self._read(next_observation, next_mask), self._numbers[agent_id]
        lacks_mask = self._awaiting[agent_id] and next_mask is None and not np.any(ends)
        if lacks_mask and self._learner.algorithm.reads_next_mask:
            algo = self._config.run.algo
            raise CanterError(
                f"{algo} needs next_mask in observe, or it would count on forbidden actions. "
                "Nothing was recorded."
            )
        extras = self._extras(cost)
        if action is not None and agent_id not in self._from_before_the_restart:
            self._override(number, action)

        del self._awaiting[agent_id]
        outcome = Outcomes(
            np.array([number]), rewards, leaves, *ends, results.no_info(1), extras=extras
        )
        if agent_id in self._from_before_the_restart:
            self._from_before_the_restart.remove(agent_id)
            self._note(
                self._learner.tracker.add(outcome.agents, rewards, outcome.ended), self._steps
            )
        else:
            self._stream.observe(outcome)
        self._next_masks[agent_id] = next_mask if next_mask is None else leaves[-1][0]
        if ends[0][0] or ends[1][0]:
            del self._numbers[agent_id], self._next_masks[agent_id]
        self._steps += 1
        if self._watch and self._watch.has_enough:
            self._start_over(self._watch)
        elif len(self._stream.outcomes) >= self._learner.steps_until_update:
            self._learn()

    def save(self, run_dir: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write a run folder, or update one that this agent wrote or was loaded from.

        `force` replaces a folder that holds another run.
        """
        if self._stream.outcomes:
            self._learn()
        path, config = Path(run_dir).expanduser(), self._config.values()
        self._must_replace(path, force)  # Before the lock, which leaves a file in the folder.
        with locking.locked(path):
            if self._must_replace(path, force):
                locking.set_aside(path)
            self._save_ids.add(save_id := os.urandom(8).hex())
            folder = RunFolder.create(
                path,
                {name: config[name] for name in self._config.saved_names(by_agent=True)}
                | {"steps": self._total_steps},
                policies={DEFAULT_BEHAVIOR: []},
                agent=save_id,
                observations={DEFAULT_BEHAVIOR: self._architecture.readings()},
            )
            save_checkpoint(folder, self._steps, self._snapshot())
            self._scores.save_policies(folder, DEFAULT_BEHAVIOR, self.policy)
            try:
                self._write_logs(folder)
            except RefusedError as error:
                _warn(f"{error} The agent is saved, and the next save writes its logs.")

    def _must_replace(self, path: Path, force: bool) -> bool:
        """Return False if `path` holds this agent's save. Raise if it may not be replaced."""
        save_id = RunFolder.open(path).record.get("agent") if locking.is_run(path) else None
        if save_id in self._save_ids:
            return False
        if save_id and not force:
            raise CanterError(
                f"{path} already holds a run, which another Agent saved last. Load that one, "
                "choose another folder, or replace it with force=True."
            )
        locking.check_free(path, force)
        return True

    def _build(
        self,
        observation_space: Space,
        action_space: Space,
        chosen: dict[str, Any],
        encoder: Any,
        saved: Snapshot | None,
    ) -> None:
        self._total_steps: int | None = chosen.pop("steps", None)
        config = build_config(agent_defaults(chosen, self._total_steps, encoder), chosen)
        # Whether masks will come is not known yet, so there is always room for one.
        behavior = Behavior(observation_space, action_space, False, mask_size(action_space) > 0)
        behavior = behavior._replace(sets=SetSettings.of(config.algorithm))
        behaviors = {DEFAULT_BEHAVIOR: Wrapping.for_training(config.algorithm).behavior(behavior)}
        seed, saved = config.run.seed, saved or {}
        setup = Setup(
            config,
            None,
            QuietConsole(_warn),
            encoder,
            saved=saved if saved.get("trainer") else None,
        )
        planned = plan_for(setup, Traits(), behaviors)
        self._config, algorithms, starts = assemble(setup, planned, behaviors, most_steps=math.inf)
        start = starts[DEFAULT_BEHAVIOR]
        with jax_setup.using(self._config.run.device):
            rng = Purpose.WEIGHTS.rng(seed, 0)
            self._learner = QueuedLearner(
                algorithms[DEFAULT_BEHAVIOR],
                rng,
                start,
                _warn,
                lambda _: "Your loop",
                has_checkpoints=False,
            )
        self._architecture = architecture = self._learner.algorithm.architecture
        self._steps: int = saved.get("steps", 0)
        rng = Purpose.EXPLORATION.rng(seed, self._steps)
        self._stream = Stream(
            architecture, config.algorithm.noise_color, rng, lambda _: "The agent"
        )
        self._scores = Scores(saved.get("scores"))
        self._scores.set_limits(config.algorithm)
        # Each is [episodes, 5]: step, seconds, return, length and success.
        self._episodes = [saved.get("episodes", np.zeros((0, 5)))]
        self._origin = time.perf_counter() - saved.get("seconds", 0.0)
        self._has_seen_mask: bool = saved.get("has_seen_mask", False)
        self._save_ids: set[str] = set()  # The ids of the saves that it wrote or was loaded from.
        self._numbers: dict[Hashable, int] = {}  # The index of each agent that is in an episode.
        self._awaiting: dict[Hashable, bool] = {}  # For each pending action, whether it had a mask.
        self._next_masks: dict[Hashable, Any] = {}
        self._from_before_the_restart: set[Hashable] = set()  # Their pending actions teach nothing.

    def _start_over(self, watch: ObservationWatch) -> None:
        """If its first observations show that they are misread, begin again with the right reading.
        That loses the little that it has learned, and keeps the count of steps and episodes."""
        self._watch, space = None, watch.space_shown()
        self._learn()
        if space != self._architecture.observation_space:
            counts: Snapshot = self._snapshot() | {
                "scores": self._scores.snapshot() | {"best_weights": {}}
            }
            kept = self._save_ids, self._numbers, self._next_masks, self._learner.tracker
            awaiting = self._awaiting
            self._build(
                space,
                self._architecture.action_space,
                watch.chosen,
                None,
                counts | {"trainer": None},
            )
            self._save_ids, self._numbers, self._next_masks, self._learner.tracker = kept
            self._awaiting, self._from_before_the_restart = awaiting, set(awaiting)

    def _extras(self, cost: Any) -> dict[str, np.ndarray] | None:
        if (cost is None) != (self._config.algorithm.cost_limit is None):
            raise CanterError(
                "observe takes cost= if the Agent has a cost_limit, and only then. Nothing was "
                "recorded."
            )
        return (
            None if cost is None else {results.COST_KEY: np.array([results.cost(cost)], np.float32)}
        )

    def _override(self, number: int, action: Any) -> None:
        writer = self._architecture.actions
        done = checked_action(writer.space, action, None, "Nothing was recorded. The action is")
        proposed = writer.write(self._stream.pending_sample(number))
        if all(np.allclose(*pair, rtol=1e-6, atol=0) for pair in zip(done, proposed, strict=True)):
            return
        if not self._config.algorithm.learns_from_replay:
            raise CanterError(
                f"{self._config.run.algo} learns only from its own actions. Use sac, td3 or dqn. "
                "Or leave out action=, and it takes the override for part of the task. Nothing was "
                "recorded."
            )
        self._stream.override(number, writer.samples_of(done))

    def _read(self, observation: Any, mask: Any) -> Leaves:
        architecture = self._architecture
        leaves = stack(architecture.observation_space, [observation])
        check_observation(architecture.observation_space, leaves)
        flat = flatten_mask(architecture.action_space, mask)
        self._has_seen_mask |= mask is not None
        return (*leaves, flat[None]) if architecture.separate_mask else leaves

    def _learn(self) -> None:
        experience = self._stream.drain()
        before = self._steps - len(experience.agents)
        progress = (before - self._learner.waiting) / (self._total_steps or math.inf)
        if progress >= 1 and self._config.algorithm.learning_rate_schedule != "constant":
            _warn(
                "The agent has passed `steps`, so its learning rate is 0. To learn on, save it, "
                "and give Agent.load a higher `steps`."
            )
        self._note(self._learner.learn(experience, progress).episodes, before)

    def _note(self, ended: Episodes, before: int) -> None:
        """`before` counts the steps before those in which these episodes ended."""
        if len(ended.rows):
            seconds = np.full(len(ended.rows), round(time.perf_counter() - self._origin, 3))
            self._episodes.append(
                np.stack([before + ended.rows + 1, seconds, *ended.columns], axis=1)
            )
            self._scores.add(ended)
            if self._learner.algorithm.heeds_reward:
                self._scores.offer_by_training(self._learner.policy)

    def _snapshot(self) -> Snapshot:
        return {
            "trainer": {"learners": {DEFAULT_BEHAVIOR: self._learner.snapshot()}},
            "architecture": self._architecture.to_data(),
            "scores": self._scores.snapshot(),
            "episodes": np.concatenate(self._episodes),
            "steps": self._steps,
            "seconds": time.perf_counter() - self._origin,
            "has_seen_mask": self._has_seen_mask,
            "questions": list(self._watch.questions) if self._watch else [],
        }

    def _write_logs(self, folder: RunFolder) -> None:
        seconds = round(time.perf_counter() - self._origin, 3)
        row = {"seconds": seconds, **self._scores.summary(), **self._learner.metrics()}
        with closing(RunLog(folder, row)) as log:
            log.write_episodes(DEFAULT_BEHAVIOR, *np.concatenate(self._episodes).T.tolist())
            log.write_metrics(self._steps, DEFAULT_BEHAVIOR, row)


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=3)
