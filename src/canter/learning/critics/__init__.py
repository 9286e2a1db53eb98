"""Networks that estimate returns. Private."""
