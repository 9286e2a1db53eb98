"""Copies of a turn-based PettingZoo environment (its AEC form), as streams of agents.

A player's transition lasts from one of its turns to the next. So it ends with what that player sees
then, and its reward is all that it has been paid meanwhile, on anyone's move.
"""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from canter.envs import results
from canter.envs.adapters.pettingzoo.ledger import Ledger
from canter.envs.adapters.pettingzoo.roster import Roster
from canter.envs.contract import Adapter, Behavior, Step, Traits
from canter.envs.reading import Reading
from canter.envs.user_code.calling import call_method
from canter.envs.user_code.importing import import_module
from canter.errors import CanterError
from canter.policy.spaces import Leaves, unstack

_MOST_GAMES_WITHOUT_A_MOVE = 100  # A deal may decide a game, but not every time.


class _Turn(NamedTuple):
    copy: int
    behavior: str
    number: int
    seen: Any  # From `Roster.note`.


class TurnBasedEnvironment:
    runs_freely = False

    def __init__(
        self, envs: Sequence[Any], time_limit: int | None, owned: bool, reading: Reading
    ) -> None:
        """`time_limit` counts the moves of all players."""
        self._envs, self._owned, self._once = envs, owned, False
        self.copies, self.time_limit = len(envs), time_limit
        self.roster = Roster(len(envs), reading)
        self.behaviors, self.seat = self.roster.behaviors, self.roster.seat
        self._moves = [0] * len(envs)
        self._last_turns: list[dict[Any, _Turn]] = [{} for _ in envs]  # They await their outcomes.
        self._turns: dict[str, list[_Turn]] = defaultdict(list)  # To be played next, by behaviour.
        self._ledgers: dict[int, Ledger] = {}

    def declared(self) -> Mapping[str, Behavior]:
        return self.roster.declared(self._envs[0])

    def reset(self, seeds: Sequence[int], once: bool = False) -> Mapping[str, Step]:
        self._once, self._turns = once, defaultdict(list)
        for copy, seed in enumerate(seeds):
            self._start(copy, seed)
        self.roster.check_copies(self._envs)
        return self._report()

    def step(self, actions: Mapping[str, Leaves]) -> Mapping[str, Step]:
        turns, self._turns = self._turns, defaultdict(list)
        for name, leaves in actions.items():
            moves = unstack(self.behaviors[name].action_space, leaves)
            for (copy, *_), move in zip(turns[name], moves, strict=True):
                self._envs[copy].step(move)
                self._moves[copy] += 1
                self._ledgers[copy].note_move()
                if not self._find_turn(copy) and not self._once:
                    self._start(copy)
        return self._report()

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        return [call_method(env, method, *arguments, **keywords) for env in self._envs]

    def close(self) -> None:
        if self._owned:
            results.close_all(self._envs)

    def _start(self, copy: int, seed: int | None = None) -> None:
        env = self._envs[copy]
        for attempt in range(_MOST_GAMES_WITHOUT_A_MOVE):
            env.reset(seed=None if attempt else seed)
            self.roster.start_game(env, copy, results.info(env.infos), takes_turns=True)
            self._moves[copy], self._last_turns[copy], self._ledgers[copy] = 0, {}, Ledger(env)
            if self._find_turn(copy) or self._once:
                return
        raise CanterError(
            "Each game is over before its first move. Clear `terminations` and `truncations` in "
            "reset."
        )

    def _find_turn(self, copy: int) -> bool:
        """Queue the next turn, once any finished players have left. False if the game is over."""
        env, roster = self._envs[copy], self.roster
        is_out_of_time, has_left = self._moves[copy] == self.time_limit, set()
        self._settle_with_the_removed(copy)
        while env.agents:
            name = env.agent_selection
            observation, reward, terminated, truncated, info = env.last()
            ends = results.flag(terminated, "terminated"), results.flag(truncated, "truncated")
            if name in has_left and any(ends):
                raise CanterError(
                    f"The agent {name!r} has finished, but stays selected after step(None). Begin "
                    "step as PettingZoo's games do: for such an agent, call self._was_dead_step."
                )
            if is_out_of_time and not any(ends):
                self._cut_off(copy)
                break
            turn = self._arrive(copy, name, observation, reward, ends, info)
            if not any(ends):
                self._turns[turn.behavior].append(turn)
                self._last_turns[copy][name] = turn
                return True
            has_left.add(name)
            roster.leave(copy, name)
            try:
                env.step(None)
            except Exception as error:
                error.add_note(
                    f"The agent {name!r} had finished, so PettingZoo has it call step(None). For "
                    "such an agent, begin step by calling self._was_dead_step."
                )
                raise
            self._ledgers[copy].note_departure(name)
            self._settle_with_the_removed(copy)
        roster.end_game(copy)
        return False

    def _settle_with_the_removed(self, copy: int) -> None:
        """End the episodes of players that were taken out of `agents` without a last turn."""
        for name, unpaid in self._ledgers[copy].removed():
            self._arrive(copy, name, None, unpaid, (True, False), None)
            self._ledgers[copy].note_departure(name)
            self.roster.leave(copy, name)

    def _cut_off(self, copy: int) -> None:
        env = self._envs[copy]
        for name in env.agents:
            ends = results.flag(env.terminations[name], "terminated"), True
            self._arrive(
                copy,
                name,
                env.observe(name),
                self._ledgers[copy].due(name),
                ends,
                env.infos.get(name),
            )

    def _arrive(
        self,
        copy: int,
        name: Any,
        observation: Any,
        reward: Any,
        ends: tuple[bool, bool],
        info: Any,
    ) -> _Turn:
        """Record the outcome of the player's last turn, if it has had one, and return this turn."""
        roster, info, last = self.roster, results.info(info), self._last_turns[copy].pop(name, None)
        env, reward = self._envs[copy], results.reward(reward)
        behavior, number = roster.join(env, copy, name)
        self._ledgers[copy].settle(name, reward)
        if any(ends) and (observation is None or last is None):
            seen: Any = last and last.seen
        else:
            seen = roster.note(behavior, observation, info, None if ends[0] else (env, name))
        if last:
            roster.add_outcome(copy, name, reward, seen, ends, info)
        else:
            roster.pay_before_acting(copy, name, reward)
        return _Turn(copy, behavior, number, seen)

    def _report(self) -> dict[str, Step]:
        steps = {}
        for name in self.behaviors:
            acting = [(turn.number, turn.seen) for turn in self._turns.get(name, ())]
            steps[name] = self.roster.report(name, acting)
        return steps


def _is_turn_based(env: Any) -> bool:
    zoo = sys.modules.get("pettingzoo")  # Not imported here, since it is optional.
    return zoo is not None and isinstance(env, zoo.AECEnv)


TURN_BASED = Adapter(
    accepts=_is_turn_based,
    open=lambda envs, given: TurnBasedEnvironment(
        envs, given.max_episode_steps, given.is_owned, given.reading
    ),
    traits=lambda env: Traits(
        has_teams=True,
        names_agents=True,
        takes_turns=True,
        hides_nothing=getattr(env, "perfect_information", None),
    ),
    limit_episodes=lambda env, steps: env,
    wrap=lambda env: import_module("pettingzoo.utils").BaseWrapper(env),
)
