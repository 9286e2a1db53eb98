"""Everything between a raw observation and an action, on NumPy or JAX. Private."""
