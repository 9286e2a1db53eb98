"""Join learners to what they learn from. Private."""
