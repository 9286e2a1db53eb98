"""From what a user gave to every setting of a run. Private."""
