"""The training loop, evaluation and presets. Private."""
