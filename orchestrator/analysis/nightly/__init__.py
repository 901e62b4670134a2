"""Judges a night against its baseline."""
