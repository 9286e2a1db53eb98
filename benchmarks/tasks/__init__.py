"""Environments. Each file also loads by its path, so none imports from `benchmarks`."""
