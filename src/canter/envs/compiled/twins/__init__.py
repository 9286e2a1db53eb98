"""Gymnasium's classic control tasks, written in JAX. Private."""
