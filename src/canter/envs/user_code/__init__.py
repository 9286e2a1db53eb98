"""Imports and calls the user's own code, and keeps it apart. Private."""
