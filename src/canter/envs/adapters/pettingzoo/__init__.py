"""PettingZoo's games, parallel and turn-based. Private."""
