"""Environments written in JAX. Private."""
