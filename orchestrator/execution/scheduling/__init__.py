"""Decides where, how and in which order cells run."""
