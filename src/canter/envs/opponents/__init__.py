"""Plays some of an environment's teams with fixed players, and leaves the rest to the learner."""
