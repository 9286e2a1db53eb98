"""Copies of a PettingZoo parallel environment, as streams of agents."""

import reprlib
import sys
import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from canter.envs import results
from canter.envs.calling import call_method
from canter.envs.contract import Adapter, Step, Traits
from canter.envs.importing import import_module
from canter.envs.roster import Roster, Row, Seen, agents_of
from canter.errors import CanterError
from canter.policy.spaces import Leaves, unstack

_FIELDS = ("observations", "rewards", "terminations", "truncations", "infos")


class _Member(NamedTuple):
    """One agent of one copy, while it is in `agents`."""

    copy: int
    name: Any
    behavior: str
    number: int  # The agent's number in Requests and Outcomes.
    seen: Seen  # Its latest observation.
    # Its episode has ended, and it is still listed. Its next step shows whether it has come back
    # to life, or is only waiting for the others.
    has_ended: bool = False


class PettingZooEnvironment:
    """Agents with equal spaces are one behaviour. A copy is reset when it has no agents left."""

    runs_freely = False

    def __init__(
        self,
        envs: Sequence[Any],
        time_limit: int | None,
        owned: bool = True,
        ignored: Collection[str] = (),
    ) -> None:
        self._envs, self._owned, self._once = envs, owned, False
        self.copies, self.time_limit = len(envs), time_limit
        self.roster = Roster(len(envs), ignored)
        self.behaviors, self.seat = self.roster.behaviors, self.roster.seat
        self._members: list[_Member] = []
        self._elapsed = [0] * len(envs)
        self._outcomes: dict[str, list[Row]] = defaultdict(list)  # Of the step in progress.
        self._withdrawn: dict[str, list[int]] = defaultdict(list)
        self._has_warned = False

    def reset(self, seeds: Sequence[int], once: bool = False) -> Mapping[str, Step]:
        self._once = once
        self._members = [
            started for copy, seed in enumerate(seeds) for started in self._start(copy, seed)
        ]
        self.roster.check_copies(self._envs)
        return self._report()

    def step(self, actions: Mapping[str, Leaves]) -> Mapping[str, Step]:
        queues = {
            name: iter(unstack(self.behaviors[name].action_space, leaves))
            for name, leaves in actions.items()
        }
        acting: dict[int, dict[Any, tuple[_Member, Any]]] = defaultdict(dict)
        for member in self._members:
            acting[member.copy][member.name] = member, next(queues[member.behavior])
        self._members = [member for copy in acting for member in self._step(copy, acting[copy])]
        return self._report()

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        return [call_method(env, method, *arguments, **keywords) for env in self._envs]

    def close(self) -> None:
        if self._owned:
            results.close_all(self._envs)

    def _step(self, copy: int, acting: dict[Any, tuple[_Member, Any]]) -> list[_Member]:
        """Step one copy and record the outcomes. Returns the copy's agents that act next."""
        env = self._envs[copy]
        result = results.checked_step(env.step({name: pair[1] for name, pair in acting.items()}))
        observations, rewards, terminations, truncations, infos = map(_by_agent, result, _FIELDS)
        self._elapsed[copy] += 1
        out_of_time, present = self._elapsed[copy] == self.time_limit, set(agents_of(env))
        listed = []
        for name, (member, _) in acting.items():
            info = results.info(infos.get(name))
            # An agent that is gone without even a last observation has nothing to bootstrap from.
            terminated = results.flag(terminations.get(name), "terminated")
            terminated |= name not in observations
            truncated = results.flag(truncations.get(name), "truncated") or name not in present
            if name in observations:
                reached = self.roster.note(member.behavior, observations[name], info)
                member = member._replace(seen=reached)
            terminated |= member.has_ended and name not in terminations and name not in rewards
            if member.has_ended and (terminated or truncated):
                self._withdraw(member)
            else:
                truncated |= out_of_time
                reward, has_ended = results.reward(rewards.get(name, 0.0)), terminated or truncated
                numbers = results.episode_info(info) if has_ended else None
                row = member.number, reward, member.seen, terminated, truncated, numbers
                self._outcomes[member.behavior].append(row)
                self.roster.pay(copy, name, reward)
            if name in present:
                listed.append(self._still_listed(member, terminated or truncated))
            else:
                self.roster.leave(copy, name)
        for name in env.agents:
            if name not in acting and not out_of_time:
                listed.append(self._join(copy, name, observations, infos))
        if out_of_time or all(member.has_ended for member in listed):
            self.roster.end_game(copy)
            return [] if self._once else self._start(copy)
        return listed

    def _still_listed(self, member: _Member, has_ended: bool) -> _Member:
        """An ended agent that is still listed must act, so lift its mask if it allows nothing."""
        observation, mask = member.seen
        if has_ended and mask is not None and not mask.any():
            mask = ~mask
        return member._replace(seen=(observation, mask), has_ended=has_ended)

    def _withdraw(self, member: _Member) -> None:
        self._withdrawn[member.behavior].append(member.number)
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                "The environment keeps an agent in `agents` after its episode has ended. Its "
                "later steps and rewards are not counted. Take it out of `agents` when it ends.",
                stacklevel=1,
            )

    def _start(self, copy: int, seed: int | None = None) -> list[_Member]:
        env = self._envs[copy]
        observations, infos = results.reset(env, seed=seed)
        observations = _by_agent(observations, "observations")
        self.roster.start_game(env, copy, infos)
        self._elapsed[copy] = 0
        return [self._join(copy, name, observations, infos) for name in env.agents]

    def _join(self, copy: int, name: Any, observations: Mapping, infos: Mapping) -> _Member:
        if name not in observations:
            raise CanterError(f"The agent {name!r} is in `agents`, but has no observation.")
        behavior, number = self.roster.join(self._envs[copy], copy, name)
        info = results.info(infos.get(name))
        return _Member(
            copy, name, behavior, number, self.roster.note(behavior, observations[name], info)
        )

    def _report(self) -> dict[str, Step]:
        steps = {}
        for name in self.behaviors:
            acting = [(own.number, own.seen) for own in self._members if own.behavior == name]
            step = self.roster.step(name, self._outcomes.pop(name, ()), acting)
            steps[name] = step._replace(withdrawn=tuple(self._withdrawn.pop(name, ())))
        return steps


def _by_agent(values: Any, field: str) -> Mapping[Any, Any]:
    if field == "infos":
        return results.info(values)
    if not isinstance(values, dict | Mapping):
        raise CanterError(
            f"A PettingZoo environment must give its {field} as a dict by agent, not "
            f"{reprlib.repr(values)}."
        )
    return values


def _is_parallel(env: Any) -> bool:
    zoo = sys.modules.get("pettingzoo")  # Not imported here, since it is optional.
    return zoo is not None and isinstance(env, zoo.ParallelEnv)


PETTINGZOO = Adapter(
    accepts=_is_parallel,
    open=lambda envs, given: PettingZooEnvironment(
        envs, given.max_episode_steps, given.is_owned, given.ignored
    ),
    traits=lambda env: Traits(has_teams=True),
    limit_episodes=lambda env, steps: env,
    wrap=lambda env: import_module("pettingzoo.utils").BaseParallelWrapper(env),
)
