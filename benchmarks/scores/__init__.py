"""Learning to a score."""
