"""What learning from logs needs besides its algorithm: the data, and an estimate of the result."""
