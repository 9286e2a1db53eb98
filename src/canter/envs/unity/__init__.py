"""Unity ML-Agents games, through their own protocol. Private."""
