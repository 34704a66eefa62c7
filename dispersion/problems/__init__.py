"""Families of algorithms. Each turns an instance into an exact curve."""
