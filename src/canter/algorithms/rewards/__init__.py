"""Rewards that are learned: bonuses for what is new, and GAIL's for acting like an expert."""
