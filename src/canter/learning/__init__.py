"""What the algorithms share. Private."""
