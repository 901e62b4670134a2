"""Wires the search for a cause to a session, and writes up what it found."""
