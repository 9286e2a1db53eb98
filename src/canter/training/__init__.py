"""The commands that train or check, and the loop that they share. Private."""
