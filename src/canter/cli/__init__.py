"""The `canter` command. Private."""
