"""Tree search at play time, in copies of the user's game. It imports no JAX. Private."""
