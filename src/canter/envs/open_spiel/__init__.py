"""OpenSpiel's games, as turn-based PettingZoo games. Private."""
