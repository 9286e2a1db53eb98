"""Scores the defaults on gymnax's MinAtar games. Give the games by name."""

from functools import partial

from benchmarks.harness.trials import main, summary, train

STEPS = {
    "Asterix": 2_000_000,
    "Breakout": 8_000_000,
    "Freeway": 2_000_000,
    "SpaceInvaders": 3_000_000,
}


def play(game: str, seed: int) -> str:
    return summary(train(f"gymnax:{game}-MinAtar", seed, steps=STEPS[game]))


if __name__ == "__main__":
    main({game: partial(play, game) for game in STEPS}, __doc__)
