"""The learning rules. Each is a state, its losses and a pure update. Private."""
