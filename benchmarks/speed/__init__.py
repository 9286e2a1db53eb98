"""Rates, peak memory and scaling."""
