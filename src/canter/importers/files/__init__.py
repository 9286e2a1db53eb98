"""Reads pickles, archives and PyTorch's files without running anything in them. Private."""
