"""Each kind of environment, made to keep the contract. Private."""
