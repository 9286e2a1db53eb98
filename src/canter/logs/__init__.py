"""Logs to learn from without an environment: tables, and files of demonstrations. Private."""
