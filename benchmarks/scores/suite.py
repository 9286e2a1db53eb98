"""The tasks that the defaults are scored on. They were not tuned on those held out."""

from typing import NamedTuple

from benchmarks.harness.places import TASK_FILES

_OWN = TASK_FILES / "suite_envs.py"


class Task(NamedTuple):
    env: str
    steps: int
    best: float  # The best known return at any number of steps. docs/benchmarks.md has sources.


TUNED = {
    "Pendulum": Task("Pendulum-v1", 102_400, -152),
    "Acrobot": Task("Acrobot-v1", 51_200, -73.5),
    "MountainCarContinuous": Task("MountainCarContinuous-v0", 51_200, 94.7),
    "LunarLander": Task("LunarLander-v3", 153_600, 280),
    "Hopper": Task("Hopper-v5", 153_600, 4064),
    "DoorKey": Task(f"{_OWN}:door_key", 61_440, 0.965),
    "Breakout": Task(f"{_OWN}:breakout", 61_440, 50),
    "Inventory": Task(f"{_OWN}:Inventory", 61_440, 820_000),
    "CartPole": Task("CartPole-v1", 30_720, 500),
    "Taxi": Task("Taxi-v4", 122_880, 7.9),
    "LunarLanderContinuous": Task("LunarLanderContinuous-v3", 122_880, 280),
    "Reacher": Task("Reacher-v5", 61_440, -2.6),
    "Swimmer": Task("Swimmer-v5", 81_920, 359),
    "LavaGap": Task(f"{_OWN}:lava_gap", 61_440, 0.95),
    "SpaceInvaders": Task(f"{_OWN}:space_invaders", 61_440, 145),
    "Offers": Task(f"{_OWN}:Offers", 61_440, 104_700),
}
HELD_OUT = {
    "FrozenLake": Task("FrozenLake8x8-v1", 153_600, 0.913),
    "DoublePendulum": Task("InvertedDoublePendulum-v5", 102_400, 9_360),
    "Obstacles": Task(f"{_OWN}:obstacles", 61_440, 0.93),
    "DistShift": Task(f"{_OWN}:dist_shift", 61_440, 0.954),
    "Catch": Task("gymnax:Catch-bsuite", 61_440, 1),
    "DiscountingChain": Task("gymnax:DiscountingChain-bsuite", 102_400, 1.1),
    "Landmark": Task(f"{_OWN}:landmark", 61_440, -7.7),
    "HigherLower": Task(f"{_OWN}:higher_lower", 61_440, 0.49),
}
HORIZONS = {
    name: Task(f"{TASK_FILES / 'horizon_envs.py'}:{name}", 102_400, best)
    for name, best in {
        "Echo": 5_997,
        "Chase": -28.4,
        "Patience": 4,
        "Impatience": 4,
        "Savings": 12.4,
        "Fishery": 1.45,
        "Machine": 1_099.5,
        "Harvest": 8,
    }.items()
}
