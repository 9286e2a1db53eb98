"""Canter's benchmarks. README.md lists the commands."""
