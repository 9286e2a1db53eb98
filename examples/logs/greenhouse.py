"""Writes log.csv: 200 shifts of a greenhouse, whose operators each have their own habits."""

import csv
from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)
with Path("log.csv").open("w", newline="", encoding="utf-8") as file:
    log = csv.writer(file)
    log.writerow(
        ["shift", "temperature", "set point", "outside", "pipes", "heat", "vent", "profit"]
    )
    for shift in range(1, 201):
        inside, wanted, outside, pipes = rng.uniform([12, 18, -2, 15], [26, 24, 22, 40])
        gain, base, draught = rng.uniform(0, [6, 35, 0.6])
        for _ in range(96):
            measured = inside, wanted, outside, pipes
            habit = base + gain * (wanted - inside), draught
            heat, vent = rng.normal(habit, [8, 0.15]).clip(0, [60, 1])
            warming = 0.06 * (pipes - inside)
            inside += warming - (0.04 + 0.2 * vent) * (inside - outside) + rng.normal(0.25, 0.1)
            outside += rng.normal(0, 0.2)
            pipes += 0.1 * heat - 3 * warming
            profit = 40 - 0.25 * heat - 4 * abs(inside - wanted)
            log.writerow([shift, *np.round([*measured, heat, vent, profit], 2)])
