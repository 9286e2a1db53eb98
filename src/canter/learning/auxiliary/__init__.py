"""What an algorithm learns from besides the environment's reward. Private."""
