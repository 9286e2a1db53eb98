"""Your own simulator, with a mixed action and a mask.

Run this file, or: canter train examples/own_environment.py:Courier
"""

import gymnasium
import numpy as np
from gymnasium import spaces

import canter


class Courier(gymnasium.Env):
    """Drive along a road to the address, and deliver. Delivering is allowed only near it."""

    observation_space = spaces.Dict({"metres_to_go": spaces.Box(-np.inf, np.inf, (1,))})
    action_space = spaces.Dict({"speed": spaces.Box(-20, 20, (1,)), "deliver": spaces.Discrete(2)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.distance, self.steps = self.np_random.uniform(-100, 100), 0
        return self.observe(), {}

    def step(self, action):
        self.distance -= action["speed"][0]
        self.steps += 1
        delivered = action["deliver"] == 1
        reward = 10.0 if delivered else -abs(self.distance) / 100
        return self.observe(), reward, delivered, self.steps == 30, {"is_success": delivered}

    def action_masks(self):
        return {"deliver": [True, abs(self.distance) < 10]}

    def observe(self):
        return {"metres_to_go": np.float32([self.distance])}


if __name__ == "__main__":
    run = canter.train(Courier, steps=20_000)
    print(f"Delivered {run.success_rate:.0%} of the parcels.")
    print("The model is in", canter.export(run.policy, run.run_dir / "policy.onnx"))
