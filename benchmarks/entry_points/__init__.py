"""Timings of every public entry point at a small size, a typical size and ten times that."""
