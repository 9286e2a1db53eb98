"""An environment file, as a user would write one. Tests copy it beside their runs."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Match(gymnasium.Env):
    """Pays for an action near the observation, over episodes of `length` steps."""

    observation_space = action_space = spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, trouble="none", notes=None, pause=0.0, length=4):
        self.trouble, self.notes, self.pause, self.length = trouble, notes, pause, length
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.seen = 0, self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        self.steps, self.time = self.steps + 1, self.time + 1
        if self.pause:
            time.sleep(self.pause)
        if self.steps == 42:
            self.misbehave()
        return self.seen, 1 - float(abs(action - self.seen)[0]), False, self.time == self.length, {}

    def misbehave(self):
        if self.notes:
            node = os.environ.get("NODE_NAME", "here")
            Path(self.notes, f"{node}-{os.getpid()}-{time.time_ns()}").write_text(__file__)
        if self.trouble == "crash":
            os._exit(3)
        if self.trouble == "raise" and not Path("mended").exists():
            raise ValueError("a broken joint")
