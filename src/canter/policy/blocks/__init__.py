"""The parts that a network is built from. Private."""
