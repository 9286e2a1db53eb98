"""Reads the models that other libraries saved, as data, and makes policies of them. Private."""
