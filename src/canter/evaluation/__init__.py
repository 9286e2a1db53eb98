"""Plays fixed policies, to score them or to watch them. Private."""
