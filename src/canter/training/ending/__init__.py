"""What follows a run's last step. Private."""
