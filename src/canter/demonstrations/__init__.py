"""Reads and writes demonstrations. No reader unpickles, or runs any code from a file."""
