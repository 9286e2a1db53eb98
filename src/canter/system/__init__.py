"""The operating system: its console, signals, files, cores and shell. Private."""
