"""What Canter needs from the operating system: its console, signals, cores and shell. Private."""
