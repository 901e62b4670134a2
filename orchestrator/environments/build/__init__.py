"""Builds a resolved environment on a node."""
