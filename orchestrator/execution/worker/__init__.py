"""Runs one cell on a node."""
