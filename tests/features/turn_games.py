"""Small turn-based games with known answers, and a policy that knows nothing about them."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

import canter
from canter.envs.spaces import describe
from canter.policy.architecture import Architecture
from canter.policy.blocks.dense import fan_in, init_dense


class Game(AECEnv):
    """A subclass has `deal`, `view`, `legal`, and `move`, which returns the next player and the
    rewards. A next player of None ends the game."""

    players, actions, numbers = 2, 2, 1

    def __init__(self):
        self.possible_agents = [f"player_{number}" for number in range(self.players)]

    def observation_space(self, agent):
        mask = spaces.Box(0, 1, (self.actions,), np.int8)
        return spaces.Dict(observation=spaces.Box(-99, 99, (self.numbers,)), action_mask=mask)

    def action_space(self, agent):
        return spaces.Discrete(self.actions)

    def legal(self):
        return [True] * self.actions

    def observe(self, agent):
        seen = np.float32(self.view(self.possible_agents.index(agent)))
        return {"observation": seen, "action_mask": np.int8(self.legal())}

    def reset(self, seed=None, options=None):
        self.rng, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos, self.agent_selection = {agent: {} for agent in self.agents}, self.agents[0]
        self.deal()

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        assert self.legal()[action]
        self._cumulative_rewards[self.agent_selection] = 0
        player, rewards = self.move(self.possible_agents.index(self.agent_selection), action)
        self.rewards = dict(zip(self.agents, rewards or [0] * self.players, strict=True))
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, player is None)
        self.agent_selection = self.agents[player or 0]


class Nim(Game):
    """Whoever takes the last stick wins. Action 5 × heap + n - 1 takes n sticks."""

    actions, numbers = 15, 3

    def __init__(self, heaps=(3, 4, 5)):
        super().__init__()
        self.first = heaps

    def deal(self):
        self.heaps = list(self.first)

    def view(self, player):
        return self.heaps

    def legal(self):
        return [taken < heap for heap in self.heaps for taken in range(5)]

    def move(self, player, action):
        self.heaps[action // 5] -= action % 5 + 1
        return (1 - player, None) if any(self.heaps) else (None, [1 - 2 * player, 2 * player - 1])


class Tree(Game):
    """A node is (player, children), or a list of the final returns. A player of "dice" draws a
    child at random. A child may be {"pays": rewards, "then": node}."""

    numbers = 6

    def __init__(self, root, players=2):
        self.root, self.players = root, players
        super().__init__()

    def deal(self):
        self.node, self.path = self.root, []
        self.agent_selection = self.agents[self.root[0]]

    def view(self, player):
        return [*self.path, *[-1] * 6][:6]

    def draw(self, count):
        return int(self.rng.integers(count))

    def move(self, player, action):
        paid = np.zeros(self.players)
        while True:
            self.node, self.path = self.node[1][action], [*self.path, action]
            if isinstance(self.node, dict):
                paid, self.node = paid + self.node["pays"], self.node["then"]
            if isinstance(self.node, list):
                return None, list(paid + self.node)
            if self.node[0] != "dice":
                return self.node[0], list(paid)
            action = self.draw(len(self.node[1]))


class JaxNim(canter.JaxEnvironment):
    """Take one or two of seven sticks. The first player wins by leaving a multiple of three."""

    players, action_space = 2, spaces.Discrete(2)
    observation_space = spaces.Dict(
        sticks=spaces.Box(0, 1, (8,)), action_mask=spaces.Box(0, 1, (2,), np.int8)
    )

    def __init__(self, prize=1.0):
        self.prize = prize

    def view(self, sticks):
        mask = (sticks > jnp.arange(2)).astype(jnp.int8)
        return {"sticks": jax.nn.one_hot(sticks, 8), "action_mask": mask}

    def reset(self, key):
        return (jnp.int32(7), jnp.int32(0)), self.view(7)

    def turn(self, state):
        return state[1]

    def step(self, state, action, key):
        sticks, player = state[0] - action - 1, state[1]
        rewards = self.prize * (sticks == 0) * jnp.where(jnp.arange(2) == player, 1.0, -1.0)
        return (sticks, 1 - player), self.view(sticks), rewards, sticks == 0


def untrained(env, seed=0, **more):
    """Its chances and its values are noise."""
    agent, rng = env.possible_agents[0], np.random.default_rng(seed)
    seen = describe(env.observation_space(agent), "observation")
    done = describe(env.action_space(agent), "action")
    architecture = Architecture(
        seen,
        done,
        (16,),
        "tanh",
        False,
        "free_std",
        image_layout="flat",
        critic_kind="value",
        **more,
    )
    critic = init_dense(rng, "value", 16, 1, fan_in) | {"unit": np.ones(1, np.float32)}
    return canter.Policy(architecture, architecture.init(rng, fan_in, fan_in), critic)


def started(env, *moves, seed=0):
    env.reset(seed=seed)
    for move in moves:
        env.step(move)
    return env


LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


@cache
def tic_tac_toe_value(own, other):
    """For the player to move, who has the cells `own`."""
    if any(other.issuperset(line) for line in LINES):
        return -1
    free = set(range(9)) - own - other
    return max((-tic_tac_toe_value(other, own | {cell}) for cell in free), default=0)
