"""Finds what is wrong with an environment or a run, and says so. Private."""
