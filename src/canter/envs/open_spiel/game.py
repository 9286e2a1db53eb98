"""One game of OpenSpiel, behind PettingZoo's interface."""

from typing import Any, Self

import numpy as np
import pyspiel
from gymnasium import spaces

from canter.envs.adapters.pettingzoo.base import AdaptedGame
from canter.errors import CanterError
from canter.policy.masks import MASK_KEY

_Kind = pyspiel.GameType


class SpielGame(AdaptedGame):
    """It plays the chance nodes itself. Players who move at once take turns, and do not see each
    other's moves."""

    def __init__(self, game: Any) -> None:
        name, dynamics = game.get_type().short_name, game.get_type().dynamics
        self.rules_name = str(game)
        if dynamics == _Kind.Dynamics.MEAN_FIELD:
            raise CanterError(f"{name} is a mean-field game, which Canter cannot play.")
        if dynamics == _Kind.Dynamics.SIMULTANEOUS:
            game = pyspiel.convert_to_turn_based(game)
        self._game, kind = game, game.get_type()
        self.perfect_information = kind.information == _Kind.Information.PERFECT_INFORMATION
        if not (kind.provides_information_state_tensor or kind.provides_observation_tensor):
            raise CanterError(f"OpenSpiel's {name} has no observation as numbers to learn from.")
        # An information state has all that a player has seen, which matters if something is hidden.
        self._recalls = kind.provides_information_state_tensor and not (
            self.perfect_information and kind.provides_observation_tensor
        )
        self._shape = tuple(
            game.information_state_tensor_shape()
            if self._recalls
            else game.observation_tensor_shape()
        )
        players, actions = game.num_players(), game.num_distinct_actions()
        parts: dict[str, Any] = {
            "observation": spaces.Box(-np.inf, np.inf, self._shape, np.float32),
            MASK_KEY: spaces.Box(0, 1, (actions,), np.int8),
        }
        if not self._recalls:  # Many boards look the same to all, and do not show whose turn it is.
            parts["player"] = spaces.Discrete(players)
        super().__init__(name, players, spaces.Dict(parts), spaces.Discrete(actions))

    def observe(self, agent: str) -> dict[str, Any]:
        state, player = self.game_state, self.possible_agents.index(agent)
        numbers = state.information_state_tensor if self._recalls else state.observation_tensor
        mask = np.zeros(self._actions.n, np.int8)
        mask[state.legal_actions() if player == state.current_player() else []] = 1
        seen = {"observation": np.float32(numbers(player)).reshape(self._shape), MASK_KEY: mask}
        return seen if self._recalls else seen | {"player": player}

    def clone(self) -> Self:
        twin = super().clone()
        twin.game_state = self.game_state.clone()
        return twin

    def take_position(self, state: Any) -> None:
        if state.is_chance_node():
            raise CanterError("It is no player's turn in this state. Apply a chance outcome first.")
        self.reset()
        if self.perfect_information:  # Nothing searches any other.
            self.game_state, self._paid = state.clone(), np.array(state.returns())
            self._go_to_next_turn()

    def _start(self) -> None:
        parameters = self._game.get_parameters()
        if "rng_seed" in parameters:  # Such a game draws its own chance, and knows no other seed.
            parameters["rng_seed"] = int(self.np_random.integers(2**31))
            self._game = pyspiel.load_game(self._game.get_type().short_name, parameters)
        self.game_state, self._paid = self._game.new_initial_state(), np.zeros(1)
        self._go_to_next_turn()

    def _move(self, action: Any) -> None:
        if action not in self.game_state.legal_actions():  # Some games would crash the process.
            raise CanterError(f"{action} is no legal move here. Keep to the action_mask.")
        self.game_state.apply_action(int(action))
        self._go_to_next_turn()

    def _go_to_next_turn(self) -> None:
        state = self.game_state
        while state.is_chance_node():
            outcomes, chances = zip(*state.chance_outcomes(), strict=True)
            limits = np.cumsum(chances)
            state.apply_action(outcomes[limits.searchsorted(self.np_random.random() * limits[-1])])
        # `rewards()` has only the latest node's, and would lose what was paid before a chance node.
        paid, self._paid = self._paid, np.array(state.returns())
        rewards = (self._paid - paid).tolist()
        self._arrive(max(state.current_player(), 0), rewards, state.is_terminal())
