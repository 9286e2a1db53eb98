"""Many runs: sweeps, tuning and reports. Private."""
