"""`canter unity`: ML-Agents' configs, curricula and results, on top of training. Private."""
