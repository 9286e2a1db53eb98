"""Games with known answers, and the exact yardsticks for them."""

from collections.abc import Callable
from functools import cache
from itertools import permutations, product
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
HISTORIES = ("", "p", "b", "pb")  # At which a player of Kuhn poker has to pass or to bet.


def ways_to_beat(act: Callable[[dict], int]) -> list[int]:
    """For each seat of tic-tac-toe, the number of games that the player loses, out of all games."""

    def losses(own: frozenset, other: frozenset, is_own_move: bool) -> int:
        free = [cell for cell in range(9) if cell not in own | other]
        if any(set(line) <= other for line in LINES):
            return 1
        if any(set(line) <= own for line in LINES) or not free:
            return 0
        if is_own_move:
            return losses(own | {move(own, other)}, other, False)
        return sum(losses(own, other | {cell}, True) for cell in free)

    @cache
    def move(own: frozenset, other: frozenset) -> int:
        board = np.int8([[cell in own, cell in other] for cell in range(9)])
        return act({"observation": board.reshape(3, 3, 2), "action_mask": 1 - board.sum(axis=1)})

    return [losses(frozenset(), frozenset(), is_first) for is_first in (True, False)]


def tic_tac_toe_positions() -> list[tuple[int, ...]]:
    """For each position in which the game goes on, some moves that lead to it."""
    found: list[tuple[int, ...]] = [()]
    known = set()
    for moves in found:
        for after in ((*moves, cell) for cell in range(9) if cell not in moves):
            key = frozenset(after[::2]), frozenset(after[1::2])
            if key not in known and len(after) < 9 and not _has_line(key[1 - len(after) % 2]):
                known.add(key)
                found.append(after)
    return found


def tic_tac_toe_value(moves: tuple[int, ...]) -> int:
    """For the player to move."""
    return _minimax(frozenset(moves[-2::-2]), frozenset(moves[-1::-2]))


@cache
def _minimax(own: frozenset, other: frozenset) -> int:
    results = (-_minimax(other, own | {cell}) for cell in set(range(9)) - own - other)
    return -1 if _has_line(other) else max(results, default=0)


def _has_line(cells: frozenset) -> bool:
    return any(map(cells.issuperset, LINES))


def _landing(board: np.ndarray, column: int) -> int:
    return int(np.flatnonzero(board[:, column] == 0)[-1])


def _connects(board: np.ndarray, row: int, column: int) -> bool:
    for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
        length = 1
        for sign in (1, -1):
            y, x = row + sign * down, column + sign * across
            while 0 <= y < 6 and 0 <= x < 7 and board[y, x] == board[row, column]:
                length, y, x = length + 1, y + sign * down, x + sign * across
        if length >= 4:
            return True
    return False


def _negamax(board: np.ndarray, depth: int) -> dict[int, int]:
    """The value of each column for the player whose discs are 1."""
    values = {}
    for column in np.flatnonzero(board[0] == 0).tolist():
        after, row = board.copy(), _landing(board, column)
        after[row, column] = 1
        if _connects(after, row, column):
            values[column] = 1
        else:
            values[column] = (
                -max(_negamax(-after, depth - 1).values(), default=0) if depth > 1 else 0
            )
    return values


def search_two_moves(observation: dict, rng: Any = np.random) -> int:
    """A player of Connect Four who looks two moves ahead, and breaks ties at random."""
    planes = observation["observation"]
    values = _negamax(planes[..., 0] - planes[..., 1], 2)
    return int(rng.choice([move for move in values if values[move] == max(values.values())]))


def kuhn_payoff(cards: tuple[int, ...], history: str) -> int | None:
    """The first player's, or None if the hand goes on."""
    showdown = 1 if cards[0] > cards[1] else -1
    payoffs = {"pp": showdown, "bp": 1, "pbp": -1, "bb": 2 * showdown, "pbb": 2 * showdown}
    return payoffs.get(history)


def kuhn_observation(card: int, history: str) -> np.ndarray:
    return np.float32([*(card == np.arange(3)), *(history == other for other in HISTORIES)])


class TwoPlayers(AECEnv):
    """They take turns, and one of them pays the other at the end."""

    possible_agents = ("player_0", "player_1")

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.agent_selection = list(self.possible_agents), self.possible_agents[0]
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}
        self.deal()

    def step(self, action: Any) -> None:
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        payoff = self.move(action)  # The first player's, or None if the game goes on.
        self.agent_selection = self.possible_agents[self.agent_selection == "player_0"]
        if payoff is not None:
            self.rewards = dict(zip(self.agents, (payoff, -payoff), strict=True))
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        return None


class Nim(TwoPlayers):
    """Whoever takes the last stick wins. Action 5 × heap + n - 1 takes n sticks."""

    first_heaps = (3, 4, 5)

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Dict(heaps=spaces.Box(0, 5, (3,)), action_mask=spaces.MultiBinary(15))

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(15)

    def observe(self, agent: str) -> dict:
        mask = [taken < heap for heap in self.heaps for taken in range(5)]
        return {"heaps": np.float32(self.heaps), "action_mask": np.int8(mask)}

    def deal(self) -> None:
        self.heaps = list(self.first_heaps)

    def move(self, action: int) -> int | None:
        self.heaps[action // 5] -= action % 5 + 1
        return None if any(self.heaps) else 1 if self.agent_selection == "player_0" else -1


class KuhnPoker(TwoPlayers):
    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Box(0, 1, (7,))

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(2)

    def observe(self, agent: str) -> np.ndarray:
        return kuhn_observation(self.cards[self.possible_agents.index(agent)], self.history)

    def deal(self) -> None:
        self.cards, self.history = tuple(self.rng.permutation(3)), ""

    def move(self, action: int) -> int | None:
        self.history += "pb"[action]
        return kuhn_payoff(self.cards, self.history)


def exploitability(chance_of_betting: Callable[[np.ndarray], float]) -> float:
    """Half the sum of what the best responses win, found among all 64 pure ones for each seat."""
    keys = list(product(range(3), HISTORIES))
    own = {key: chance_of_betting(kuhn_observation(*key)) for key in keys}

    def value(bets: dict, cards: tuple[int, ...], history: str = "") -> float:
        if (payoff := kuhn_payoff(cards, history)) is not None:
            return payoff
        bet = bets[cards[len(history) % 2], history]
        return bet * value(bets, cards, history + "b") + (1 - bet) * value(
            bets, cards, history + "p"
        )

    def best(seat: int) -> float:
        theirs = [key for key in keys if len(key[1]) % 2 == seat]
        responses = (
            own | dict(zip(theirs, pure, strict=True)) for pure in product((0, 1), repeat=6)
        )
        deals = list(permutations(range(3), 2))
        return max(
            (-1) ** seat * np.mean([value(bets, cards) for cards in deals]) for bets in responses
        )

    return (best(0) + best(1)) / 2


class Sacrifice(ParallelEnv):
    """Three agents each wait (0), pull a lever (1) or go through a door (2).

    Only the one who stands at the lever can pull it. That opens the door, costs it 0.1, and takes
    it out of the game. Each of the others earns 1 by going through the open door within six steps.
    """

    possible_agents = ("agent_0", "agent_1", "agent_2")

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Box(0, 1, (3,))

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(3)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.time, self.is_open = list(self.possible_agents), 0, False
        self.at_lever = self.agents[self.rng.integers(3)]
        return self._observe(self.agents), {}

    def step(self, actions: dict) -> Any:
        rewards = {agent: float(self.is_open and move == 2) for agent, move in actions.items()}
        if actions.get(self.at_lever) == 1:
            rewards[self.at_lever], self.is_open = -0.1, True
        self.time += 1
        ended = {agent: rewards[agent] != 0 or self.time == 6 for agent in actions}
        self.agents = [agent for agent in actions if not ended[agent]]
        return self._observe(actions), rewards, ended, dict.fromkeys(actions, False), {}

    def _observe(self, agents: Any) -> dict:
        return {
            own: np.float32([own == self.at_lever, self.is_open, self.time / 6]) for own in agents
        }
