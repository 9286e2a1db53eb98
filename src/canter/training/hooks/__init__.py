"""Work that follows training, and is no part of it. Private."""
