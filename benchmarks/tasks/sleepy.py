"""Pendulum, as slow as a simulator that takes 5 ms a step."""

import time

import gymnasium
import numpy as np


class Sleepy(gymnasium.Wrapper):
    def __init__(self) -> None:
        super().__init__(gymnasium.make("Pendulum-v1"))

    def step(self, action: np.ndarray) -> tuple:
        time.sleep(0.005)
        return super().step(action)
