"""Reads and writes run folders. Private."""
