"""Writes a policy as a C header, and checks it with a compiler. Private."""
