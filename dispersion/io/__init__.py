"""Readers of instance files. Each returns a list of instances."""
