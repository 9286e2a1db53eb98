"""Many runs: sweeps and tuning. Private."""
