"""Keeps a run's folder while it trains. Private."""
