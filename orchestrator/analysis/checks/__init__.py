"""Judges one run, with nothing to compare it with."""
