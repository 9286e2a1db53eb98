"""`canter.offline`, and going on from its runs."""
