"""A PettingZoo game in which a speaker must tell two listeners which door to open."""

from gymnasium import spaces
from pettingzoo import ParallelEnv

import canter


class Doors(ParallelEnv):
    possible_agents = ("speaker", "listener_0", "listener_1")

    def __init__(self):
        self.metadata, self.prize = {}, spaces.Discrete(2)

    def observation_space(self, agent):
        return spaces.Discrete(2 if agent == "speaker" else 3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.prize.seed(seed)
        self.agents, self.door, self.word = list(self.possible_agents), self.prize.sample(), 2
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        over, reward = self.word != 2, 0.0
        if over:
            reward = sum(actions[agent] == self.door for agent in self.agents[1:]) / 2
        self.word = actions["speaker"]
        results = [dict.fromkeys(self.agents, value) for value in (reward, over, False, {})]
        self.agents = [] if over else self.agents
        return self.observe(), *results

    def observe(self):
        return {"speaker": self.door, "listener_0": self.word, "listener_1": self.word}


if __name__ == "__main__":
    run = canter.train(Doors, steps=30_000, rollout_steps=32, learning_rate=3e-3)
    print(run.by_policy)
    speaker = canter.load(run.run_dir, name="speaker")
    print("The words for the two doors:", speaker.act(0), speaker.act(1))
