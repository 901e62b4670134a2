"""Wires the search for an explanation to a session."""
