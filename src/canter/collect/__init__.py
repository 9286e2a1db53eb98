"""Turning weights into transitions, and storing them. Private."""
