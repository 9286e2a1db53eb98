"""`canter.offline`."""
