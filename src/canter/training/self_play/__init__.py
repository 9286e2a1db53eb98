"""The opponents of a run, and its record against them. Private."""
