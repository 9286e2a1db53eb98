"""What algorithms that learn from a replay buffer share. Private."""
