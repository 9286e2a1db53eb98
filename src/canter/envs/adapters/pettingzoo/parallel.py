"""Copies of a PettingZoo parallel environment, as streams of agents."""

import reprlib
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from canter.envs import results
from canter.envs.adapters.pettingzoo.roster import Roster, Seen, agents_of, refuse_late_reward
from canter.envs.contract import Adapter, Behavior, Step, Traits
from canter.envs.reading import AS_DECLARED, Reading
from canter.envs.user_code.calling import call_method
from canter.envs.user_code.importing import import_module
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
        reading: Reading = AS_DECLARED,
    ) -> None:
        self._envs, self._owned, self._once = envs, owned, False
        self.copies, self.time_limit = len(envs), time_limit
        self.roster = Roster(len(envs), reading)
        self.behaviors, self.seat = self.roster.behaviors, self.roster.seat
        self._members: list[_Member] = []
        self._elapsed = [0] * len(envs)
        # Those who have left each copy's game, and whether it flagged the end of their episodes.
        self._gone: list[dict[Any, bool]] = [{} for _ in envs]
        self._withdrawn: dict[str, list[int]] = defaultdict(list)

    def declared(self) -> Mapping[str, Behavior]:
        return self.roster.declared(self._envs[0])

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
        listed, gone = [], self._gone[copy]
        for name, (member, _) in acting.items():
            info, reward = results.info(infos.get(name)), results.reward(rewards.get(name, 0.0))
            terminated = results.flag(terminations.get(name), "terminated")
            truncated = results.flag(truncations.get(name), "truncated")
            if name not in present:
                gone[name] = terminated or truncated or member.has_ended
            elif not (name in observations or terminated or truncated or member.has_ended):
                raise _unobserved(name)
            # An agent that is gone without even a last observation has nothing to bootstrap from.
            terminated |= name not in observations
            truncated |= name not in present
            if name in observations:
                playing = (env, name) if name in present else None
                reached = self.roster.note(member.behavior, observations[name], info, playing)
                member = member._replace(seen=reached)
            terminated |= member.has_ended and name not in terminations and name not in rewards
            if member.has_ended and (terminated or truncated):
                refuse_late_reward(name, reward)
                self._withdrawn[member.behavior].append(member.number)
            else:
                truncated |= out_of_time
                ends = terminated, truncated
                self.roster.add_outcome(copy, name, reward, member.seen, ends, info)
            if name in present:
                listed.append(self._still_listed(member, terminated or truncated))
            else:
                self.roster.leave(copy, name)
        for name in dict.fromkeys([*env.agents, *rewards]):
            if name in acting:
                continue
            reward = results.reward(rewards.get(name, 0.0))
            if name in present and not out_of_time:
                listed.append(self._join(copy, name, observations, infos, reward))
            elif name in present or (reward and name not in gone and name in observations):
                self.roster.join(env, copy, name)  # It comes and goes without a step of its own.
                self.roster.pay_before_acting(copy, name, reward)
                self.roster.leave(copy, name)
            else:
                refuse_late_reward(name, reward)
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

    def _start(self, copy: int, seed: int | None = None) -> list[_Member]:
        env = self._envs[copy]
        observations, infos = results.reset(env, seed=seed)
        observations = _by_agent(observations, "observations")
        self.roster.start_game(env, copy, infos)
        self._elapsed[copy], self._gone[copy] = 0, {}
        return [self._join(copy, name, observations, infos, 0.0) for name in env.agents]

    def _join(
        self, copy: int, name: Any, observations: Mapping, infos: Mapping, reward: float
    ) -> _Member:
        if name not in observations:
            raise _unobserved(name)
        if not self._gone[copy].pop(name, True):
            raise CanterError(
                f"The agent {name!r} left `agents` without a termination or a truncation, and then "
                "came back. In PettingZoo, `agents` lists all who are still playing, and each of "
                "them acts at every step. If players take turns, write the game as an AECEnv."
            )
        env, info = self._envs[copy], results.info(infos.get(name))
        behavior, number = self.roster.join(env, copy, name)
        self.roster.pay_before_acting(copy, name, reward)
        seen = self.roster.note(behavior, observations[name], info, (env, name))
        return _Member(copy, name, behavior, number, seen)

    def _report(self) -> dict[str, Step]:
        steps = {}
        for name in self.behaviors:
            acting = [(own.number, own.seen) for own in self._members if own.behavior == name]
            step = self.roster.report(name, acting)
            steps[name] = step._replace(withdrawn=tuple(self._withdrawn.pop(name, ())))
        return steps


def _unobserved(name: Any) -> CanterError:
    return CanterError(
        f"The agent {name!r} is in `agents`, but has no observation. In a parallel game, each of "
        "those acts at every step, so give it one, and ignore its action while it rests. If "
        "players take turns, write the game as an AECEnv."
    )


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
        envs, given.max_episode_steps, given.is_owned, given.reading
    ),
    traits=lambda env: Traits(has_teams=True, names_agents=True),
    limit_episodes=lambda env, steps: env,
    wrap=lambda env: import_module("pettingzoo.utils").BaseParallelWrapper(env),
)
