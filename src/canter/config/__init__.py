"""The settings: their declarations, reading and checks. Private."""
